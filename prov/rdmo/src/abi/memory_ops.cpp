#include "abi/memory_ops.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/boundary.hpp"
#include "os/allocator.hpp"

namespace rdmo {

int open_memory_ops(fid* /*domain*/, const char* name, uint64_t flags, void** ops,
                    void* /*context*/) noexcept {
  if (name == nullptr || ops == nullptr) return -FI_EINVAL;
  if (std::string_view(name) != FI_RDMO_MEM_OPS) return -FI_ENOSYS;
  if (flags != 0) return -FI_EBADFLAGS;
  *ops = table_of<fi_rdmo_mem_ops>([](fi_rdmo_mem_ops& table) {
    table.alloc = [](size_t bytes, void** memory) {
      if (bytes == 0 || memory == nullptr) return -FI_EINVAL;
      return guarded([&] {
        *memory = allocate_shared(bytes);
        return 0;
      });
    };
    table.free = [](void* memory) {
      return guarded([&] { return memory == nullptr || free_shared(memory) ? 0 : -FI_EINVAL; });
    };
  });
  return 0;
}

}  // namespace rdmo
