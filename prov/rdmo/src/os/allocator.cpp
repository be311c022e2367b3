#include "os/allocator.hpp"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "os/per_process.hpp"

namespace rdmo {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<uint64_t, std::shared_ptr<const Allocation>, std::greater<>> by_address;
  uint64_t made = 0;
};

}  // namespace

std::byte* allocate_shared(size_t bytes) {
  // A memfd of any size can be made, and would fail only when it is touched.
  struct sysinfo memory {};
  if (sysinfo(&memory) != 0 || bytes / memory.mem_unit > memory.totalram + memory.totalswap)
    throw std::bad_alloc();
  auto& allocations = per_process<Allocations>();
  const std::lock_guard lock(allocations.mutex);
  auto made = std::make_shared<const Allocation>(++allocations.made,
                                                 round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE))));
  allocations.by_address.emplace(address_of(made->mapping.data()), made);
  return made->mapping.data();
}

bool free_shared(const void* memory) {
  auto& allocations = per_process<Allocations>();
  const std::lock_guard lock(allocations.mutex);
  return allocations.by_address.erase(address_of(memory)) != 0;
}

std::shared_ptr<const Allocation> allocation_holding(Bytes memory) {
  auto& allocations = per_process<Allocations>();
  const std::lock_guard lock(allocations.mutex);
  const auto found = allocations.by_address.lower_bound(address_of(memory.data()));
  if (found == allocations.by_address.end()) return nullptr;
  const size_t offset = address_of(memory.data()) - found->first;
  return offset < found->second->bytes && memory.size() <= found->second->bytes - offset ? found->second
                                                                                         : nullptr;
}

}  // namespace rdmo
