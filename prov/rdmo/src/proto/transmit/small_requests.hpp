// SPDX-License-Identifier: BSD-2-Clause
// The short path's requests on one connection, from their frame to their completion. None waits or is pulled,
// so it needs no Op: all that it keeps fits its record in the status file. Places are taken in turn, so that
// ids follow each other and one answer ends many.
#pragma once

#include "proto/core/context.hpp"
#include "proto/core/post.hpp"

namespace rdmo {

class TxPeer;

class SmallRequests : Immovable {
 public:
  using Place = status::OpRecord;

  // `peer` is the requests' target, which on a worker's connection is not the connection's peer.
  SmallRequests(Context& context, TxPeer& peer);

  static bool owns(OpId id) noexcept { return id >= kFirstId; }
  [[nodiscard]] TxPeer& peer() const noexcept { return peer_; }
  [[nodiscard]] size_t in_flight() const noexcept { return in_flight_; }
  [[nodiscard]] size_t awaited_result_bytes() const noexcept { return awaited_result_bytes_; }
  // As TxConnection::owes_caller.
  [[nodiscard]] bool owes_caller() const noexcept;

  // ---- The start

  // Is the next place free?
  [[nodiscard]] RDMO_INLINE bool has_room() const noexcept { return word_of(*next_) == 0; }
  // Moves on to a free place. False if there is none.
  [[nodiscard]] bool find_room() noexcept;

  // Needs room. `context` is ours, passed in because the caller has its address without a load.
  RDMO_INLINE OpId launch(Context& context, const SmallPost& post) noexcept {
    Place* const place = next_;
    const uint64_t offset = address_of(place) % status::kPageBytes;
    next_ = place + 1;
    ++in_flight_;
    uint64_t form = post.header.flags;
    if (!post.result.empty()) {
      form |= kAwaitsResult;
      results_[offset / sizeof(Place)] = post.result;
      awaited_result_bytes_ += post.result.size();
    }
    if (post.data.size() > kNeverPulledBytes) data_[offset / sizeof(Place)] = post.data.data();
    place->began = OpStatusPage::stamp(context.status());
    place->bytes = post.header.verb != Verb::kRead ? post.data.size() : post.result.size();
    place->tag = address_of(post.completion.context);
    std::atomic_thread_fence(std::memory_order_release);  // As status::publish.
    store(place, peer_word_ | static_cast<uint64_t>(OpStatus::kind_of(post.header, false)) |
                     form << kFormShift | static_cast<uint64_t>(post.completion.entry) << kEntryShift);
    return static_cast<OpId>(kFirstId | offset / sizeof(Place));
  }

  // A target that had no room to keep a request's data asks for it again. False if it was not offered.
  // Throws.
  [[nodiscard]] bool on_pull(const PullFrame& frame, Outbox& outbox);

  // ---- The end. The first three are false if the answer is to no such request.

  [[nodiscard]] bool on_done(IdRun ids) noexcept;
  // The results are of one size, and there is at least one. The requests go on until their Done.
  [[nodiscard]] bool on_results(IdRun ids, Bytes results) noexcept;
  [[nodiscard]] bool on_fail(const FailFrame& frame, uint64_t serial) noexcept;
  void on_lost(Fault fault, uint64_t serial) noexcept;

  // If the completion queue is full and cannot grow, a request keeps its place until report_overdue.
  [[nodiscard]] bool has_overdue() const noexcept { return overdue_ != 0; }
  unsigned report_overdue() noexcept;

  // Operations keeps these.
  ListHook overdue_hook;
  std::unique_ptr<SmallRequests> self;  // Once the connection has ended.

 private:
  struct Pulled final : Stream {
    void on_streamed(bool /*left*/) override {}

    iovec data{};
    Outbox* outbox = nullptr;
  };

  static constexpr OpId kFirstId = OpId{1} << 30;
  static constexpr size_t kPlaces = status::kPageBytes / sizeof(Place);
  // The first record is the page's header, and the last stops next_.
  static_assert(kPlaces == kMaxSmallRequests + 2);
  // A place's first word has its State, then the request's flags with kAwaitsResult, then its Entry, and the
  // peer.
  static constexpr int kFormShift = 16;
  static constexpr int kEntryShift = 24;
  static constexpr uint64_t kAwaitsResult = 128;
  static_assert(offsetof(Place, own) == 2 && offsetof(Place, peer) == 4);

  static uint64_t word_of(const Place& place) noexcept { return load<uint64_t>(&place); }
  static void vacate(Place& place) noexcept { store(&place, uint64_t{0}); }
  static bool is_awaited(const Place& place) noexcept { return place.state.wait == status::Wait::kAnswer; }
  static bool awaits_result(const Place& place) noexcept { return (place.own & kAwaitsResult) != 0; }
  static CompletionSpec completion_of(const Place& place) noexcept;

  [[nodiscard]] std::span<Place> places() const noexcept { return {page_.records() + 1, kMaxSmallRequests}; }
  [[nodiscard]] Place* awaited(OpId id) const noexcept;
  static bool may_be_pulled(const Place& place) noexcept {
    return place.state.kind != status::OpKind::kRead && place.bytes > kNeverPulledBytes;
  }
  void stop_streams(std::span<const Place> run) noexcept;
  size_t succeed_alike(std::span<Place> run) noexcept;
  void fail(Place& place, const FailFrame& failure, uint64_t serial) noexcept;
  void end(Place& place, Fault fault, uint64_t error_data = 0) noexcept;
  [[nodiscard]] bool report(Place& place, Fault fault, uint64_t error_data) noexcept;

  Place* next_ = nullptr;
  size_t in_flight_ = 0;
  const uint64_t peer_word_;
  size_t awaited_result_bytes_ = 0;
  size_t overdue_ = 0;
  Context& context_;
  TxPeer& peer_;
  const PeerRef peer_ref_;
  OpStatusPage page_;
  std::array<MutableBytes, kPlaces> results_;
  std::array<const std::byte*, kPlaces> data_;  // Of those that can be pulled.
  std::unique_ptr<std::array<Pulled, kPlaces>> pulled_;
};

}  // namespace rdmo
