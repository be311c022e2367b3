#pragma once

#include <rdma/fi_rma.h>

namespace rdmo {

struct DeviceLists;

fi_ops_rma* rma_table() noexcept;
// fi_readmsg or fi_writemsg, with buffers on a device.
ssize_t transfer_on_device(fid_ep* ep, bool reads, const fi_msg_rma& msg, uint64_t flags,
                           DeviceLists& lists) noexcept;

}  // namespace rdmo
