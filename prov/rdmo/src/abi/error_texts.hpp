// SPDX-License-Identifier: BSD-2-Clause
// Turns a failure into a prov_errno, and that into the text of fi_cq_strerror.
#pragma once

#include <vector>

#include "completion/ring.hpp"

namespace rdmo {

// The code has the number of the peer's name, which the queue keeps. The entry's err_data will not do for the
// name: fi_cq_strerror is not told its size, and programs pass none.
class ErrorTexts {
 public:
  [[nodiscard]] int code_of(const Failure& failure) noexcept;
  [[nodiscard]] std::string describe(int code) const;

 private:
  // Counted from 1. Zero if there is no memory.
  size_t number_of(const PeerName& peer) noexcept;

  std::vector<PeerName> peers_;
  size_t latest_ = 0;
  size_t replaced_ = 0;
};

}  // namespace rdmo
