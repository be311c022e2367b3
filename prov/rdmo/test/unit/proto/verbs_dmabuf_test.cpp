// SPDX-License-Identifier: BSD-2-Clause
// Device memory that a NIC reaches by dmabuf: whole engines on the fake verbs device and the stand-in driver.
// The CPU faults on that memory's addresses, and the device holds a write back until its region is read.
#if RDMO_HAVE_VERBS

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>

#include <filesystem>

#include "../../cuda/control.hpp"
#include "device/cuda.hpp"
#include "device/cuda_driver.hpp"
#include "verbs_opener.hpp"

namespace rdmo::test::dmabuf {

const cuda::Control& stand_in() {
  static const void* const control = [] {
    const char* given = std::getenv("RDMO_TEST_CUDA");
    const std::filesystem::path directory =
        given != nullptr ? given
                         : std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../cuda/.libs";
    void* library = dlopen((directory / "libcuda.so.1").c_str(), RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return dlsym(library, "cuda_stand_in");
  }();
  return *static_cast<const cuda::Control*>(control);
}

class VerbsDmabuf : public testing::Test {
 protected:
  static constexpr size_t kBytes = kMiB;
  static constexpr size_t kSkew = 24;  // Of a region in its allocation, so that it starts inside a page.
  static constexpr fi_addr_t kFar = Node::kMax;

  struct OnDevice {
    [[nodiscard]] MutableBytes addresses() const { return {region.base, region.length}; }
    [[nodiscard]] MutableBytes contents() const { return {allocation + kSkew, kBytes}; }

    Blob storage = Blob(kBytes + 128 * kKiB);
    std::byte* allocation = pointer_at(round_up(address_of(storage.data()), 64 * kKiB));
    std::shared_ptr<device::Memory> memory;
    Region region;
  };

  VerbsDmabuf() {
    fabric_.delays_writes = true;
    fabric_.open_dmabuf = [this](int file, uint64_t offset, Bytes memory) {
      EXPECT_GE(lseek(file, 0, SEEK_END), static_cast<off_t>(offset + memory.size()));
      const auto is_it = [&](const OnDevice& each) { return each.region.base == memory.data(); };
      return std::ranges::find_if(areas_, is_it)->contents().data();
    };
    for (Node* node : {&near_, &far_}) {
      node->settings.timeout = std::chrono::hours(1);
      node->open();
    }
    near_.book.insert(far_.address);
    EXPECT_EQ(await(near_.post(kFar, Call::flush())), Reason::kNone);
  }

  ~VerbsDmabuf() override {
    for (Node* node : {&near_, &far_}) node->settings.timeout = {};
    EXPECT_EQ(board_.misuses, 0U);
  }

  OnDevice& expose(Node& node, uint8_t rights = kMayRead | kMayWrite) {
    OnDevice& area = areas_.emplace_back();
    const auto driver = device::cuda::Driver::load();
    device::cuda::Context context = nullptr;
    driver.check("cuDevicePrimaryCtxRetain", driver.retain_primary_context(&context, 0));
    const device::cuda::InContext inside(driver, context);
    const iovec range{pointer_at(stand_in().alias(area.allocation, kSkew + kBytes) + kSkew), kBytes};
    fi_mr_attr attributes{};
    attributes.mr_iov = &range;
    attributes.iface = FI_HMEM_CUDA;
    area.memory = device::open_cuda()->adopt(attributes, 0);
    area.region = {.key = areas_.size(),
                   .base = span_of(range).data(),
                   .length = kBytes,
                   .rights = rights,
                   .backing = Backing::without_files(),
                   .on_device = true,
                   .device_memory = area.memory};
    EXPECT_TRUE(node.regions.add(area.region));
    return area;
  }

  Ticket& start(Call call, const OnDevice& local) {
    DeviceLists lists;
    for (const iovec& buffer : call.data)
      lists.data.add(local.memory, address_of(buffer.iov_base), buffer.iov_len);
    for (const iovec& buffer : call.result)
      lists.result.add(local.memory, address_of(buffer.iov_base), buffer.iov_len);
    call.post.descriptor = pointer_at(local.region.serial);
    return near_.post(kFar, call, &lists);
  }

  Reason await(const Ticket& ticket) {
    while (ticket.refusal == 0 && ticket.waits()) {
      if (near_.progress() + far_.progress() == 0) sched_yield();
    }
    return ticket.reason();
  }

  // Writes new contents of `local` to `remote`, and reads others back. Each has landed at its completion.
  void write_and_read(const OnDevice& local, MutableBytes remote, uint64_t key) {
    std::ranges::copy(noise(kBytes, ++salt_), local.contents().begin());
    EXPECT_EQ(await(start(Call::write(local.addresses(), 0, key), local)), Reason::kNone);
    EXPECT_TRUE(equal(remote, noise(kBytes, salt_)));
    std::ranges::copy(noise(kBytes, ++salt_), remote.begin());
    EXPECT_EQ(await(start(Call::read(local.addresses(), 0, key), local)), Reason::kNone);
    EXPECT_TRUE(equal(local.contents(), noise(kBytes, salt_)));
  }

  [[nodiscard]] uint64_t by_nic() const { return near_.stat(Stat::kDirect); }
  [[nodiscard]] uint64_t copies() const { return board_.to_device + board_.to_host - earlier_copies_; }

  cuda::Board& board_ = stand_in().board();
  const uint64_t earlier_copies_ = board_.to_device + board_.to_host;
  const uint64_t earlier_exports_ = board_.dmabufs;
  uint64_t salt_ = 0;
  std::deque<OnDevice> areas_;
  FakeFabric fabric_;
  Node near_{verbs_opener(fabric_), 0};
  Node far_{verbs_opener(fabric_), 1};
};

TEST_F(VerbsDmabuf, ReadsAndWritesGoByTheNicAlone) {
  const OnDevice& ours = expose(near_, 0);
  const OnDevice& theirs = expose(far_);
  const Area& host = far_.expose(99, kBytes);
  write_and_read(ours, theirs.contents(), theirs.region.key);
  write_and_read(ours, host.bytes(), 99);
  for (const size_t bytes : {size_t{8}, kBytes}) {
    EXPECT_EQ(await(near_.post(kFar, Call::write(noise(bytes, bytes), 0, theirs.region.key))), Reason::kNone);
    EXPECT_TRUE(equal(theirs.contents().first(bytes), noise(bytes, bytes)));
  }
  EXPECT_EQ(by_nic(), 6U);
  EXPECT_EQ(far_.stat(Stat::kExecuted), 0U);
  EXPECT_EQ(copies(), 2U) << "one byte behind each read";
  EXPECT_EQ(board_.dmabufs - earlier_exports_, 2U);
}

TEST_F(VerbsDmabuf, AScatterHasLandedInEachRegionAtItsCompletion) {
  constexpr size_t kPage = 16 * kKiB;
  const OnDevice& ours = expose(near_, 0);
  const std::array pools{&expose(far_), &expose(far_)};
  std::ranges::copy(noise(kBytes, 1), ours.contents().begin());
  // The first piece is one that host memory would have inlined.
  Call scatter = Call::write(ours.addresses().first(5), 0, pools[0]->region.key);
  for (size_t page = 1; page < kBytes / kPage; ++page) {
    scatter.data.push_back({&ours.addresses()[kBytes - page * kPage], kPage});
    scatter.pieces.push_back({page * kPage, kPage, pools[page / 8 % 2]->region.key});
  }
  EXPECT_EQ(await(start(scatter, ours)), Reason::kNone);
  EXPECT_TRUE(equal(pools[0]->contents().first(5), ours.contents().first(5)));
  for (size_t page = 1; page < kBytes / kPage; ++page) {
    EXPECT_TRUE(equal(pools[page / 8 % 2]->contents().subspan(page * kPage, kPage),
                      ours.contents().subspan(kBytes - page * kPage, kPage)))
        << page;
  }
  EXPECT_EQ(by_nic(), 1U);
  EXPECT_EQ(copies(), 0U);
}

TEST_F(VerbsDmabuf, TheProgramsFileIsUsedInPlaceOfAnExport) {
  const OnDevice& ours = expose(near_, 0);
  Fd file = Fd::open("memfd_create", [] { return memfd_create("dmabuf", MFD_CLOEXEC); });
  ASSERT_EQ(ftruncate(file.get(), 3 * kBytes), 0);
  const int given = file.get();
  ours.memory->give_dmabuf({std::move(file), kBytes + kSkew});
  fabric_.open_dmabuf = [&](int its, uint64_t offset, Bytes /*memory*/) {
    EXPECT_TRUE(its == given && offset == kBytes + kSkew);
    return ours.contents().data();
  };
  write_and_read(ours, far_.expose(99, kBytes).bytes(), 99);
  EXPECT_EQ(by_nic(), 2U);
  EXPECT_EQ(board_.dmabufs, earlier_exports_);
}

TEST_F(VerbsDmabuf, ANicThatTakesNoneIsAskedOnceAndTheDataIsStaged) {
  fabric_.open_dmabuf = nullptr;
  const OnDevice& ours = expose(near_, 0);
  const OnDevice& theirs = expose(far_);
  for (int i = 0; i < 2; ++i) {
    write_and_read(ours, theirs.contents(), theirs.region.key);
    EXPECT_EQ(await(near_.post(kFar, Call::write(noise(kBytes, i), 0, theirs.region.key))), Reason::kNone);
    EXPECT_TRUE(equal(theirs.contents(), noise(kBytes, i)));
  }
  EXPECT_EQ(by_nic(), 0U);
  EXPECT_EQ(board_.dmabufs - earlier_exports_, 2U);
}

TEST_F(VerbsDmabuf, TheExecutorKeepsAtomicsAndWritesThatCannotBeReadBack) {
  const OnDevice& open = expose(far_);
  const OnDevice& write_only = expose(far_, kMayWrite);
  far_.expose(99, kBytes, kMayWrite);
  EXPECT_EQ(await(near_.post(kFar, Call::write(noise(kBytes, 1), 0, write_only.region.key))), Reason::kNone);
  EXPECT_TRUE(equal(write_only.contents(), noise(kBytes, 1)));
  Call mixed = Call::write(noise(kBytes, 2), 0, 0);
  mixed.pieces = {{0, kBytes / 2, 99}, {kBytes / 2, kBytes / 2, open.region.key}};
  EXPECT_EQ(await(near_.post(kFar, mixed)), Reason::kNone);
  EXPECT_TRUE(equal(open.contents().last(kBytes / 2), noise(kBytes, 2).last(kBytes / 2)));
  const uint64_t addend = 5;
  EXPECT_EQ(await(near_.post(kFar, Call::atomic(FI_SUM, bytes_of(addend), {}, 0, open.region.key))),
            Reason::kNone);
  EXPECT_EQ(load<uint64_t>(open.contents().data()), addend);
  EXPECT_EQ(by_nic(), 0U);
}

TEST_F(VerbsDmabuf, AJobWhosePinHasEndedIsStaged) {
  OnDevice& ours = expose(near_, 0);
  OnDevice& theirs = expose(far_);
  write_and_read(ours, theirs.contents(), theirs.region.key);
  const uint64_t before = by_nic();

  // The first write fills the queue pair's window, so the second waits for it, and then finds no pin.
  std::ranges::copy(noise(kBytes, 8), ours.contents().begin());
  fabric_.paused = true;
  near_.post(kFar, Call::write(noise(kBytes, 7), 0, theirs.region.key));
  const Ticket& second = start(Call::write(ours.addresses(), 0, theirs.region.key), ours);
  near_.regions.changed(ours.region);
  fabric_.paused = false;
  EXPECT_EQ(await(second), Reason::kNone);
  EXPECT_TRUE(equal(theirs.contents(), noise(kBytes, 8)));
  EXPECT_EQ(by_nic(), before + 1);

  far_.regions.remove(theirs.region);
  std::ranges::copy(noise(kBytes, 9), ours.contents().begin());
  EXPECT_NE(await(start(Call::write(ours.addresses(), 0, theirs.region.key), ours)), Reason::kNone);
  EXPECT_TRUE(equal(theirs.contents(), noise(kBytes, 8)));
}

}  // namespace rdmo::test::dmabuf

#endif
