#pragma once

#include <rdma/fi_atomic.h>

#include "wire/atomic_types.hpp"

namespace rdmo {

struct DeviceLists;
struct Elements;

fi_ops_atomic* atomic_table() noexcept;
// What a fetching call with one buffer of `count` elements gets back.
size_t fetched_elements(fi_op op, size_t count) noexcept;
// One of the calls that take a message, with buffers on a device. It may throw.
ssize_t atomic_on_device(fid_ep* ep, AtomicForm form, const fi_msg_atomic& msg, Elements compare,
                         Elements result, uint64_t flags, DeviceLists& lists);
int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) noexcept;

}  // namespace rdmo
