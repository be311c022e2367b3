// Receives that wait for a message. A match costs the same at any depth.
#pragma once

#include <vector>

#include "base/iov.hpp"
#include "proto/buckets.hpp"
#include "wire/fault.hpp"

namespace rdmo {

// What a match needs comes first, to touch few cache lines.
struct Receive : Immovable {
  Receive() noexcept {}  // NOLINT(modernize-use-equals-default): leaves the arrays unwritten.

  [[nodiscard]] Pattern pattern() const noexcept { return {tag, ignore, source.identity()}; }
  [[nodiscard]] Buffers buffers() const noexcept { return {list.data(), count, bytes}; }

  ListHook hook;
  BucketLinks<Receive> links;
  uint64_t order = 0;  // 0 unless it is indexed.
  uint64_t tag;
  uint64_t ignore;
  PeerRef source;
  void* context;
  size_t bytes;
  uint8_t count;
  bool tagged;
  bool reports;  // FI_COMPLETION
  bool multi = false;
  bool discards = false;
  Receive* whole = nullptr;  // The multi-receive buffer that this is a part of.
  std::array<iovec, kMaxBuffers> list;
  const void* descriptor;
  // A multi-receive buffer's.
  size_t parts;
  size_t minimum;
  Fault withdrawn;  // It is reported once its parts have ended.
};

// Receives are indexed only when a search passes them over, so the indexed ones are older than the others.
class PostedQueue : Immovable {
 public:
  void push(Receive& receive) noexcept { fresh_.push_back(receive); }

  // The oldest that accepts the message. It stays in the queue.
  RDMO_INLINE Receive* find(uint64_t tag, const PeerCount* source) {
    if (indexed_.empty() && !fresh_.empty() && fresh_.front().pattern().matches(tag, source))
      return &fresh_.front();
    return search(tag, source);
  }

  RDMO_INLINE void remove(Receive& receive) noexcept {
    receive.hook.unlink();
    if (receive.order != 0) unindex(receive);
  }

  // Oldest first, until `visit` returns false. It may remove the receive that it is given.
  void for_each(auto visit) {
    for (auto* list : {&indexed_, &fresh_}) {
      for (auto next = list->begin(); next != list->end();) {
        if (!visit(*next++)) return;
      }
    }
  }

 private:
  struct Index {
    Shape shape;
    Buckets<Receive> buckets;
  };

  Receive* search(uint64_t tag, const PeerCount* source);
  void index(Receive& receive);
  void unindex(Receive& receive) noexcept;

  List<Receive, &Receive::hook> fresh_;
  List<Receive, &Receive::hook> indexed_;
  std::vector<Index> indexes_;
  uint64_t orders_ = 0;
};

}  // namespace rdmo
