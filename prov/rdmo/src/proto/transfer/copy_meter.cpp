// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/copy_meter.hpp"

namespace rdmo {

CopyMeter::Plan CopyMeter::plan(const Settings& settings, size_t bytes) noexcept {
  Plan plan;
  if (settings.stream_above_bytes != 0) {
    if (bytes <= settings.stream_above_bytes) plan.method = CopyMethod::kCma;
  } else if (bytes > kEagerBytes && bytes <= kLargestBytes) {
    if (!choices_) choices_.reset(new (std::nothrow) Choices);
    if (choices_)
      plan = {&(*choices_)[size_class(bytes)], (*choices_)[size_class(bytes)].method(),
              static_cast<uint32_t>(bytes)};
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
    time = now() - start;
    if (plan.method == CopyMethod::kStream) {
      // A stream goes at the pace of its slower end. The short segments of a lone message overlap but for
      // one.
      time = std::max(time, Instant(connection_.channel().peer_copy_cost() * bytes / kMiB));
      if (bytes < std::min<size_t>(kSegmentBytes, plan.bytes)) time += time * bytes / plan.bytes;
    }
  }
  plan.choice->on_copied(plan.method, bytes, time);
}

}  // namespace rdmo
