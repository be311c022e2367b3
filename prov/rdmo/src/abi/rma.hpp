#pragma once

#include <rdma/fi_rma.h>

namespace rdmo {

fi_ops_rma* rma_table() noexcept;

}  // namespace rdmo
