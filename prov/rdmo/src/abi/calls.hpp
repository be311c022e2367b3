// SPDX-License-Identifier: BSD-2-Clause
// The extensions that pass through fi_compare_atomicmsg, and become calls.
#pragma once

#include <rdma/fi_atomic.h>

#include "abi/endpoint.hpp"

namespace rdmo {

// One of an atomic's lists of local buffers.
struct Elements {
  // Is it one buffer of so many elements?
  [[nodiscard]] RDMO_INLINE bool is_one(size_t elements) const noexcept {
    return count == 1 && list != nullptr && list->count == elements &&
           (list->addr != nullptr || elements == 0);
  }

  // Of the first `most` buffers.
  [[nodiscard]] size_t total(size_t most) const noexcept {
    size_t elements = 0;
    for (size_t i = 0; list != nullptr && i < std::min(count, most); ++i) elements += list[i].count;
    return elements;
  }

  const fi_ioc* list = nullptr;
  size_t count = 0;
};

// Gives -FI_EOPNOTSUPP if the message's operation is no call.
ssize_t post_call(Endpoint& endpoint, const fi_msg_atomic& msg, Elements compare, Elements result,
                  uint64_t flags) noexcept;

}  // namespace rdmo
