// SPDX-License-Identifier: BSD-2-Clause
// Registration with FI_MR_DMABUF. The unit tests VerbsDmabuf have a NIC that takes the file.
#include <sys/mman.h>

#include <filesystem>

#include "device/rig.hpp"

namespace rdmo::test::device {
namespace {

// As struct fi_mr_dmabuf, which libfabric 1.17's header lacks.
struct DmabufRange {
  int fd;
  uint64_t offset;
  size_t length;
  void* base;
};

constexpr uint64_t kDmabufKey = 4711;

int register_dmabuf(const Node& node, const DmabufRange& range, Owned<fid_mr>& region, size_t count = 1) {
  fi_mr_attr attributes{};
  attributes.mr_iov = reinterpret_cast<const iovec*>(&range);
  attributes.iov_count = count;
  attributes.access = kRemoteAccess;
  attributes.requested_key = kDmabufKey;
  attributes.iface = FI_HMEM_CUDA;
  fid_mr* opened = nullptr;
  const int result = fi_mr_regattr(node.domain, &attributes, 1ULL << 40, &opened);
  region.reset(opened);
  return result;
}

int open_dmabufs() {
  int count = 0;
  std::error_code gone;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    count += std::filesystem::read_symlink(entry, gone).string().starts_with("/memfd:dmabuf") ? 1 : 0;
  return count;
}

DEVICE_TEST(on_link("verbs") || between_neighbours(), DeviceDmabuf, NamesARegionAndMayBeClosedAtOnce) {
  Ends ends(with_hmem({.settings = {{"FI_RDMO_LINKS", on_link("verbs") ? "verbs" : "shm"}}}));
  Buffer allocation(ends.target, Kind::kDevice, kSmall + kLarge);
  allocation.close();
  Buffer ours(ends.self, Kind::kHost, kLarge);
  const int file = memfd_create("dmabuf", MFD_CLOEXEC);
  const DmabufRange range{file, kSmall, kLarge, allocation.address()};
  Owned<fid_mr> region;
  EXPECT_EQ(register_dmabuf(Node(), range, region), -FI_EBADFLAGS);
  EXPECT_EQ(register_dmabuf(ends.target, range, region, 0), -FI_EINVAL);
  for (const DmabufRange& bad : {DmabufRange{-1, kSmall, kLarge, range.base},
                                 {file, kSmall, kLarge, nullptr},
                                 {file, kSmall + 1, kLarge, range.base},
                                 {file, UINT64_MAX, 1, range.base}})
    EXPECT_EQ(register_dmabuf(ends.target, bad, region), -FI_EINVAL);

  ASSERT_EQ(register_dmabuf(ends.target, range, region), 0);
  close(file);
  EXPECT_EQ(open_dmabufs(), on_link("verbs") ? 1 : 0);
  post_write(ends.self, ends.peer, ours.fill(1), {0, kDmabufKey});
  ends.self.tx_ok();
  EXPECT_TRUE(all_bytes(allocation.contents(), kSmall, 0));
  EXPECT_TRUE(has_pattern(allocation.contents() + kSmall, kLarge, 1));
  region.reset();
  EXPECT_EQ(open_dmabufs(), 0);
}

DEVICE_TEST(between_neighbours(), DeviceDmabuf, OnceOneIsTakenPeerToPeerCannotBeDisabled) {
  const auto disable = [](const Node& node) {
    const int mode = FI_HMEM_P2P_DISABLED;
    return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode);
  };
  const auto fails = [](auto...) -> ssize_t { return -FI_EIO; };
  fi_hmem_override_ops functions{sizeof functions, fails, fails};
  const DmabufRange range{memfd_create("dmabuf", MFD_CLOEXEC), 0, kPage,
                          reinterpret_cast<void*>(kVendorOffset)};
  for (const bool disables_first : {true, false}) {
    const Node node(with_hmem({.settings = {{"FI_RDMO_LINKS", "shm,verbs"}}}, "override"));
    check(fi_set_ops(&node.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &functions, nullptr));
    if (disables_first) check(disable(node));
    Owned<fid_mr> region;
    ASSERT_EQ(register_dmabuf(node, range, region), 0);
    EXPECT_EQ(disable(node), disables_first ? 0 : -FI_EOPNOTSUPP);
    EXPECT_TRUE(!disables_first || open_dmabufs() == 1) << "it has kept the file for a NIC";
  }
}

}  // namespace
}  // namespace rdmo::test::device
