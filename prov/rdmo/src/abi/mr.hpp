#pragma once

#include <rdma/fi_domain.h>

namespace rdmo {

fi_ops_mr* registration_table() noexcept;
// A domain's fi_control, which maps and unmaps raw keys.
int control_keys(fid* domain, int command, void* argument) noexcept;

}  // namespace rdmo
