// The matcher's index: first-in first-out queues of entries, by tag and source.
#pragma once

#include "base/flat_map.hpp"
#include "proto/core/peer.hpp"

namespace rdmo {

// What a receive accepts.
struct Pattern {
  uint64_t tag = 0;
  uint64_t ignore = 0;
  const Sender* source = nullptr;  // Null: anyone.

  [[nodiscard]] bool matches(uint64_t its_tag, const Sender* its_source) const noexcept {
    return ((tag ^ its_tag) & ~ignore) == 0 && (source == nullptr || source == its_source);
  }
};

struct BucketKey {
  uint64_t tag;
  const Sender* source;

  bool operator==(const BucketKey&) const = default;
};

// Patterns of one shape look at the same bits, so one hash table finds their matches.
struct Shape {
  uint64_t ignore = 0;
  bool directed = false;

  static Shape of(const Pattern& pattern) noexcept { return {pattern.ignore, pattern.source != nullptr}; }
  [[nodiscard]] BucketKey key(uint64_t tag, const Sender* source) const noexcept {
    return {tag & ~ignore, directed ? source : nullptr};
  }
  bool operator==(const Shape&) const = default;
};

// An entry's place in a circular queue.
template <class T>
struct BucketLinks {
  T* previous;
  T* next;
};

// `links(entry)` gives an entry's BucketLinks for this index.
template <class T>
class Buckets {
 public:
  [[nodiscard]] T* first(const BucketKey& key) const noexcept { return heads_.find(key); }
  [[nodiscard]] bool empty() const noexcept { return heads_.empty(); }
  void clear() noexcept { heads_.clear(); }
  [[nodiscard]] bool may_trim() const noexcept { return heads_.may_trim(); }
  void trim() noexcept { heads_.trim(); }

  void for_each(auto links, auto visit) const {
    heads_.for_each([&](T& head) {
      T* entry = &head;
      do visit(*entry);
      while ((entry = links(*entry).next) != &head);
    });
  }

  void push(const BucketKey& key, T& entry, auto links) {
    T* head = heads_.find(key);
    if (head == nullptr) {
      heads_.set(key, &entry);
      links(entry) = {&entry, &entry};
      return;
    }
    links(entry) = {links(*head).previous, head};
    links(*links(entry).previous).next = &entry;
    links(*head).previous = &entry;
  }

  void remove(const BucketKey& key, T& entry, auto links) noexcept {
    const auto [previous, next] = links(entry);
    if (next == &entry) return heads_.erase(key);
    links(*previous).next = next;
    links(*next).previous = previous;
    if (heads_.find(key) == &entry) heads_.set(key, next);
  }

 private:
  struct Hash {
    size_t operator()(const BucketKey& key) const noexcept {
      return mix(key.tag ^ address_of(key.source) * 0x9e3779b97f4a7c15ULL);
    }
  };

  FlatMap<BucketKey, T, Hash> heads_;
};

// A search looks at this many entries before it starts to index them, so short or orderly queues hash
// nothing.
inline constexpr size_t kEntriesScanned = 8;

}  // namespace rdmo
