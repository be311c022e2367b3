// Messages that wait for a receive. A match costs the same at any depth.
#pragma once

#include "base/block.hpp"
#include "proto/receive/buckets.hpp"
#include "proto/receive/envelope.hpp"
#include "wire/limits.hpp"

namespace rdmo {

class RxConnection;
struct Receive;

struct Unexpected : Immovable {
  // MPI has four: with or without a tag, and with or without a source.
  static constexpr size_t kShapes = 4;

  Unexpected() noexcept {}  // NOLINT(modernize-use-equals-default): leaves the links unwritten.

  ListHook hook;
  uint64_t order = 0;
  PeerRef sender;
  Envelope envelope;
  ListHook connection_hook;
  RxConnection* connection = nullptr;  // Null once that is lost.
  Receive* taker = nullptr;            // It was matched while it was arriving.
  uint32_t cost = 0;
  Fault broken;             // The rest of it will never come.
  bool arriving = false;    // By SAR.
  uint32_t arrived_ms = 0;  // The low bits of the coarse clock.
  Payload payload;          // Its data, or a rendezvous message's Sources.
  std::array<BucketLinks<Unexpected>, kShapes> links;
};
// An index has up to four slots for each entry.
static_assert(sizeof(Unexpected) + Unexpected::kShapes * 4 * (sizeof(BucketKey) + sizeof(void*)) <=
              kMessageOverheadBytes);

// Each shape that is searched for gets an index of the entries that its searches have passed over.
class UnexpectedQueue : Immovable {
 public:
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  Unexpected& front() noexcept { return entries_.front(); }

  void push(Unexpected& message) noexcept {
    message.order = ++orders_;
    entries_.push_back(message);
  }

  // The oldest that matches. It stays in the queue.
  Unexpected* find(const Pattern& pattern);
  void remove(Unexpected& message) noexcept;
  // `visit` may remove the message that it is given.
  void for_each(auto visit) {
    for (auto next = entries_.begin(); next != entries_.end();) visit(*next++);
  }

  [[nodiscard]] bool may_trim() const noexcept {
    return std::ranges::any_of(indexes_, [](const Index& each) { return each.buckets.may_trim(); });
  }
  void trim() noexcept {
    for (Index& each : indexes_) each.buckets.trim();
  }

 private:
  struct Index {
    Shape shape;
    Unexpected* last = nullptr;  // It and all before it are indexed. Null: none.
    uint64_t last_order = 0;
    uint64_t searched = 0;
    Buckets<Unexpected> buckets;
  };

  Index& index_for(const Shape& shape) noexcept;
  auto links_in(const Index& index) const noexcept {
    return [slot = static_cast<size_t>(&index - indexes_.data())](Unexpected& entry) -> auto& {
      return entry.links[slot];
    };
  }

  List<Unexpected, &Unexpected::hook> entries_;
  uint64_t orders_ = 0;
  uint64_t searches_ = 0;
  std::array<Index, Unexpected::kShapes> indexes_;
};

}  // namespace rdmo
