#pragma once

#include <rdma/fi_domain.h>

namespace rdmo {

fi_ops_mr* registration_table() noexcept;

}  // namespace rdmo
