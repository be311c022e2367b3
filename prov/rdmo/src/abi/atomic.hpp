#pragma once

#include <rdma/fi_atomic.h>

namespace rdmo {

fi_ops_atomic* atomic_table() noexcept;
int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) noexcept;

}  // namespace rdmo
