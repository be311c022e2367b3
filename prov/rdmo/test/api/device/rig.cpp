// SPDX-License-Identifier: BSD-2-Clause
#include "device/rig.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>

namespace rdmo::test::device {
namespace {

constexpr size_t kSegmentBytes = 64 * kKiB;

std::shared_ptr<void> allocate_by_driver(Kind kind, size_t bytes, int device, void* contents) {
  const gpu::InContext inside(device);
  void* address = nullptr;
  if (kind == Kind::kDevice) address = reinterpret_cast<void*>(gpu::control().alias(contents, bytes));
  if (kind == Kind::kSegmented)
    address = reinterpret_cast<void*>(gpu::control().map_segments(bytes / kSegmentBytes + 1, kSegmentBytes));
  if (kind == Kind::kPooled) gpu::call("cuMemAllocAsync", &address, bytes, nullptr);
  if (kind == Kind::kManaged) gpu::call("cuMemAllocManaged", &address, bytes, 1U);
  if (kind == Kind::kPinned) gpu::call("cuMemHostAlloc", &address, bytes, 0U);
  return {address, [=](void* allocation) {
            const gpu::InContext again(device);
            EXPECT_EQ(gpu::try_call(kind == Kind::kPinned ? "cuMemFreeHost" : "cuMemFree_v2", allocation), 0);
          }};
}

bool has_contents(Kind kind) { return kind == Kind::kHost || kind == Kind::kDevice || kind == Kind::kVendor; }

}  // namespace

void with_stand_in(void (*body)()) {
  Peer([&](Channel&) {
    gpu::load();
    body();
    EXPECT_EQ(gpu::board().misuses, 0U);
  }).join();
}

Options with_hmem(Options options, const char* back_end) {
  options.settings.emplace_back("FI_RDMO_HMEM", back_end);
  options.api_version = std::min<uint32_t>(fi_version(), FI_VERSION(1, 18));
  options.hints = [others = options.hints](fi_info& hints) {
    hints.tx_attr->iov_limit = Scatter::kPages;
    if (others) others(hints);
    ask_for_device(hints);
  };
  return options;
}

Buffer::Buffer(Node& node, Kind kind, size_t bytes, int device, uint64_t more_access)
    : kind_(kind), bytes_(bytes), contents_(has_contents(kind) ? bytes : 0) {
  static std::atomic<uint64_t> next_key{1};
  if (kind == Kind::kHost || kind == Kind::kVendor) {
    const uintptr_t address =
        reinterpret_cast<uintptr_t>(contents()) + (kind == Kind::kVendor ? kVendorOffset : 0);
    memory_ = {reinterpret_cast<void*>(address), [](void*) {}};
  } else {
    memory_ = allocate_by_driver(kind, bytes, device, contents());
  }
  const fi_hmem_iface iface = kind == Kind::kHost     ? FI_HMEM_SYSTEM
                              : kind == Kind::kVendor ? FI_HMEM_ZE
                                                      : FI_HMEM_CUDA;
  const uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | kRemoteAccess | more_access;
  fid_mr* opened = nullptr;
  check(register_on_device(node.domain, address(), bytes, access, next_key++, &opened, 0, iface));
  mr_.reset(opened);
  const bool is_virtual = (node.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  remote_ = {is_virtual ? reinterpret_cast<uintptr_t>(address()) : 0, fi_mr_key(opened)};
}

Buffer& Buffer::fill(uint64_t seed) {
  if (has_contents(kind_)) {
    fill_pattern(contents(), bytes_, seed);
  } else {
    const gpu::InContext inside;
    gpu::call("cuMemcpy", address(), pattern(bytes_, seed).data(), bytes_);
    gpu::call("cuCtxSynchronize");
  }
  return *this;
}

Bytes Buffer::read() const {
  if (has_contents(kind_)) return contents_;
  Bytes copy(bytes_);
  const gpu::InContext inside;
  gpu::call("cuMemcpy", copy.data(), address(), bytes_);
  return copy;
}

testing::AssertionResult Buffer::holds(uint64_t seed) const {
  return has_pattern(has_contents(kind_) ? contents_.data() : read().data(), bytes_, seed);
}

void post_send(Node& node, fi_addr_t to, Buffer& from, Where where) {
  post([&] { return fi_send(node.ep, from.address(), from.size(), from.desc(), to, &from); }, where);
}

void post_receive(Node& node, Buffer& into, Where where) {
  post([&] { return fi_recv(node.ep, into.address(), into.size(), into.desc(), FI_ADDR_UNSPEC, &into); },
       where);
}

void post_write(Node& node, fi_addr_t peer, Buffer& from, Remote to, Where where) {
  post(
      [&] {
        return fi_write(node.ep, from.address(), from.size(), from.desc(), peer, to.addr, to.key, &from);
      },
      where);
}

void post_read(Node& node, fi_addr_t peer, Buffer& into, Remote from, Where where) {
  post(
      [&] {
        return fi_read(node.ep, into.address(), into.size(), into.desc(), peer, from.addr, from.key, &into);
      },
      where);
}

void send_pattern(Side& self, Buffer& from, uint64_t seed, Where where) {
  post_send(self, self.peer, from.fill(seed), where);
  self.tx_ok(1, where);
}

void receive_pattern(Side& self, Buffer& into, uint64_t seed, Where where) {
  post_receive(self, into, where);
  self.rx_ok(1, where);
  EXPECT_TRUE(into.holds(seed)) << "at line " << where.line();
}

void Ends::send(Buffer& from, Buffer& into, Where where) {
  post_receive(target, into, where);
  post_send(self, peer, from.fill(++seed), where);
  EXPECT_EQ(target.rx_ok(1, where).len, from.size());
  EXPECT_TRUE(into.holds(seed)) << "after the message at line " << where.line();
  self.tx_ok(1, where);
}

void Ends::write(Buffer& from, Buffer& into, Where where) {
  post_write(self, peer, from.fill(++seed), into.remote(), where);
  self.tx_ok(1, where);
  EXPECT_TRUE(into.holds(seed)) << "after the write at line " << where.line();
}

void Ends::read(Buffer& into, Buffer& from, Where where) {
  post_read(self, peer, into, from.fill(++seed).remote(), where);
  self.tx_ok(1, where);
  EXPECT_TRUE(into.holds(seed)) << "after the read at line " << where.line();
}

Scatter::Scatter() : local_(kPages) {
  std::iota(local_.begin(), local_.end(), 0);
  std::ranges::shuffle(local_, std::minstd_rand(1));
  for (const uint32_t page : local_) remote_.push_back(2 * page);
  std::ranges::shuffle(remote_, std::minstd_rand(2));
}

fi_rdmo_pages Scatter::between(const Buffer& local, Remote pool) const {
  return {kPage, kPages, local.address(), local.desc(), local_.data(), pool.addr, pool.key, remote_.data()};
}

testing::AssertionResult Scatter::has_landed(const uint8_t* pool, uint64_t seed) const {
  const Bytes source = pattern(kSourceBytes, seed);
  for (size_t i = 0; i < kPages; ++i) {
    const uint8_t* page = pool + remote_[i] * kPage;
    if (!same_bytes(page, &source[local_[i] * kPage], kPage) || !all_bytes(page + kPage, kPage, 0))
      return testing::AssertionFailure() << "page " << i << " or its neighbour is wrong";
  }
  return testing::AssertionSuccess();
}

Counts Counts::now() {
  const cuda::Board& board = gpu::board();
  return {board.to_device,  board.to_host, board.on_device,    board.calls,
          board.copy_calls, board.opens,   board.refused_opens};
}

Counts Counts::since(const Counts& earlier) const {
  return {to_device - earlier.to_device,        to_host - earlier.to_host,
          on_device - earlier.on_device,        calls - earlier.calls,
          copy_calls - earlier.copy_calls,      opens - earlier.opens,
          refused_opens - earlier.refused_opens};
}

}  // namespace rdmo::test::device
