#include "worker/header_cache.hpp"

namespace rdmo::worker {

HeaderCache::Entry& HeaderCache::get(const LentRegion& region, uint64_t at, size_t bytes) {
  Entry& entry = entries_[at];
  if (entry.bytes != bytes || (entry.next_read != kNever && now() >= entry.next_read)) entry.stale = true;
  // Until its last batch has ended, our tail is ahead of the target's.
  if (!entry.stale || !entry.read.done() || entry.last_batch > ended_batch_) return entry;
  entry.read = {
      .moves = {{&region, at & ~kFarBit, {reinterpret_cast<std::byte*>(entry.words.data()), bytes}}}};
  entry.bytes = bytes;
  entry.stale = false;
  entry.next_read = kNever;
  entry.read_number = ++reads_;
  ++counts_.header_reads;
  memory_.start(entry.read);
  return entry;
}

uint64_t* HeaderCache::find(uint64_t at, Entry*& entry) noexcept {
  const auto found = entries_.lower_bound(at);
  if (found == entries_.end() || at - found->first >= found->second.bytes) return nullptr;
  entry = &found->second;
  return &entry->words[(at - found->first) / sizeof(uint64_t)];
}

uint64_t HeaderCache::load(uint64_t at) noexcept {
  Entry* entry = nullptr;
  const uint64_t* word = find(at, entry);
  return word != nullptr ? *word : 0;
}

void HeaderCache::store(uint64_t at, uint64_t value, uint64_t batch) noexcept {
  Entry* entry = nullptr;
  if (uint64_t* word = find(at, entry)) {
    *word = value;
    entry->last_batch = batch;
    entry->pause = {};
  }
}

void HeaderCache::sweep(uint64_t ended_batch) {
  ended_batch_ = ended_batch;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    const bool needed =
        std::exchange(entry.wanted, false) || !entry.read.done() || entry.last_batch > ended_batch;
    next = needed ? std::next(next) : entries_.erase(next);
  }
}

void HeaderCache::spoil_all() noexcept {
  for (auto& entry : entries_) entry.second.stale = true;
}

// Null: from any.
bool HeaderCache::reads_from(const LentRegion* region) const noexcept {
  return std::ranges::any_of(entries_, [&](const auto& entry) {
    const Transfer& read = entry.second.read;
    return !read.done() && (region == nullptr || read.moves.front().region == region);
  });
}

}  // namespace rdmo::worker
