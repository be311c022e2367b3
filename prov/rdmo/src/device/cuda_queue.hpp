// SPDX-License-Identifier: BSD-2-Clause
// Copies on CUDA streams of our own.
#pragma once

#include "device/cuda_memory.hpp"

namespace rdmo::device::cuda {

// `driver` is the back end's. No driver call is made until the first copy.
std::unique_ptr<CopyQueue> open_stream_queue(std::shared_ptr<Backend> backend, const Driver& driver,
                                             size_t staging_bytes);

}  // namespace rdmo::device::cuda
