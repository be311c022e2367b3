// SPDX-License-Identifier: BSD-2-Clause
#include "memory.hpp"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>

#include "process.hpp"

namespace rdmo::test::cuda {
namespace {

using Kind = Allocation::Kind;

constexpr Address kFirstDeviceAddress = 1ULL << 53;
constexpr Address kEndOfDeviceAddresses = 1ULL << 56;  // Arm ignores the bits above.
constexpr size_t kLargestPage = 64 << 10;
// A buffer id for each segment.
constexpr uint64_t kIdsOfAnAllocation = 1024;

void* as_pointer(Address address) { return reinterpret_cast<void*>(address); }

template <auto Call>
bool reach(pid_t pid, void* ours, Address theirs, size_t bytes) {
  const iovec local{ours, bytes};
  const iovec remote{as_pointer(theirs), bytes};
  return Call(pid, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

enum class Exporter { kHasIt, kHasFreedIt, kIsGone };

Exporter ask_exporter(const Origin& origin) {
  Origin now;
  if (!reach<process_vm_readv>(origin.pid, &now, origin.record, sizeof now)) return Exporter::kIsGone;
  return now == origin ? Exporter::kHasIt : Exporter::kHasFreedIt;
}

bool is_imported(const End& end) {
  return end.allocation != nullptr && end.allocation->kind == Kind::kImported;
}

Address contents_at(const End& end) {
  if (end.allocation == nullptr) return end.address;
  return end.allocation->origin.contents + (end.address - end.allocation->address);
}

bool read_end(const End& from, void* to, size_t bytes) {
  if (!is_imported(from)) return std::memmove(to, as_pointer(contents_at(from)), bytes) != nullptr;
  const Origin& origin = from.allocation->origin;
  return ask_exporter(origin) == Exporter::kHasIt &&
         reach<process_vm_readv>(origin.pid, to, contents_at(from), bytes);
}

// A mapping keeps real memory alive, so a write to what its exporter has left succeeds, and nobody sees it.
void write_import(const End& to, void* from, size_t bytes) {
  const Origin& origin = to.allocation->origin;
  const Exporter exporter = ask_exporter(origin);
  if (exporter == Exporter::kHasFreedIt) report_misuse("a copy went to memory that its exporter had freed");
  if (exporter == Exporter::kHasIt) reach<process_vm_writev>(origin.pid, from, contents_at(to), bytes);
}

}  // namespace

AddressSpace::AddressSpace() { require(getrandom(&process_, sizeof process_, 0) > 0, kOperatingSystem); }

Address AddressSpace::free_address(size_t bytes, size_t offset_in_page) const {
  Address address = kFirstDeviceAddress;
  for (auto next = allocations_.lower_bound(address); next != allocations_.end(); ++next) {
    if (address + offset_in_page + bytes <= next->first / kLargestPage * kLargestPage) break;
    address = (next->first + next->second->bytes + kLargestPage - 1) / kLargestPage * kLargestPage;
  }
  require(bytes < kEndOfDeviceAddresses - kLargestPage - address, kOutOfMemory);
  return address + offset_in_page;
}

Allocation& AddressSpace::add(const Allocation& allocation) {
  Allocation& added =
      *allocations_.emplace(allocation.address, std::make_shared<Allocation>(allocation)).first->second;
  added.segment_bytes = added.bytes;
  added.id = next_id_;
  next_id_ += kIdsOfAnAllocation;
  return added;
}

Allocation& AddressSpace::allocate(Kind kind, int ordinal, size_t bytes, void* contents) {
  require(bytes != 0);
  Allocation made{.kind = kind, .ordinal = ordinal, .bytes = bytes, .owns_contents = contents == nullptr};
  if (made.is_on_host()) require(!strikes(board().pinning), kOutOfMemory);
  if (made.owns_contents) {
    contents = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(contents != MAP_FAILED, kOutOfMemory);
  }
  const auto host = reinterpret_cast<Address>(contents);
  made.address =
      made.is_on_host() || kind == Kind::kManaged ? host : free_address(bytes, host % getpagesize());
  Allocation& added = add(made);
  added.origin = {process_, added.id, added.address, bytes, host, reinterpret_cast<Address>(&added.origin),
                  getpid()};
  if (added.is_on_host()) board().pinned_bytes += bytes;
  return added;
}

void AddressSpace::free(Allocation& allocation) {
  if (allocation.copies_under_way != 0) report_misuse("memory was freed or unmapped under a copy");
  if (allocation.is_on_host()) board().pinned_bytes -= allocation.bytes;
  if (allocation.kind == Kind::kImported) --board().mappings;
  allocation.is_freed = true;
  __atomic_store_n(&allocation.origin.id, 0, __ATOMIC_SEQ_CST);
  if (allocation.owns_contents) munmap(as_pointer(allocation.origin.contents), allocation.bytes);
  allocations_.erase(Address{allocation.address});
}

void AddressSpace::free_context(int ordinal) {
  for (auto next = allocations_.begin(); next != allocations_.end();) {
    Allocation& allocation = *next++->second;
    if (allocation.ordinal == ordinal && allocation.has_context()) free(allocation);
  }
}

Allocation* AddressSpace::find(Address address) const {
  auto above = allocations_.upper_bound(address);
  if (above == allocations_.begin()) return nullptr;
  Allocation& below = *(--above)->second;
  return address - below.address < below.bytes ? &below : nullptr;
}

End AddressSpace::end_at(Address address, size_t bytes) const {
  const Allocation* allocation = find(address);
  if (allocation == nullptr) {
    require(address != 0 && address < kFirstDeviceAddress);
    return {nullptr, address};
  }
  require(bytes <= allocation->address + allocation->bytes - address);
  return {allocations_.at(allocation->address), address};
}

IpcHandle AddressSpace::export_handle(Allocation& allocation, int physical_device) {
  require(allocation.kind == Kind::kDevice);
  require(!lacks("ipc"), kNotSupported);
  require(!strikes(board().ipc_export), kMapFailed);
  allocation.origin.physical_device = physical_device;
  IpcHandle handle{};
  std::memcpy(handle.bytes.data(), &allocation.origin, sizeof allocation.origin);
  return handle;
}

Address AddressSpace::open(const IpcHandle& handle, int ordinal, int physical_device) {
  Origin origin;
  std::memcpy(static_cast<void*>(&origin), handle.bytes.data(), sizeof origin);
  require(origin.process != process_, kInvalidContext);
  require(!lacks("ipc-open") && !strikes(board().ipc_open), kMapFailed);
  require(origin.physical_device == physical_device || !lacks("peer-access"), kPeerAccessUnsupported);
  require(origin.pid > 0 && origin.id != 0 && ask_exporter(origin) == Exporter::kHasIt, kInvalidHandle);
  for (const auto& [address, other] : allocations_) {
    const Origin& known = other->origin;
    if (other->kind != Kind::kImported || known.process != origin.process) continue;
    if (known == origin && other->ordinal == ordinal) return ++other->opens, address;
    const bool overlaps =
        known.address < origin.address + origin.bytes && origin.address < known.address + known.bytes;
    require(known == origin || !overlaps, kAlreadyMapped);
  }
  const Address address = free_address(origin.bytes, origin.address % getpagesize());
  add({.kind = Kind::kImported,
       .ordinal = ordinal,
       .address = address,
       .bytes = origin.bytes,
       .origin = origin});
  ++board().mappings;
  return address;
}

bool AddressSpace::copy(const End& to, const End& from, size_t bytes) {
  for (const End* end : {&to, &from}) {
    if (end->allocation != nullptr && end->allocation->is_freed) return false;
  }
  if (!is_imported(to)) return read_end(from, as_pointer(contents_at(to)), bytes);
  if (!is_imported(from)) return write_import(to, as_pointer(contents_at(from)), bytes), true;
  std::vector<char> between(bytes);
  if (!read_end(from, between.data(), bytes)) return false;
  write_import(to, between.data(), bytes);
  return true;
}

}  // namespace rdmo::test::cuda
