#pragma once

#include "link/ucx/module/handle.hpp"

namespace rdmo::ucx {

std::unique_ptr<Worker> open_worker(ucp_context_h context, Worker::Callbacks& callbacks);

}  // namespace rdmo::ucx
