// SPDX-License-Identifier: BSD-2-Clause
// A request's signal, on every route.
#pragma once

#include "exec/memory.hpp"
#include "wire/request.hpp"

namespace rdmo {

// Follows the request's data. It is an atomic like any other, so whoever sees the word sees the data.
[[gnu::noinline]] void apply_signal(const TargetMemory auto& memory, const RequestHeader& header,
                                    std::byte* word, uint64_t value) {
  memory.atomic(FI_UINT64, header.has(kSignalAdds) ? FI_SUM : FI_ATOMIC_WRITE, word, bytes_of(value).data(),
                nullptr, nullptr, 1);
}

}  // namespace rdmo
