// SPDX-License-Identifier: BSD-2-Clause
// The allocations that a process knows. A device address lies where no page can be mapped, so the CPU and the
// kernel fault on it. Its contents are host memory of the process that allocated it, which others reach by
// CMA.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>

#include "types.hpp"

namespace rdmo::test::cuda {

// What an IPC handle holds.
struct Origin {
  uint64_t process = 0;  // Random.
  uint64_t id = 0;
  Address address = 0;
  uint64_t bytes = 0;
  Address contents = 0;
  Address record = 0;  // Where the exporter keeps this, for as long as the memory is allocated.
  pid_t pid = 0;
  int physical_device = 0;

  friend bool operator==(const Origin&, const Origin&) = default;
};

struct Allocation {
  enum class Kind { kDevice, kPooled, kSegmented, kImported, kManaged, kPinned, kRegistered };

  [[nodiscard]] bool is_on_host() const { return kind == Kind::kPinned || kind == Kind::kRegistered; }
  [[nodiscard]] bool has_context() const { return kind != Kind::kPooled && kind != Kind::kSegmented; }

  Kind kind = Kind::kDevice;
  int ordinal = 0;
  Address address = 0;
  size_t bytes = 0;
  size_t segment_bytes = 0;
  uint64_t id = 0;
  Origin origin{};
  unsigned opens = 1;
  unsigned copies_under_way = 0;
  bool is_freed = false;
  bool owns_contents = false;
};

// One end of a copy. Without an allocation, it is pageable host memory.
struct End {
  [[nodiscard]] bool is_on_host() const { return allocation == nullptr || allocation->is_on_host(); }

  std::shared_ptr<Allocation> allocation;
  Address address = 0;
};

class AddressSpace {
 public:
  AddressSpace();

  // Without `contents`, the memory is new. A device address is the lowest that is free, so freed ones come
  // back.
  Allocation& allocate(Allocation::Kind kind, int ordinal, size_t bytes, void* contents = nullptr);
  void free(Allocation& allocation);
  void free_context(int ordinal);
  [[nodiscard]] Allocation* find(Address address) const;
  // Refuses a range that runs out of its allocation, or a device address that is in none.
  [[nodiscard]] End end_at(Address address, size_t bytes) const;

  [[nodiscard]] static IpcHandle export_handle(Allocation& allocation, int physical_device);
  Address open(const IpcHandle& handle, int ordinal, int physical_device);

  // False if an end's memory has gone.
  [[nodiscard]] static bool copy(const End& to, const End& from, size_t bytes);

 private:
  [[nodiscard]] Address free_address(size_t bytes, size_t offset_in_page) const;
  Allocation& add(const Allocation& allocation);

  std::map<Address, std::shared_ptr<Allocation>> allocations_;
  uint64_t process_ = 0;
  uint64_t next_id_ = 1;
};

}  // namespace rdmo::test::cuda
