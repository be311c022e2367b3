// SPDX-License-Identifier: BSD-2-Clause
#include "proto/status_sampler.hpp"

namespace rdmo {

Instant StatusSampler::sample() noexcept {
  context_.peers().show_indexes();
  context_.status().on_progress(context_.stats(), nullptr);
  (void)inbox_;
  return kNever;
}

}  // namespace rdmo
