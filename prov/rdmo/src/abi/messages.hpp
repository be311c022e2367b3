#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

namespace rdmo {

fi_ops_msg* message_table() noexcept;
fi_ops_tagged* tagged_table() noexcept;

}  // namespace rdmo
