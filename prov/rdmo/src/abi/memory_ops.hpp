#pragma once

#include <rdma/fabric.h>

namespace rdmo {

// A domain's fi_open_ops: FI_RDMO_MEM_OPS.
int open_memory_ops(fid* domain, const char* name, uint64_t flags, void** ops, void* context) noexcept;

}  // namespace rdmo
