#include "worker/header_cache.hpp"

namespace rdmo::worker {

HeaderCache::Entry& HeaderCache::get(const LentRegion& region, uint64_t at, size_t bytes,
                                     uint64_t last_write) {
  const auto [found, is_new] = entries_.try_emplace({at, bytes});
  Entry& entry = found->second;
  if (is_new) entry.last_batch = last_write;
  if (is_new || (entry.next_read != kNever && now() >= entry.next_read)) entry.stale = true;
  // Until its last batch has ended, the target's memory is behind what the requests so far have made of it.
  if (!entry.stale || !entry.read.done() || entry.last_batch > ended_batch_) return entry;
  entry.read.reset(false);
  entry.read.moves.push_back(
      {&region, at & ~kFarBit, {reinterpret_cast<std::byte*>(entry.words.data()), bytes}});
  entry.stale = false;
  entry.next_read = kNever;
  entry.read_number = ++reads_;
  ++counts_.header_reads;
  memory_.start(entry.read);
  return entry;
}

void HeaderCache::for_overlapping(uint64_t at, size_t bytes, auto visit) noexcept {
  for (auto next = entries_.lower_bound({at - kLogBytes, 0});
       next != entries_.end() && next->first.first < at + bytes; ++next) {
    if (next->first.first + next->first.second > at) visit(next->first.first, next->second);
  }
}

uint64_t HeaderCache::load(uint64_t at) noexcept {
  uint64_t word = 0;
  std::pair<bool, uint64_t> best{};
  for_overlapping(at, sizeof word, [&](uint64_t start, const Entry& entry) {
    const std::pair rank{!entry.stale, entry.read_number};
    if (!entry.read.done() || entry.read.failed() || rank <= best) return;
    best = rank;
    word = entry.words[(at - start) / sizeof word];
  });
  return word;
}

void HeaderCache::store(uint64_t at, uint64_t value, uint64_t batch) noexcept {
  for_overlapping(at, sizeof value, [&](uint64_t start, Entry& entry) {
    if (entry.read.done()) {
      entry.words[(at - start) / sizeof value] = value;
    } else {
      entry.stale = true;
    }
    entry.last_batch = batch;
    entry.pause = {};
  });
}

void HeaderCache::keep(uint64_t at, std::span<const uint64_t> words, uint64_t batch) {
  Entry& entry = entries_[{at, words.size_bytes()}];
  entry.last_batch = batch;
  entry.stale = !entry.read.done();
  if (entry.stale) return;
  std::ranges::copy(words, entry.words.begin());
  entry.read.reset(false);
  entry.read_number = next_read_number();
}

void HeaderCache::spoil(uint64_t at, size_t bytes, uint64_t batch) noexcept {
  for_overlapping(at, bytes, [&](uint64_t /*start*/, Entry& entry) {
    entry.stale = true;
    entry.last_batch = batch;
  });
}

bool HeaderCache::is_awaited(uint64_t at, size_t bytes) noexcept {
  bool awaited = false;
  for_overlapping(at, bytes, [&](uint64_t /*start*/, const Entry& entry) { awaited |= entry.awaited != 0; });
  return awaited;
}

void HeaderCache::sweep(uint64_t ended_batch) {
  ended_batch_ = ended_batch;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (entry.awaited != 0) --entry.awaited;
    const bool needed =
        std::exchange(entry.wanted, false) || !entry.read.done() || entry.last_batch > ended_batch;
    next = needed ? std::next(next) : entries_.erase(next);
  }
}

void HeaderCache::spoil_all() noexcept {
  for (auto& entry : entries_) entry.second.stale = true;
}

// A null `region` stands for any region.
bool HeaderCache::reads_from(const LentRegion* region) const noexcept {
  return std::ranges::any_of(entries_, [&](const auto& entry) {
    const Transfer& read = entry.second.read;
    return !read.done() && (region == nullptr || read.moves.front().region == region);
  });
}

}  // namespace rdmo::worker
