#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "proto/core/post.hpp"

namespace rdmo {

fi_ops_msg* message_table() noexcept;
fi_ops_tagged* tagged_table() noexcept;
// Those of a shared receive context.
fi_ops_msg* shared_message_table() noexcept;
fi_ops_tagged* shared_tagged_table() noexcept;

// The calls that take a message, with buffers on a device. A receive may throw.
ssize_t send_from_device(fid_ep* ep, bool tagged, const fi_msg_tagged& msg, uint64_t flags,
                         DeviceLists& lists) noexcept;
ssize_t receive_on_device(fid_ep* ep, bool tagged, const fi_msg_tagged& msg, uint64_t flags,
                          device::Extents& buffers);

}  // namespace rdmo
