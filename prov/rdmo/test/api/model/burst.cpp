// SPDX-License-Identifier: BSD-2-Clause
#include "model/burst.hpp"

#include "model/kinds.hpp"

namespace rdmo::test::model {
namespace {

constexpr size_t kInjectBytes = 256;
constexpr size_t kMostPieces = 1024;
constexpr size_t kMostBuffers = 4;
constexpr unsigned kNever = 1'000'000;
// These two bound the cost of looking for races.
constexpr size_t kMostFootprints = 64;
constexpr size_t kMostSpans = 4;

std::vector<Extent> spans_of(const Operation& operation) {
  if (operation.extents.size() <= kMostSpans) return operation.extents;
  size_t start = SIZE_MAX;
  size_t end = 0;
  for (const Extent& extent : operation.extents) {
    start = std::min(start, extent.offset);
    end = std::max(end, extent.offset + extent.len);
  }
  return {{start, end - start}};
}

bool overlap(const std::vector<Extent>& some, const std::vector<Extent>& others) {
  for (const Extent& one : some) {
    for (const Extent& other : others) {
      if (one.offset < other.offset + other.len && other.offset < one.offset + one.len) return true;
    }
  }
  return false;
}

}  // namespace

Mix::Mix(const Plan& plan, Dice& dice) {
  for (size_t count = dice.pick({1, 2, 2, 3, 5, 12}); count != 0; --count)
    kinds.push_back(kKinds[dice.below(kKinds.size())]);
  const bool small = plan.route.mostly_small ? !dice.one_in(5) : dice.one_in(4);
  most_bytes = small ? kInjectBytes : dice.one_in(2) ? plan.arena_bytes : dice.size(kKiB, plan.arena_bytes);
  least_bytes = !small && dice.one_in(3) ? most_bytes / 16 : 0;
  waits = dice.pick({1U, 3U, 20U, kNever, kNever});
  operations = dice.size(4, small && waits > 3 ? scaled(1200, 100) : scaled(60, 20));
  unusual = dice.pick({2U, 8U, kNever});
  silent = dice.pick({2U, 8U, kNever});
  favourite_log = dice.below(kSharedLogs + kLogsOfAStream);
}

Mix Mix::of_sends(const Plan& plan, Dice& dice) {
  Mix mix(plan, dice);
  mix.kinds = {dice.pick({draw_pooled_send, draw_placed_send})};
  mix.most_bytes = dice.size(4 * kKiB, 64 * kKiB);
  mix.least_bytes = mix.most_bytes / 4;
  mix.operations = dice.between(1, scaled(600, 100));
  mix.unusual = kNever;
  mix.waits = dice.pick({1U, 20U});
  return mix;
}

Burst::Burst(Plan& plan, Round& round, unsigned stream, const Mix& mix, Dice& its_dice)
    : dice(its_dice), plan_(plan), round_(round), own_(round.streams[stream]), stream_(stream), mix_(mix) {}

void Burst::draw() {
  const size_t budget = (2 * plan_.arena_bytes + scaled(kMiB, 0)) / plan_.route.threads;
  while (own_.operations.size() * plan_.route.threads < mix_.operations && bytes_ < budget)
    mix_.kinds[dice.below(mix_.kinds.size())](*this);
  // Nothing else says when a one-sided inject has ended.
  if (needs_flush_) draw_flush(*this);
}

size_t Burst::draw_bytes(size_t least, size_t most) {
  most = std::max(least, std::min({most, mix_.most_bytes, plan_.arena_bytes / 2}));
  return dice.size(std::clamp(mix_.least_bytes, least, std::max(least, most / 4)), most);
}

size_t Burst::draw_piece_count(size_t most) { return dice.size(1, std::clamp<size_t>(most, 1, kMostPieces)); }

std::vector<size_t> Burst::draw_shares(size_t total, size_t count, size_t least) {
  const bool even = dice.one_in(2);
  std::vector<size_t> shares(count, least);
  total -= count * least;
  for (size_t i = 0; i < count; ++i) {
    const size_t fair = total / (count - i);
    const size_t extra = even || i + 1 == count ? fair : dice.below(std::min(total, 2 * fair) + 1);
    shares[i] += extra;
    total -= extra;
  }
  return shares;
}

std::vector<Extent> Burst::draw_extents(size_t elements, size_t count, size_t element_bytes) {
  const size_t room = plan_.arena_bytes - kArenaDataOffset - element_bytes;
  const size_t bytes = elements * element_bytes;
  const size_t width = count == 1 ? bytes : std::min(room, bytes * dice.pick({1, 2, 8, 64}));
  const size_t last_start = kArenaDataOffset + room - width;
  size_t start =
      dice.one_in(3) ? std::min(last_offset_, last_start) : dice.between(kArenaDataOffset, last_start);
  if (!dice.one_in(8)) start -= start % element_bytes;
  last_offset_ = start;

  // In a row, backwards, or anywhere.
  const uint64_t layout = dice.below(4);
  const uint64_t key = draw_key();
  const bool one_key = !dice.one_in(8);
  const size_t gap = (width - bytes) / count / element_bytes * element_bytes;
  std::vector<Extent> extents;
  size_t next = 0;
  for (const size_t share : draw_shares(elements, count, elements >= count && !dice.one_in(8) ? 1 : 0)) {
    const size_t len = share * element_bytes;
    const size_t at = layout < 2 ? next : dice.below((width - len) / element_bytes + 1) * element_bytes;
    extents.push_back({start + at, len, one_key ? key : draw_key()});
    next += len + gap;
  }
  if (layout == 1) std::ranges::reverse(extents);
  return extents;
}

unsigned Burst::draw_log() {
  const unsigned log = dice.one_in(4) ? dice.below(kSharedLogs + kLogsOfAStream) : mix_.favourite_log;
  return log < kSharedLogs ? log : log + stream_ * kLogsOfAStream;
}

Record Burst::add_record(unsigned log, size_t len) {
  return plan_.records.emplace_back(
      Record{static_cast<uint32_t>(plan_.records.size()), log, plan_.logs[log].offset, len});
}

void Burst::draw_form(Operation& operation, Forms forms) {
  const bool fits_inject =
      operation.writes && operation.result_bytes == 0 && operation.input_bytes <= kInjectBytes;
  operation.waits = dice.one_in(mix_.waits);
  if (!dice.one_in(mix_.unusual)) {
    operation.silent = forms.inject && fits_inject &&
                       operation.extents.size() + operation.records.size() <= 1 && dice.one_in(mix_.silent);
    return;
  }
  if (dice.one_in(3))
    operation.parts = dice.size(2, plan_.many_buffers && dice.one_in(2) ? kMostAskedBuffers : kMostBuffers);
  if (dice.one_in(5)) operation.flags |= FI_FENCE;
  if (fits_inject && dice.one_in(4)) operation.flags |= FI_INJECT;
  if (forms.cq_data && dice.one_in(3)) operation.flags |= FI_REMOTE_CQ_DATA;
  if (dice.one_in(3)) {
    const uint64_t level =
        dice.pick<uint64_t>({FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE});
    if (operation.is_message() || level != FI_MATCH_COMPLETE) operation.flags |= level;
  }
  operation.forbidden = forms.wrong_key && dice.one_in(12);
}

void Burst::note_barriers(Operation& operation) {
  const Operation* before = own_.operations.empty() ? nullptr : own_.operations.back();
  operation.last_fence = (operation.flags & FI_FENCE) != 0 ? operation.id
                         : before != nullptr               ? before->last_fence
                                                           : 0;
  operation.last_wait = operation.waits ? operation.id : before != nullptr ? before->last_wait : 0;
  operation.last_flush = operation.waits ? last_flush_ : before != nullptr ? before->last_flush : 0;
}

bool Burst::races(const Footprint& footprint) const {
  const Operation& later = *footprint.operation;
  return std::ranges::any_of(footprints_, [&](const Footprint& earlier) {
    return (later.writes || earlier.operation->writes) &&
           !later.follows(*earlier.operation, plan_.ordering) && overlap(footprint.spans, earlier.spans);
  });
}

void Burst::keep_from_racing(Operation& operation) {
  Footprint footprint{&operation, spans_of(operation)};
  note_barriers(operation);
  if (races(footprint) && dice.one_in(3)) {
    operation.waits = true;
    note_barriers(operation);
  }
  if (races(footprint) || footprints_.size() == kMostFootprints) {
    operation.flags |= FI_FENCE;
    operation.silent = false;
    note_barriers(operation);
  }
  if ((operation.flags & FI_FENCE) != 0) footprints_.clear();
  if (!footprint.spans.empty()) footprints_.push_back(std::move(footprint));
}

void Burst::add(std::unique_ptr<Operation> operation, Forms forms) {
  operation->id = static_cast<uint32_t>(plan_.operations.size());
  operation->stream = stream_;
  draw_form(*operation, forms);
  keep_from_racing(*operation);
  if (operation->family == Operation::Family::kFlush) {
    last_flush_ = operation->id;
    needs_flush_ = false;
  }
  needs_flush_ = needs_flush_ || (operation->silent && !operation->is_message());
  // A piece costs the test as much as a few hundred bytes do.
  bytes_ += operation->input_bytes + operation->result_bytes +
            256 * (operation->extents.size() + operation->records.size());
  own_.operations.push_back(operation.get());
  plan_.operations.push_back(std::move(operation));
}

}  // namespace rdmo::test::model
