// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/copy_meter.hpp"

namespace rdmo {

CopyMeter::Plan CopyMeter::plan(const Settings& settings, size_t bytes) noexcept {
  Plan plan;
  if (settings.stream_above_bytes != 0) {
    if (bytes <= settings.stream_above_bytes) plan.method = CopyMethod::kCma;
  } else if (bytes > kEagerBytes && bytes <= kLargestBytes) {
    if (!choices_) choices_.reset(new (std::nothrow) Choices);
    if (choices_) plan = {&(*choices_)[size_class(bytes)], (*choices_)[size_class(bytes)].method()};
  }
  Channel& channel = connection_.channel();
  if (!channel.may_copy()) plan = {};
  if (bytes > kEagerBytes && bytes <= kSarBytes)
    channel.welcome_offers(size_class(bytes), plan.method == CopyMethod::kCma);
  return plan;
}

void CopyMeter::on_copied(const Plan& plan, size_t bytes, Instant start) noexcept {
  Instant time{};
  if (start != Instant()) {
    const Instant end = now();
    time = end - start;
    // A stream also costs our wait for the sender's copy, which takes no longer than ours.
    if (plan.method == CopyMethod::kStream) time += std::min(time, start - last_copy_);
    last_copy_ = end;
  }
  plan.choice->on_copied(plan.method, bytes, time);
}

}  // namespace rdmo
