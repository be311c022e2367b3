// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/small_requests.hpp"

#include "proto/transmit/tx_peer.hpp"

namespace rdmo {

SmallRequests::SmallRequests(Context& context, TxPeer& peer)
    : peer_word_(uint64_t{peer.identity().status().number()} << 32 |
                 static_cast<uint64_t>(status::Wait::kAnswer) << 8),
      context_(context),
      peer_(peer),
      peer_ref_(&peer.identity()),
      page_(context.status()) {
  next_ = places().data();
  page_.records()[kPlaces - 1].own = 1;
}

bool SmallRequests::owes_caller() const noexcept {
  return std::ranges::any_of(places(), [](const Place& place) {
    return is_awaited(place) && (completion_of(place).entry == CompletionSpec::Entry::kAlways ||
                                 awaits_result(place) || may_be_pulled(place));
  });
}

bool SmallRequests::find_room() noexcept {
  if (in_flight_ + overdue_ == kMaxSmallRequests) return false;
  while (!has_room()) next_ = next_ < &places().back() ? next_ + 1 : places().data();
  return true;
}

CompletionSpec SmallRequests::completion_of(const Place& place) noexcept {
  const bool fetches = (place.own & kFetch) != 0;
  return {pointer_at(place.tag),
          ((place.own & kAsAtomic) != 0 ? FI_ATOMIC : FI_RMA) | (fetches ? FI_READ : FI_WRITE),
          fetches ? CounterKind::kRead : CounterKind::kWrite,
          static_cast<CompletionSpec::Entry>(place.own >> (kEntryShift - kFormShift))};
}

SmallRequests::Place* SmallRequests::awaited(OpId id) const noexcept {
  const size_t index = size_t{id} - kFirstId - 1;
  return index < kMaxSmallRequests && is_awaited(places()[index]) ? &places()[index] : nullptr;
}

bool SmallRequests::on_pull(const PullFrame& frame, Outbox& outbox) {
  const Place* place = awaited(frame.id);
  if (place == nullptr || !may_be_pulled(*place) || frame.offset >= frame.end || frame.end > place->bytes)
    return false;
  if (!pulled_) pulled_ = std::make_unique<std::array<Pulled, kPlaces>>();
  Pulled& stream = (*pulled_)[frame.id - kFirstId];
  stream.data = {const_cast<std::byte*>(data_[frame.id - kFirstId]), place->bytes};
  stream.outbox = &outbox;
  outbox.start(stream, frame.id, kAskedFor, {&stream.data, 1, place->bytes}, frame.offset, frame.end);
  return true;
}

// On return the requests' data is not read again.
void SmallRequests::stop_streams(std::span<const Place> run) noexcept {
  for (Pulled& stream :
       std::span(*pulled_).subspan(static_cast<size_t>(run.data() - page_.records()), run.size())) {
    if (stream.is_streaming()) stream.outbox->cancel(stream);
  }
}

bool SmallRequests::on_done(IdRun ids) noexcept {
  const size_t index = size_t{ids.first} - kFirstId - 1;
  if (index >= kMaxSmallRequests || ids.count > kMaxSmallRequests - index) return false;
  if (pulled_) [[unlikely]]
    stop_streams(places().subspan(index, ids.count));
  for (std::span<Place> run = places().subspan(index, ids.count); !run.empty();) {
    if (!is_awaited(run.front()) || awaits_result(run.front())) return false;
    size_t ended = succeed_alike(run);
    if (ended == 0) end(run[ended++], {});
    run = run.subspan(ended);
  }
  return true;
}

// Completes the first requests of the run that are of one kind, as far as the queue has room. Returns how
// many.
RDMO_INLINE size_t SmallRequests::succeed_alike(std::span<Place> run) noexcept {
  const uint64_t word = word_of(run.front());
  const CompletionSpec completion = completion_of(run.front());
  Place* place = run.data();
  size_t ended = 0;
  if (completion.entry == CompletionSpec::Entry::kAlways) {
    Place* const last = &run.back();
    ended = context_.reporter.transmit->push_while(
        FI_ADDR_NOTAVAIL, [&](fi_cq_tagged_entry & entry) __attribute__((always_inline)) {
          if (word_of(*place) != word) return CompletionRing::Fill::kNone;
          entry = {pointer_at(place->tag), completion.flags, 0, nullptr, 0, 0};
          vacate(*place);
          return place++ != last ? CompletionRing::Fill::kOne : CompletionRing::Fill::kLast;
        });
  } else {
    for (; ended != run.size() && word_of(*place) == word; ++ended) vacate(*place++);
  }
  in_flight_ -= ended;
  if (ended != 0) context_.reporter.count_successes(completion.counter_kind, ended);
  return ended;
}

bool SmallRequests::on_results(IdRun ids, Bytes results) noexcept {
  const size_t first = size_t{ids.first} - kFirstId;
  if (first - 1 >= kMaxSmallRequests || ids.count > kMaxSmallRequests - (first - 1)) return false;
  const size_t each = results.size() / ids.count;
  const MutableBytes* buffer = &results_[first];
  const std::byte* next = results.data();
  for (Place& place : places().subspan(first - 1, ids.count)) {
    if (!is_awaited(place) || !awaits_result(place) || buffer->size() != each) return false;
    store(&place, word_of(place) & ~(kAwaitsResult << kFormShift));
    awaited_result_bytes_ -= each;
    copy_mostly_small(buffer++->data(), {std::exchange(next, next + each), each});
  }
  return true;
}

bool SmallRequests::on_fail(const FailFrame& frame, uint64_t serial) noexcept {
  Place* place = awaited(frame.id);
  if (place != nullptr) fail(*place, frame, serial);
  return place != nullptr;
}

void SmallRequests::on_lost(Fault fault, uint64_t serial) noexcept {
  // The oldest come first.
  const auto next = static_cast<size_t>(next_ - page_.records());
  for (size_t i = 0; i < kPlaces; ++i) {
    if (Place* place = awaited(static_cast<OpId>(kFirstId + (next + i) % kPlaces)))
      fail(*place, {.reason = fault.reason, .piece = fault.piece}, serial);
  }
}

void SmallRequests::fail(Place& place, const FailFrame& failure, uint64_t serial) noexcept {
  const Fault fault{failure.reason, failure.piece};
  if (pulled_) stop_streams({&place, 1});
  if (awaits_result(place))
    awaited_result_bytes_ -= results_[static_cast<size_t>(&place - page_.records())].size();
  peer_.queue().on_failed({.stops_logs = place.state.kind == status::OpKind::kAppend,
                           .fails_flush = completion_of(place).entry != CompletionSpec::Entry::kAlways},
                          fault, failure.stopped, serial);
  end(place, fault, failure.value);
}

void SmallRequests::end(Place& place, Fault fault, uint64_t error_data) noexcept {
  --in_flight_;
  if (report(place, fault, error_data)) return;
  place.state.wait = status::Wait::kNothing;
  place.bytes = static_cast<uint64_t>(fault.code());
  place.began = error_data;
  ++overdue_;
}

// False if the completion queue has no room.
bool SmallRequests::report(Place& place, Fault fault, uint64_t error_data) noexcept {
  try {
    if (!fault) {
      context_.reporter.succeed(completion_of(place));
    } else if (!context_.is_closing()) {
      context_.reporter.fail(completion_of(place), fault, error_data,
                             context_.name_of(peer_.identity(), peer_.shown_worker()));
    }
  } catch (const std::bad_alloc&) {
    return false;
  }
  vacate(place);
  return true;
}

unsigned SmallRequests::report_overdue() noexcept {
  const size_t before = overdue_;
  for (Place& place : places()) {
    if (word_of(place) == 0 || is_awaited(place)) continue;
    if (!report(place, Fault::from_code(static_cast<int>(place.bytes)), place.began)) break;
    --overdue_;
  }
  return static_cast<unsigned>(before - overdue_);
}

}  // namespace rdmo
