// Receives that wait for a message. A match or a cancel costs the same at any depth.
#pragma once

#include <vector>

#include "base/iov.hpp"
#include "device/extents.hpp"
#include "proto/receive/buckets.hpp"
#include "wire/fault.hpp"

namespace rdmo {

// A receive as the caller posts it, with its arguments checked.
struct ReceivePost {
  Buffers buffers;
  const void* descriptor = nullptr;
  void* context = nullptr;
  Peer* source = nullptr;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  bool tagged = false;
  bool reports = true;  // Success writes an entry.
  // The buffers again, if some lie on a device. The receive takes this.
  std::unique_ptr<device::Extents>* device = nullptr;

  [[nodiscard]] Pattern pattern() const noexcept { return {tag, ignore, source}; }
};

// What a match needs comes first, to touch few cache lines.
struct Receive : Immovable {
  enum class Kind : uint8_t {
    kPosted,
    kDiscard,    // FI_DISCARD
    kLent,       // Its buffer is a ReceiveOwner's.
    kDismissal,  // A discard that nobody hears of.
    kOnDevice,   // It owns `extents`, and its list only tells where a multi-receive buffer goes on.
  };

  // It leaves most members unwritten.
  explicit Receive(Sender* from = nullptr) noexcept : source(from) {}

  // Takes all but the source.
  RDMO_INLINE void assign(const ReceivePost& post) noexcept {
    tag = post.tag;
    ignore = post.ignore;
    context = post.context;
    bytes = post.buffers.bytes;
    count = static_cast<uint8_t>(post.buffers.count);
    tagged = post.tagged;
    reports = post.reports;
    plain = post.reports && post.buffers.count == 1;
    (void)post.buffers.kept_in(list);
    descriptor = post.descriptor;
    if (post.device == nullptr) return;
    kind = Kind::kOnDevice;
    extents = post.device->release();
    count = 0;
    plain = false;
  }
  // FI_MULTI_RECV. The buffer is used up when less than `least` is left.
  void make_multi(size_t least) noexcept {
    multi = true;
    plain = false;
    parts = 0;
    minimum = least;
  }
  // Gives `part` as much of this multi-receive buffer as a message needs. False if that uses the buffer up.
  [[nodiscard]] bool carve(Receive& part, size_t length) noexcept;

  // The source of an endpoint's own receive.
  [[nodiscard]] Peer* peer() const noexcept { return static_cast<Peer*>(source.get()); }

  [[nodiscard]] Pattern pattern() const noexcept { return {tag, ignore, source.get()}; }
  [[nodiscard]] Buffers buffers() const noexcept { return {list.data(), count, bytes}; }

  [[nodiscard]] bool posted() const noexcept { return order != 0 || hook.is_linked(); }

  ListHook hook;  // Until it is indexed.
  BucketLinks<Receive> links;
  uint64_t order = 0;  // 0 unless it is indexed.
  uint64_t tag;
  uint64_t ignore;
  SenderRef source;
  void* context;
  size_t bytes;
  const void* descriptor;
  uint64_t seen_at = 0;      // See PostedQueue::oldest.
  Receive* whole = nullptr;  // The multi-receive buffer that this is a part of.
  Fault withdrawn;           // Kept until its parts have ended, or its completion queue has room.
  uint8_t count;
  bool plain;  // Of one that is posted: it has one buffer for one message, and reports.
  bool tagged;
  bool reports;  // FI_COMPLETION
  bool multi = false;
  Kind kind = Kind::kPosted;
  std::array<iovec, kMaxBuffers> list;
  // A multi-receive buffer's.
  size_t parts;
  size_t minimum;
  BucketLinks<Receive> context_links;
  // A lent one's.
  void* loan;
  bool shows_buffer;
  device::Extents* extents;
};

using ReceiveList = List<Receive, &Receive::hook>;

// Receives are indexed only when a search passes them over, so the indexed ones are older than the others.
class PostedQueue : Immovable {
 public:
  void push(Receive& receive) noexcept { fresh_.push_back(receive); }

  // The oldest, unless some are indexed.
  [[nodiscard]] RDMO_INLINE Receive* first() noexcept {
    return indexed_ == 0 && !fresh_.empty() ? &fresh_.front() : nullptr;
  }

  // The receives that are not indexed, if those are all.
  [[nodiscard]] RDMO_INLINE ReceiveList* in_order() noexcept { return indexed_ == 0 ? &fresh_ : nullptr; }
  // The oldest that accepts the message. It stays in the queue.
  RDMO_INLINE Receive* find(uint64_t tag, const Sender* source) {
    if (Receive* oldest = first(); oldest != nullptr && oldest->pattern().matches(tag, source)) return oldest;
    return search(tag, source);
  }

  RDMO_INLINE void remove(Receive& receive) noexcept {
    receive.order != 0 ? unindex(receive) : receive.hook.unlink();
  }

  // Null if the queue is empty. Gives `time` to the receives that no earlier call has seen.
  const Receive* oldest(uint64_t time) noexcept;
  // Then `oldest` visits every receive.
  [[nodiscard]] bool has_indexed() const noexcept { return indexed_ != 0; }

  // For the queue's last moment: it is not usable afterwards.
  void dispose(auto destroy) noexcept {
    for (const Index& each : indexes_) {
      each.buckets.for_each(links_of, [&](Receive& receive) { fresh_.push_back(receive); });
    }
    while (!fresh_.empty()) destroy(fresh_.front());
  }

  // Removes those that name this source, and gives them oldest first. It needs no memory.
  ReceiveList take_directed(const Sender& source) noexcept;

  // The oldest with this context. It stays in the queue.
  Receive* find_context(const void* context);

  [[nodiscard]] bool may_trim() const noexcept;
  void trim() noexcept;

 private:
  struct Index {
    Shape shape;
    Buckets<Receive> buckets;
  };

  static BucketLinks<Receive>& links_of(Receive& receive) noexcept { return receive.links; }

  static BucketLinks<Receive>& context_links_of(Receive& receive) noexcept { return receive.context_links; }
  static BucketKey context_key(const void* context) noexcept { return {address_of(context), nullptr}; }

  Receive* search(uint64_t tag, const Sender* source);
  Receive* search_fresh(auto accepts);
  void index_contexts();
  void index(Receive& receive);
  void unindex(Receive& receive) noexcept;

  ReceiveList fresh_;
  // These are in no list: unlinking one from a long list would miss the cache twice more.
  size_t indexed_ = 0;
  std::vector<Index> indexes_;
  uint64_t orders_ = 0;
  // Empty, or else all of the indexed receives. It is built when a cancel first needs it.
  Buckets<Receive> by_context_;
};

}  // namespace rdmo
