// SPDX-License-Identifier: BSD-2-Clause
#include "worker/batch.hpp"

#include "wire/atomic_types.hpp"

namespace rdmo::worker {
namespace {

// A smaller record is copied, so that a run of them becomes one move.
constexpr size_t kLeastLentRecordBytes = 64 * kKiB;

void add_probes(std::vector<Step>& steps, Location location, size_t bytes) {
  for (uint64_t at = location.at; at < location.at + bytes; at = round_up(at + 1, kPageBytes))
    steps.push_back({.kind = Step::Kind::kProbe, .location = {location.region, at}, .bytes = 1});
}

}  // namespace

void Batch::begin_request(const void* initiator, MutableBytes lent) noexcept {
  lent_ = lent;
  initiator_ = initiator;
  request_start_ = steps_.size();
}

Step& Batch::add(Step::Kind kind, Location location, size_t bytes) {
  bytes_ += bytes;
  return steps_.emplace_back(
      Step{.kind = kind, .initiator = initiator_, .location = location, .bytes = bytes});
}

size_t Batch::keep(const std::byte* data, size_t bytes) {
  data_.insert(data_.end(), data, data + bytes);
  return data_.size() - bytes;
}

void Batch::store(Step::Kind kind, Location location, Bytes data) {
  if (data.empty()) return;
  const size_t in_lent = address_of(data.data()) - address_of(lent_.data());
  if ((kind == Step::Kind::kWrite || data.size() >= kLeastLentRecordBytes) &&
      within(in_lent, data.size(), lent_.size())) {
    add(kind, location, data.size()).lent = &lent_[in_lent];
    return;
  }
  const size_t offset = keep(data.data(), data.size());
  Step* last = steps_.size() > request_start_ ? &steps_.back() : nullptr;
  if (last != nullptr && kind == Step::Kind::kRecord && last->kind == kind && last->lent == nullptr &&
      last->location.region == location.region && last->location.at + last->bytes == location.at) {
    last->bytes += data.size();
    bytes_ += data.size();
  } else {
    add(kind, location, data.size()).value_offset = offset;
  }
}

void Batch::publish(Location location, uint64_t value) {
  add(Step::Kind::kPublish, location, sizeof value).word = value;
}

void Batch::read(Location location, MutableBytes to) {
  if (to.empty()) return;
  const bool follows = steps_.size() > request_start_;
  Step& step = add(Step::Kind::kRead, location, to.size());
  step.result = to.data();
  step.ordered = follows;
}

void Batch::atomic(unsigned datatype, unsigned op, Location location, const std::byte* operand,
                   const std::byte* compare, std::byte* old, size_t count) {
  const size_t bytes = count * datatype_size(datatype);
  if (bytes == 0) return;
  Step& step = add(op == FI_ATOMIC_READ ? Step::Kind::kAtomicRead : Step::Kind::kAtomic, location, bytes);
  step.datatype = static_cast<uint8_t>(datatype);
  step.op = static_cast<uint8_t>(op);
  step.result = old;
  step.ordered = old != nullptr;
  if (op == FI_ATOMIC_READ) return;
  step.value_offset = data_.size();
  // Growing in steps would copy large operands.
  if (bytes > data_.capacity()) data_.reserve(data_.size() + (compare != nullptr ? 3 : 2) * bytes);
  data_.resize(data_.size() + bytes);
  keep(operand, bytes);
  if (compare != nullptr) keep(compare, bytes);
}

void Batch::probe(Location location, size_t bytes) {
  if (!location.region->file.note_access(location.at & ~kFarBit, bytes, true)) return;
  add_probes(steps_, location, bytes);
  sealed_ = true;
  steps_[request_start_].starts_round = true;
}

size_t Batch::end_request() {
  for (const Step& step : std::span(steps_).subspan(request_start_)) {
    if (!step.writes()) continue;
    const uint64_t last = (step.location.at + step.bytes - 1) / kPageBytes;
    for (uint64_t page = step.location.at / kPageBytes; page <= last; ++page)
      written_pages_.set(page % kPageBits);
  }
  // A device's copy may fail too.
  if (std::ranges::any_of(std::span(steps_).subspan(request_start_),
                          [](const Step& step) { return step.location.region->on_device; })) {
    sealed_ = true;
    steps_[request_start_].starts_round = true;
  }
  if (may_find_file_full()) {
    sealed_ = true;
    steps_[request_start_].starts_round = true;
    probe_request();
    steps_[request_start_].starts_round = true;
  }
  return steps_.size();
}

// Nothing is planned until the request has ended, so its pages can count as populated from now on.
bool Batch::may_find_file_full() {
  bool found = false;
  for (Step& step : std::span(steps_).subspan(request_start_)) {
    step.in_hole =
        step.location.region->file.note_access(step.location.at & ~kFarBit, step.bytes, step.writes());
    found = found || step.in_hole;
  }
  return found;
}

// A write or an atomic changes nothing if it fails, so one byte of each of its pages is rewritten first.
// Nobody looks at a record that is not published.
void Batch::probe_request() {
  std::vector<Step> probes;
  for (const Step& step : std::span(steps_).subspan(request_start_)) {
    if (!step.in_hole || (step.kind != Step::Kind::kWrite && step.kind != Step::Kind::kAtomic)) continue;
    add_probes(probes, step.location, step.bytes);
  }
  steps_.insert(steps_.begin() + static_cast<ptrdiff_t>(request_start_), probes.begin(), probes.end());
}

void Batch::drop_request() noexcept {
  steps_.resize(request_start_);
  sealed_ = dropped_ = true;
}

bool Batch::may_write(uint64_t at, size_t bytes) const noexcept {
  return written_pages_[at / kPageBytes % kPageBits] ||
         written_pages_[(at + bytes - 1) / kPageBytes % kPageBits];
}

void Batch::next_transfer() {
  transfer_.reset(state_ == State::kReading);
  if (transfer_.writes) {
    state_ = State::kWriting;
    return play_round(round_, data_, transfer_.moves);
  }
  applied_ += std::exchange(round_, {}).size();
  for (; applied_ != steps_.size() && !is_far(pointer_at(steps_[applied_].location.at)); ++applied_)
    play_mapped(steps_[applied_], data_);
  if (applied_ == steps_.size()) {
    state_ = State::kEnded;
    if (dropped_) transfer_.fail(Reason::kNoMemory);
  } else {
    state_ = State::kReading;
    round_ = plan_round(std::span(steps_).subspan(applied_), data_, transfer_.moves);
  }
}

bool Batch::advance(FarMemory& memory) noexcept {
  bool moved = false;
  for (; !ended() && transfer_.done(); moved = true) {
    if (transfer_.failed()) {
      state_ = State::kEnded;
      continue;
    }
    try {
      next_transfer();
      if (!transfer_.moves.empty()) memory.start(transfer_);
    } catch (const std::bad_alloc&) {
      transfer_.fail(Reason::kNoMemory);
    }
  }
  return moved;
}

}  // namespace rdmo::worker
