// SPDX-License-Identifier: BSD-2-Clause
#include "coll/group.hpp"

namespace rdmo::coll {
namespace {

// Other groups and the program's own traffic get their turn after this much.
constexpr size_t kAdvanceBytes = kMiB;
constexpr size_t kMostPhases = 2;
// A neighbour that is stopped, or computes, holds up our error for this long.
constexpr Instant kLongestSpread = std::chrono::seconds(1);

}  // namespace

Group::Group(Engine& engine, CollectiveCalls& calls, const GroupId& id, Roster roster, JoinListener& listener)
    : engine_(engine),
      calls_(calls),
      id_(id),
      roster_(std::move(roster)),
      rank_(roster_.own_rank().value()),
      listener_(&listener),
      early_(2 * kMostPhases * Schedule::steps_in_phase(roster_.size())) {
  const uint32_t members = roster_.size();
  for (uint32_t distance = 1; distance < members; distance *= 2) {
    for (const uint32_t rank : {(rank_ + distance) % members, (rank_ + members - distance) % members}) {
      Peer& peer = *engine_.context().peers().at(roster_.members()[rank]);
      if (neighbour_at(peer) == nullptr) neighbours_.emplace_back(peer, rank);
    }
  }
}

Neighbour* Group::neighbour_at(const Peer& peer) noexcept {
  const auto found =
      std::ranges::find_if(neighbours_, [&](const Neighbour& each) { return &each.peer() == &peer; });
  return found != neighbours_.end() ? &*found : nullptr;
}

Neighbour& Group::neighbour_of(uint32_t rank) noexcept {
  return *std::ranges::find(neighbours_, rank, &Neighbour::rank);
}

std::span<Group::Early> Group::early_for(uint64_t sequence) noexcept {
  const size_t steps = early_.size() / 2;
  return std::span(early_).subspan(sequence % 2 * steps, steps);
}

void Group::add(const CollectivePost& post) {
  queue_.push_back(calls_.begin(post, post.signature.root == rank_));
}

// ---- What the neighbours send

void Group::on_greeting(Peer& peer, uint64_t order_digest) {
  Neighbour* neighbour = neighbour_at(peer);
  const bool agrees = neighbour != nullptr && order_digest == roster_.order_digest();
  if (!agrees && !is_joined()) break_from(0, Reason::kDisagreement);
  if (agrees && abort_.sequence == kUnbroken) return neighbour->on_greeting();
  Abort answer = agrees ? abort_ : Abort{.reason = Reason::kDisagreement};
  answer.sequence = 0;
  if (Connection* route = Engine::open_route(peer)) route->outbox().send(AbortFrame(id_, answer));
}

bool Group::on_frame(const Peer& peer, const CollectiveHeader& header, Bytes rest) {
  Neighbour* sender = neighbour_at(peer);
  if (header.kind == CollectiveKind::kAbort) return on_abort(sender, rest);
  if (is_broken()) return true;
  if (sender == nullptr) return false;
  if (header.kind == CollectiveKind::kFirst) return on_first(*sender, header.step, rest);
  if (!is_in_step() || header.step != run_->number()) return false;
  if (header.kind == CollectiveKind::kMore)
    return sender->rank() == run_->step().from && run_->receiving() == Run::Stage::kMore &&
           run_->receive(rest);
  if (header.kind != CollectiveKind::kReady || !rest.empty() || sender->rank() != run_->step().to ||
      run_->sending() != Run::Stage::kReady)
    return false;
  run_->on_ready_received();
  return true;
}

bool Group::on_first(const Neighbour& sender, unsigned step, Bytes rest) {
  StepHeader header{};
  if (!take(rest, header) || header.sequence - sequence_ > 1 || step >= early_.size() / 2 ||
      rest.size() > kFirstPartBytes)
    return false;
  const bool is_current = run_ && header.sequence == sequence_;
  Early& early = early_for(header.sequence)[step];
  // Two members can only take one step of ours for theirs if they run different algorithms.
  if (early.sender != nullptr || (is_current && header.signature != run_->signature())) {
    break_from(header.sequence, Reason::kDisagreement, sender.rank());
    return true;
  }
  if (is_current && is_in_step() && step == run_->number())
    return sender.rank() == run_->step().from && run_->receiving() == Run::Stage::kFirst &&
           run_->receive(rest);
  early.data.assign(rest);
  early.sender = &sender;
  early.signature = header.signature;
  return true;
}

// A member that has the ranks in another order takes us for its neighbour, though it is none of ours.
bool Group::on_abort(Neighbour* sender, Bytes rest) noexcept {
  Abort abort;
  if (!parse_whole(rest, abort) || abort.reason == Reason::kNone || abort.reason >= Reason::kCount)
    return false;
  if (sender == nullptr) {
    if (!is_joined()) break_from(0, Reason::kDisagreement);
    return true;
  }
  sender->on_abort_settled();
  break_from(abort.sequence, abort.reason, abort.rank == Abort::kSender ? sender->rank() : abort.rank);
  return true;
}

void Group::on_drained(const Peer& peer) noexcept {
  if (Neighbour* neighbour = neighbour_at(peer)) neighbour->on_nothing_held();
}

// A member that has ended the last collective may leave at once, while we are still in it.
bool Group::on_lost(const Peer& peer, Fault fault) noexcept {
  Neighbour* neighbour = neighbour_at(peer);
  if (neighbour == nullptr) return false;
  neighbour->on_nothing_held();
  if (fault.reason == Reason::kConnectionLost && !is_broken() && neighbour->may_dial_again()) return true;
  if (Engine::open_route(neighbour->peer()) == nullptr) neighbour->on_abort_settled();
  break_from(sequence_ + (still_needs(*neighbour) ? 0 : 1), fault.reason, neighbour->rank());
  return true;
}

// Can the collective `sequence_` not end without more frames to or from that neighbour?
bool Group::still_needs(const Neighbour& neighbour) noexcept {
  if (!run_) return true;
  for (unsigned number = run_->number(); number != run_->schedule().steps(); ++number) {
    const Step step = run_->schedule().step(number);
    const bool is_current = number == run_->number();
    const bool has_sent = is_current && run_->sending() == Run::Stage::kDone;
    const bool has_received =
        (is_current && run_->receiving() == Run::Stage::kDone) ||
        (early_for(sequence_)[number].sender != nullptr && step.received.bytes <= kFirstPartBytes);
    if ((step.to == neighbour.rank() && !has_sent) || (step.from == neighbour.rank() && !has_received))
      return true;
  }
  return false;
}

// ---- Running

unsigned Group::advance() noexcept {
  work_ = 0;
  sent_bytes_ = 0;
  was_refused_ = false;
  try {
    while (!is_broken() && (run_ || begin_run()) && exchange() && end_run()) ++work_;
  } catch (const std::bad_alloc&) {
    break_from(sequence_, Reason::kNoMemory, rank_);
  }
  if (is_broken() && spread_abort()) fail_all({abort_.reason}, abort_.rank);
  return work_;
}

// Connects to all neighbours, which is how we hear of their deaths later. True once each has called the join.
bool Group::greet() {
  bool all_there = true;
  for (Neighbour& neighbour : neighbours_) {
    if (!neighbour.has_been_greeted() && Engine::is_disconnecting(neighbour.peer())) {
      was_refused_ = true;
    } else if (!neighbour.has_been_greeted()) {
      if (const Fault fault = engine_.reach(neighbour.peer())) {
        break_from(0, fault.reason, neighbour.rank());
        return false;
      }
      (void)try_send(neighbour, CollectiveKind::kGreeting, sizeof(uint64_t),
                     [&](MutableBytes room) { store(room.data(), roster_.order_digest()); });
    }
    all_there = all_there && neighbour.has_been_greeted() && neighbour.has_greeted();
  }
  return all_there;
}

// False if there is nothing to run yet.
bool Group::begin_run() {
  if (is_joined() ? queue_.empty() : !greet()) return false;
  const CollectivePost barrier{.signature = {.collective = FI_BARRIER}};
  const CollectivePost& post = is_joined() ? queue_.front() : barrier;
  for (const Early& early : early_for(sequence_)) {
    if (early.sender == nullptr || early.signature == post.signature) continue;
    break_from(sequence_, Reason::kDisagreement, early.sender->rank());
    return false;
  }
  run_.emplace(post.signature, roster_.size(), rank_, post.input.data(), post.result.data());
  return true;
}

// True once all steps are done.
bool Group::exchange() {
  while (!run_->is_over()) {
    send_step();
    receive_step();
    if (is_broken() || !run_->next_step()) return false;
  }
  return true;
}

bool Group::try_send(Neighbour& to, CollectiveKind kind, size_t bytes, auto fill) {
  const CollectiveHeader header{
      .kind = kind, .step = static_cast<uint8_t>(run_ ? run_->number() : 0), .group = id_};
  if (sent_bytes_ >= kAdvanceBytes || !to.try_send(header, bytes, fill)) {
    was_refused_ = true;
    return false;
  }
  ++work_;
  sent_bytes_ += bytes;
  return true;
}

void Group::send_step() {
  Neighbour& to = neighbour_of(run_->step().to);
  if (run_->sending() == Run::Stage::kFirst) {
    const size_t bytes = sizeof(StepHeader) + std::min(run_->unsent(), kFirstPartBytes);
    (void)try_send(to, CollectiveKind::kFirst, bytes, [&](MutableBytes room) {
      store(room.data(), StepHeader{sequence_, run_->signature()});
      run_->send(room.subspan(sizeof(StepHeader)));
    });
  }
  while (run_->sending() == Run::Stage::kMore) {
    const size_t bytes = std::min(run_->unsent(), to.segment_bytes());
    if (!try_send(to, CollectiveKind::kMore, bytes, [&](MutableBytes room) { run_->send(room); })) return;
  }
}

void Group::receive_step() {
  Neighbour& from = neighbour_of(run_->step().from);
  if (Early& early = early_for(sequence_)[run_->number()]; early.sender != nullptr) {
    const Neighbour* sender = std::exchange(early.sender, nullptr);
    if (sender != &from || !run_->receive(early.data.span()))
      return break_from(sequence_, Reason::kProtocol, sender->rank());
    early.data.clear();
  }
  if (run_->receiving() == Run::Stage::kReady &&
      try_send(from, CollectiveKind::kReady, 0, [](MutableBytes) {}))
    run_->on_ready_sent();
}

// The program may stop polling once it has its completion, so our frames have to have left by then.
bool Group::end_run() {
  if (holds_frames()) return false;
  run_.reset();
  if (sequence_++ == 0) {
    std::exchange(listener_, nullptr)->on_join_ended({}, {});
  } else {
    calls_.end(queue_.front(), {}, {});
  }
  return true;
}

// ---- Failing

void Group::break_from(uint64_t sequence, Reason reason, uint32_t rank) noexcept {
  if (sequence < abort_.sequence && !is_broken()) abort_ = {sequence, rank, reason};
}

// We tell the neighbours only once we have reached the collective that fails. Until then one that has exited
// may have frames for us in its kernel, which a frame of ours would destroy.
//
// The program may stop polling once it has its error. So this is false while a neighbour has yet to be told,
// unless that takes too long.
bool Group::spread_abort() noexcept {
  run_.reset();
  was_refused_ = false;
  sent_bytes_ = 0;
  report_by_ = std::min(report_by_, now() + kLongestSpread);
  for (Neighbour& neighbour : neighbours_) {
    try {
      if (!neighbour.lacks_abort()) continue;
      if (engine_.reach(neighbour.peer()) || try_send(neighbour, CollectiveKind::kAbort, sizeof abort_,
                                                      [&](MutableBytes room) { store(room.data(), abort_); }))
        neighbour.on_abort_settled();
    } catch (const std::bad_alloc&) {
      was_refused_ = true;
    }
  }
  if (!awaits_link() || now() >= report_by_) return true;
  engine_.context().pending().request_polling();
  return false;
}

void Group::fail_all(Fault fault, uint32_t rank) noexcept {
  std::optional<PeerName> peer;
  if (rank < roster_.size()) {
    const fi_addr_t index = roster_.members()[rank];
    if (const Address* address = engine_.context().book.at(index))
      peer = {shown_address(*address), {}, index, 0};
  }
  if (listener_ != nullptr) {
    std::exchange(listener_, nullptr)->on_join_ended(fault, peer);
    ++work_;
  }
  for (; !queue_.empty(); ++work_) calls_.end(queue_.front(), fault, peer);
}

void Group::leave() noexcept {
  listener_ = nullptr;
  break_from(sequence_, Reason::kMemberLeft, rank_);
  for (const Neighbour& neighbour : neighbours_) neighbour.send_last({id_, abort_});
  fail_all({Reason::kCancelled}, Abort::kNobody);
}

}  // namespace rdmo::coll
