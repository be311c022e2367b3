// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/copier.hpp"

#include "os/clock.hpp"

namespace rdmo {
namespace {

constexpr size_t kLeastChosenBytes = 8 * kKiB;
// Each kind is timed once in so many copies. It is a prime, so that all parts of a message have their turn.
constexpr uint8_t kSamplePeriod = 37;
// A sample moves a cost by this share of their difference, and one that was preempted counts only so far.
constexpr float kSampleWeight = 0.25F;
constexpr float kDearestSample = 1.5F;

}  // namespace

void Copier::copy_by(Kind kind, std::byte* to, Bytes from) noexcept {
  size_t at = 0;
  for (; kind == kLoop && at + kCacheLine <= from.size(); at += kCacheLine) {
    std::memcpy(to + at, &from[at], kCacheLine);
    asm volatile("" : : : "memory");  // Or the compiler makes the loop a call of memcpy.
  }
  copy_bytes(to + at, from.data() + at, from.size() - at);
}

void Copier::sample(Kind kind, std::byte* to, Bytes from) noexcept {
  const Instant start = now();
  copy_by(kind, to, from);
  const float taken = static_cast<float>((now() - start).count()) / static_cast<float>(from.size());
  float& cost = costs_[kind];
  cost = cost == 0 || taken < cost / 2
             ? taken
             : cost + (std::min(taken, cost * kDearestSample) - cost) * kSampleWeight;
  faster_ = costs_[kLoop] != 0 && costs_[kLoop] < costs_[kMemcpy] ? kLoop : kMemcpy;
}

void Copier::copy(std::byte* to, Bytes from) noexcept {
  if (from.size() < kLeastChosenBytes) return copy_bytes(to, from.data(), from.size());
  if (++copies_ == kSamplePeriod / 2) return sample(kMemcpy, to, from);
  if (copies_ != kSamplePeriod) return copy_by(faster_, to, from);
  copies_ = 0;
  sample(kLoop, to, from);
}

void Copier::read(Cursor& from, std::byte* to, size_t bytes) noexcept {
  while (bytes != 0) {
    const Bytes part = from.run(bytes);
    copy(to, part);
    from.advance(part.size());
    to += part.size();
    bytes -= part.size();
  }
}

void Copier::write(Cursor& to, Bytes from) noexcept {
  while (!from.empty()) {
    const MutableBytes part = to.run(from.size());
    copy(part.data(), from.first(part.size()));
    to.advance(part.size());
    from = from.subspan(part.size());
  }
}

}  // namespace rdmo
