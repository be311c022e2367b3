// SPDX-License-Identifier: BSD-2-Clause
// The back end for NVIDIA's GPUs.
#pragma once

#include "device/backend.hpp"

namespace rdmo::device {

// The process's one. The first call loads the driver. Throws an Error that says why it cannot be used.
std::shared_ptr<Backend> open_cuda();

}  // namespace rdmo::device
