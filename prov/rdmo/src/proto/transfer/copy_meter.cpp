// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/copy_meter.hpp"

#include "base/block.hpp"

namespace rdmo {
namespace {

constexpr size_t kProbeBytes = 64 * kKiB;

}  // namespace

CopyMeter::Plan CopyMeter::plan(const Settings& settings, size_t bytes, const Sources& sources) noexcept {
  Channel& channel = connection_.channel();
  Plan plan;
  if (settings.stream_above_bytes != 0) {
    if (bytes <= settings.stream_above_bytes) plan.method = CopyMethod::kCma;
  } else if (bytes > kEagerBytes && bytes <= kLargestBytes) {
    if (!choices_) choices_.reset(new (std::nothrow) Choices);
    if (choices_) {
      CopyChoice& choice = (*choices_)[size_class(bytes)];
      const Source first = sources.empty() || !channel.may_copy() ? Source{} : sources.at(0);
      if (choice.wants_probe(first.length >= kProbeBytes ? first.address : 0))
        choice.on_probed(probe(first.address, bytes));
      plan = {&choice, choice.method(), static_cast<uint32_t>(bytes)};
    }
  }
  if (!channel.may_copy()) plan = {};
  if (bytes > kEagerBytes && bytes <= kSarBytes)
    channel.welcome_offers(size_class(bytes), plan.method == CopyMethod::kCma);
  return plan;
}

// Returns what a byte would cost by CMA in a transfer of `bytes` from that address, or 0 if it cannot tell.
float CopyMeter::probe(uint64_t address, size_t bytes) noexcept {
  Payload scratch;
  bool readable = scratch.resize(kProbeBytes);
  // Page faults are not to be timed.
  for (size_t at = 0; at < scratch.span().size(); at += 4 * kKiB) scratch.span()[at] = {};
  const auto time_of = [&](size_t length) {
    const Instant start = now();
    readable = readable && connection_.channel().copy_from_peer(scratch.span().first(length), address);
    return static_cast<float>((now() - start).count());
  };
  const float cold_call = time_of(1);
  const float call = std::min(cold_call, time_of(1));
  const float data = std::max(time_of(kProbeBytes) - call, 0.0F);
  return readable ? data / kProbeBytes + call / static_cast<float>(bytes) : 0;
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
