// SPDX-License-Identifier: BSD-2-Clause
// Buffers of each kind of memory, calls on them, and the stand-in driver's counts.
#pragma once

#include "harness/gpu.hpp"
#include "harness/harness.hpp"

namespace rdmo::test::device {

// A run on the device has the whole suite to say the same of the other links, and of a worker.
inline bool on_shm_or_tcp() { return (on_link("shm") || on_link("tcp")) && !with_worker(); }
inline bool between_neighbours() { return on_link("shm") && !with_worker(); }

// Runs `body` in a new process that has the stand-in, so that no other test finds a driver loaded.
void with_stand_in(void (*body)());

#define DEVICE_TEST(condition, Suite, Name)                                     \
  void Suite##_##Name##_in_child();                                             \
  TEST_IF(condition, Suite, Name) { with_stand_in(Suite##_##Name##_in_child); } \
  void Suite##_##Name##_in_child()

// Those of an endpoint with FI_HMEM.
Options with_hmem(Options options = {}, const char* back_end = "cuda");

// Staged and sent at once, fetched by its receiver, and larger than all of an endpoint's staging.
inline constexpr size_t kSmall = 200;
inline constexpr size_t kLarge = 300 * kKiB + 5;
inline constexpr size_t kHuge = 7 * kMiB + 3;
inline constexpr size_t kPage = 4 * kKiB;
// What Kind::kVendor adds to a host address.
inline constexpr uintptr_t kVendorOffset = uintptr_t{1} << 52;

enum class Kind {
  kHost,       // Passed without a descriptor.
  kDevice,     // As from cuMemAlloc.
  kPooled,     // cuMemAllocAsync.
  kSegmented,  // cuMemCreate.
  kManaged,
  kPinned,  // Host memory, but registered as FI_HMEM_CUDA.
  kVendor,  // Of a device that only the program's own functions reach.
};

// Zeroed and registered.
class Buffer {
 public:
  Buffer(Node& node, Kind kind, size_t bytes, int device = 0, uint64_t more_access = 0);

  [[nodiscard]] uint8_t* address() const { return static_cast<uint8_t*>(memory_.get()); }
  [[nodiscard]] size_t size() const { return bytes_; }
  [[nodiscard]] void* desc() const { return kind_ == Kind::kHost ? nullptr : fi_mr_desc(mr_.get()); }
  [[nodiscard]] Remote remote() const { return remote_; }
  // The contents of kHost, kDevice and kVendor, as they are at this instant. A copy by the driver would give
  // late ones the time to end.
  [[nodiscard]] uint8_t* contents() { return contents_.data(); }

  Buffer& fill(uint64_t seed);
  [[nodiscard]] testing::AssertionResult holds(uint64_t seed) const;
  [[nodiscard]] testing::AssertionResult is_zero() const { return all_bytes(read().data(), bytes_, 0); }
  // Ends the registration. The memory stays.
  void close() { mr_.reset(); }

 private:
  [[nodiscard]] Bytes read() const;

  Kind kind_;
  size_t bytes_;
  Bytes contents_;
  std::shared_ptr<void> memory_;
  Owned<fid_mr> mr_;
  Remote remote_;
};

// These post the whole buffer, which is also the context.
void post_send(Node& node, fi_addr_t to, Buffer& from, Where where = Where::current());
void post_receive(Node& node, Buffer& into, Where where = Where::current());
void post_write(Node& node, fi_addr_t peer, Buffer& from, Remote to, Where where = Where::current());
void post_read(Node& node, fi_addr_t peer, Buffer& into, Remote from, Where where = Where::current());

// The two halves of a message of pattern(bytes, seed), from posting to the check.
void send_pattern(Side& self, Buffer& from, uint64_t seed, Where where = Where::current());
void receive_pattern(Side& self, Buffer& into, uint64_t seed, Where where = Where::current());

// Two nodes in this process.
struct Ends {
  explicit Ends(const Options& options = with_hmem()) : Ends(options, options) {}
  Ends(const Options& ours, const Options& theirs)
      : self(ours), target(theirs), peer(self.insert(target.address())) {}

  // Each moves a new pattern, waits, and checks what has arrived.
  void send(Buffer& from, Buffer& into, Where where = Where::current());
  void write(Buffer& from, Buffer& into, Where where = Where::current());
  void read(Buffer& into, Buffer& from, Where where = Where::current());

  Node self;
  Node target;
  const fi_addr_t peer;
  uint64_t seed = 100;
};

// Every other page of a pool, in an order with no stride.
class Scatter {
 public:
  static constexpr size_t kPages = FI_RDMO_MAX_PAGES;
  static constexpr size_t kSourceBytes = kPages * kPage;
  static constexpr size_t kPoolBytes = 2 * kSourceBytes;

  Scatter();
  [[nodiscard]] fi_rdmo_pages between(const Buffer& local, Remote pool) const;
  // Does the pool hold those pages of pattern(kSourceBytes, seed), and nothing between them?
  [[nodiscard]] testing::AssertionResult has_landed(const uint8_t* pool, uint64_t seed) const;

 private:
  std::vector<uint32_t> local_;
  std::vector<uint32_t> remote_;
};

// What all of the test's processes have asked of the driver.
struct Counts {
  static Counts now();
  [[nodiscard]] Counts since(const Counts& earlier) const;
  [[nodiscard]] uint64_t staged() const { return to_device + to_host; }

  uint64_t to_device, to_host, on_device, calls, copy_calls, opens, refused_opens;
};

}  // namespace rdmo::test::device
