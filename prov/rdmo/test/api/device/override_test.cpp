// SPDX-License-Identifier: BSD-2-Clause
// Device memory that the program's own functions copy.
#include <cstring>

#include "device/rig.hpp"

namespace rdmo::test::device {
namespace {

struct Vendor {
  uint64_t calls = 0;
  // The next call returns this, and copies nothing.
  std::optional<ssize_t> failure;
} vendor;

// Calls `copy(device's bytes, offset on the host, length)` for each part.
ssize_t vendor_copy(fi_hmem_iface kind, const iovec* list, size_t count, uint64_t skipped, size_t bytes,
                    const std::function<void(void*, size_t, size_t)>& copy) {
  ++vendor.calls;
  EXPECT_EQ(kind, FI_HMEM_ZE);
  if (vendor.failure) return *std::exchange(vendor.failure, std::nullopt);
  size_t done = 0;
  for (const iovec& part : std::span(list, count)) {
    const size_t start = std::min<size_t>(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, bytes - done);
    copy(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(part.iov_base) - kVendorOffset + start), done,
         length);
    skipped -= start;
    done += length;
  }
  return static_cast<ssize_t>(done);
}

void give_functions(Node& node) {
  fi_hmem_override_ops functions{
      sizeof functions,
      [](void* to, size_t bytes, fi_hmem_iface kind, uint64_t, const iovec* list, size_t count,
         uint64_t skipped) {
        return vendor_copy(kind, list, count, skipped, bytes, [&](void* part, size_t at, size_t length) {
          std::memcpy(static_cast<char*>(to) + at, part, length);
        });
      },
      [](fi_hmem_iface kind, uint64_t, const iovec* list, size_t count, uint64_t skipped, const void* from,
         size_t bytes) {
        return vendor_copy(kind, list, count, skipped, bytes, [&](void* part, size_t at, size_t length) {
          std::memcpy(part, static_cast<const char*>(from) + at, length);
        });
      }};
  check(fi_set_ops(&node.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &functions, nullptr));
}

struct VendorEnds : Ends {
  VendorEnds() : Ends(with_hmem({}, "override")) {
    give_functions(self);
    give_functions(target);
  }
};

DEVICE_TEST(on_shm_or_tcp(), DeviceOverride, MovesEachKindOfTransferWithoutADriver) {
  VendorEnds ends;
  for (const size_t bytes : {size_t{8}, kLarge}) {
    for (const int places : {1, 2, 3}) {
      Buffer ours(ends.self, (places & 1) != 0 ? Kind::kVendor : Kind::kHost, bytes);
      Buffer theirs(ends.target, (places & 2) != 0 ? Kind::kVendor : Kind::kHost, bytes);
      ends.send(ours, theirs);
      ends.write(ours, theirs);
      ends.read(ours, theirs);
      POST(fi_atomic(ends.self.ep, ours.address(), 8, ours.desc(), ends.peer, 0, theirs.remote().key,
                     FI_UINT8, FI_BXOR, nullptr));
      ends.self.tx_ok();
      EXPECT_TRUE(all_bytes(theirs.contents(), 8, 0));
    }
  }
  const Scatter scatter;
  Buffer ours(ends.self, Kind::kVendor, Scatter::kSourceBytes);
  Buffer pool(ends.target, Kind::kVendor, Scatter::kPoolBytes);
  const fi_rdmo_pages pages = scatter.between(ours.fill(1), pool.remote());
  vendor.calls = 0;
  POST(fi_rdmo_write_pages(ends.self.ep, &pages, ends.peer, nullptr, nullptr));
  ends.self.tx_ok();
  EXPECT_TRUE(scatter.has_landed(pool.contents(), 1));
  EXPECT_LE(vendor.calls, Scatter::kPages / 6);
  EXPECT_EQ(gpu::board().calls, 0U);
}

DEVICE_TEST(between_neighbours(), DeviceOverride, AnErrorOrAShortCopyFailsOneOperation) {
  VendorEnds ends;
  Buffer ours(ends.self, Kind::kVendor, kLarge);
  Buffer theirs(ends.target, Kind::kHost, kLarge);
  for (const ssize_t result : {-FI_ENOMEM, 1}) {
    for (const auto start : {post_write, post_read}) {
      vendor.failure = result;
      start(ends.self, ends.peer, ours, theirs.remote(), Where::current());
      EXPECT_EQ(ends.self.wait_tx().err, FI_EIO);
      ends.write(ours, theirs);
    }
  }
  EXPECT_EQ(fi_send(ends.self.ep, ours.address(), 8, nullptr, ends.peer, nullptr), -FI_EINVAL);
}

DEVICE_TEST(between_neighbours(), DeviceOverride, MeetsANeighbourOnCuda) {
  Ends ends(with_hmem({}, "cuda,override"));
  give_functions(ends.self);
  Buffer ours(ends.self, Kind::kVendor, kLarge);
  Buffer theirs(ends.target, Kind::kDevice, kLarge);
  ends.send(ours, theirs);
  ends.write(ours, theirs);
  ends.read(ours, theirs);
}

}  // namespace
}  // namespace rdmo::test::device
