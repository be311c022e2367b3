#include "worker/batch.hpp"

#include "exec/atomics.hpp"
#include "wire/atomic_types.hpp"

namespace rdmo::worker {

void Batch::use(const LentRegion& region) {
  if (std::exchange(last_region_, &region) != &region) regions_.insert(&region);
}

size_t Batch::keep(const std::byte* data, size_t bytes) {
  data_.insert(data_.end(), data, data + bytes);
  return data_.size() - bytes;
}

void Batch::write(uint64_t at, Bytes data) {
  if (data.empty()) return;
  bytes_ += data.size();
  const size_t offset = keep(data.data(), data.size());
  Step* last = steps_.empty() ? nullptr : &steps_.back();
  if (last != nullptr && last->kind == Step::Kind::kWrite && last->at + last->bytes == at) {
    last->bytes += data.size();
  } else {
    steps_.push_back({Step::Kind::kWrite, 0, 0, at, data.size(), offset, nullptr});
  }
}

void Batch::read(uint64_t at, MutableBytes to) {
  if (to.empty()) return;
  bytes_ += to.size();
  steps_.push_back({Step::Kind::kRead, 0, 0, at, to.size(), 0, to.data()});
}

void Batch::atomic(unsigned datatype, unsigned op, uint64_t at, const std::byte* operand,
                   const std::byte* compare, std::byte* old, size_t count) {
  const size_t bytes = count * datatype_size(datatype);
  if (op == FI_ATOMIC_READ || bytes == 0) return read(at, {old, bytes});
  bytes_ += bytes;
  const size_t offset = keep(operand, bytes);
  if (compare != nullptr) keep(compare, bytes);
  steps_.push_back({Step::Kind::kAtomic, static_cast<uint8_t>(datatype), static_cast<uint8_t>(op), at, bytes,
                    offset, old});
}

std::vector<Batch::Range> Batch::merged(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::at);
  size_t kept = 0;
  for (const Range& range : ranges) {
    Range* last = kept != 0 ? &ranges[kept - 1] : nullptr;
    if (last != nullptr && range.at <= last->at + last->bytes) {
      last->bytes = std::max<size_t>(last->bytes, range.at + range.bytes - last->at);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.erase(ranges.begin() + static_cast<ptrdiff_t>(kept), ranges.end());
  return ranges;
}

std::byte* Batch::image_of(uint64_t at) noexcept {
  const Range& segment = *std::prev(std::ranges::upper_bound(segments_, at, {}, &Range::at));
  return image_.span().data() + segment.image_offset + (at - segment.at);
}

// Merged ranges may span neighbouring regions, and each has its own key.
void Batch::add_moves(uint64_t at, MutableBytes local) {
  const auto holds = [&](const LentRegion* region) {
    return at - address_of(region->base) < region->length &&
           (!transfer_.writes || (region->rights & kMayWrite) != 0);
  };
  while (!local.empty()) {
    // Every byte was checked against one of them.
    if (!holds(last_region_)) last_region_ = *std::ranges::find_if(regions_, holds);
    const size_t bytes = std::min(local.size(), last_region_->room_from(pointer_at(at)));
    transfer_.moves.push_back({last_region_, at & ~kFarBit, local.first(bytes)});
    at += bytes;
    local = local.subspan(bytes);
  }
}

void Batch::start_reading() {
  std::vector<Range> touched;
  std::vector<Range> needed;
  for (const Step& step : steps_) {
    touched.push_back({step.at, step.bytes});
    if (step.kind != Step::Kind::kWrite) needed.push_back(touched.back());
  }
  segments_ = merged(std::move(touched));
  size_t total = 0;
  for (Range& segment : segments_) segment.image_offset = std::exchange(total, total + segment.bytes);
  if (!image_.resize(total)) throw std::bad_alloc();
  for (const Range& range : merged(std::move(needed))) add_moves(range.at, {image_of(range.at), range.bytes});
}

// An element that stays as it was is not written, so a failed compare cannot undo a store of the target's
// own.
void Batch::play_atomic(const Step& step, std::vector<Range>& changed) {
  std::byte* image = image_of(step.at);
  const size_t size = datatype_size(step.datatype);
  const std::byte* operands = &data_[step.data_offset];
  for (size_t at = 0; at < step.bytes; at += size) {
    std::array<std::byte, 32> before{};
    apply_atomic(step.datatype, step.op, image + at, operands + at,
                 step.op >= FI_CSWAP ? operands + step.bytes + at : nullptr, before.data(), 1);
    if (step.result != nullptr) std::memcpy(step.result + at, before.data(), size);
    if (std::memcmp(before.data(), image + at, size) == 0) continue;
    if (!changed.empty() && changed.back().at + changed.back().bytes == step.at + at) {
      changed.back().bytes += size;
    } else {
      changed.push_back({step.at + at, size});
    }
  }
}

void Batch::start_writing() {
  std::vector<Range> changed;
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::kAtomic) {
      play_atomic(step, changed);
    } else if (step.kind == Step::Kind::kRead) {
      std::memcpy(step.result, image_of(step.at), step.bytes);
    } else {
      std::memcpy(image_of(step.at), &data_[step.data_offset], step.bytes);
      changed.push_back({step.at, step.bytes});
    }
  }
  transfer_.writes = true;
  for (const Range& range : merged(std::move(changed)))
    add_moves(range.at, {image_of(range.at), range.bytes});
}

void Batch::start_publishing() {
  for (auto& [at, value] : words_) add_moves(at, {reinterpret_cast<std::byte*>(&value), sizeof value});
}

bool Batch::advance(FarMemory& memory) noexcept {
  const State before = state_;
  while (state_ < State::kCommitted && transfer_.done()) {
    state_ = transfer_.failed ? State::kFailed : static_cast<State>(static_cast<int>(state_) + 1);
    transfer_.moves.clear();
    try {
      if (state_ == State::kReading) start_reading();
      if (state_ == State::kWriting) start_writing();
      if (state_ == State::kPublishing) start_publishing();
      if (!transfer_.moves.empty()) memory.start(transfer_);
    } catch (const std::bad_alloc&) {
      transfer_.failed = true;
    }
  }
  return state_ != before;
}

}  // namespace rdmo::worker
