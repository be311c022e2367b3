// SPDX-License-Identifier: BSD-2-Clause
#include "proto/shared_receives.hpp"

namespace rdmo {
namespace {

ReceivePost post_of(const Receive& receive) noexcept {
  return {receive.buffers(), receive.descriptor, receive.context, nullptr,
          receive.tag,       receive.ignore,     receive.tagged,  receive.reports};
}

bool ends_its_whole(const Receive& part) noexcept {
  return part.whole != nullptr && part.whole->parts == 1 && !part.whole->posted();
}

}  // namespace

// ---- An endpoint's side

SharedReceives::Member::Member(SharedReceives& shared, Engine& engine, std::array<bool, 2> reports)
    : shared_(shared), engine_(engine), reports_(reports) {
  const PeerTable* table = &engine.context().peers();
  shared.by_table_.emplace(table, this);
  try {
    if (shared.book_ == nullptr) engine.context().book.watch(shared);
  } catch (...) {
    shared.by_table_.erase(table);
    throw;
  }
  shared.book_ = &engine.context().book;
  shared.members_.push_back(*this);
  engine.inbox().receives().set_owner(*this);
  shared.report_withdrawn();
}

void SharedReceives::Member::leave() noexcept {
  if (!hook_.is_linked()) return;
  hook_.unlink();
  const PeerTable* table = &engine_.context().peers();
  for (UnexpectedQueue& queue : shared_.waiting_) {
    queue.for_each([&](Unexpected& message) {
      if (&message.sender->table() != table) return;
      queue.remove(message);
      engine_.inbox().take_back(message);
    });
  }
  std::erase_if(shared_.claimed_, [&](const auto& claim) {
    const bool is_ours = &claim.second->sender->table() == table;
    if (is_ours) engine_.inbox().take_back(*claim.second);
    return is_ours;
  });
  shared_.by_table_.erase(table);
  if (shared_.members_.empty()) std::exchange(shared_.book_, nullptr)->forget(shared_);
}

std::optional<Loan> SharedReceives::Member::match(const Envelope& envelope, Peer& sender) {
  Receive* receive =
      shared_.posted(envelope.is_tagged()).find(envelope.header.tag, &shared_.sender_of(sender));
  if (receive == nullptr) return std::nullopt;
  return loan_of(shared_.take(*receive, envelope.length, *this));
}

void SharedReceives::Member::queue(Unexpected& message) noexcept {
  shared_.waiting(message.envelope.is_tagged()).push(message);
}

Loan SharedReceives::Member::loan_of(Receive& receive) const noexcept {
  ReceivePost post = post_of(receive);
  post.reports = reports_[receive.reports ? 1 : 0];
  return {post, &receive, receive.whole != nullptr};
}

bool SharedReceives::Member::releases_buffer(void* loan) const noexcept {
  const Receive& receive = *static_cast<Receive*>(loan);
  return ends_its_whole(receive) && !receive.whole->withdrawn;
}

void SharedReceives::Member::on_ended(void* loan) noexcept {
  Receive& receive = *static_cast<Receive*>(loan);
  Receive* whole = receive.whole;
  const bool last = ends_its_whole(receive);
  if (whole != nullptr) --whole->parts;
  shared_.destroy(receive);
  if (last) whole->withdrawn ? shared_.withdraw(*whole, whole->withdrawn) : shared_.destroy(*whole);
}

// Another endpoint may still have to read the peer's last messages, and says so itself once it has.
void SharedReceives::Member::on_gone(Peer& peer, Fault fault) noexcept {
  const auto sender = shared_.senders_.find(peer.address());
  if (!hook_.is_linked() || sender == shared_.senders_.end()) return;
  const auto hears_it = [&](const Member& other) {
    return &other != this && other.is_connected_to(peer.address());
  };
  if (std::ranges::none_of(shared_.members_, hears_it)) shared_.fail_directed(sender->second, fault);
}

bool SharedReceives::Member::is_connected_to(const Address& address) const noexcept {
  Peer* peer = engine_.context().peers().find(address);
  return peer != nullptr && PeerRecord::of(*peer).connect.route() != nullptr;
}

// ---- The application's calls

SharedReceives::~SharedReceives() {
  for (PostedQueue& queue : posted_) queue.dispose([&](Receive& receive) { destroy(receive); });
  while (!withdrawn_.empty()) destroy(withdrawn_.front());
}

int SharedReceives::receive(const ReceivePost& post, fi_addr_t from) {
  Sender* source = nullptr;
  if (const int error = direct(from, source)) return error;
  UnexpectedQueue& queue = waiting(post.tagged);
  Unexpected* message = queue.find({post.tag, post.ignore, source});
  Member* holder = message != nullptr ? &holder_of(*message) : nullptr;
  if (holder != nullptr) holder->engine_.inbox().receives().reserve();
  Receive& receive = make(source);
  receive.assign(post);
  if (holder != nullptr) {
    queue.remove(*message);
    start(*holder, *message, receive);
  } else {
    posted(post.tagged).push(receive);
    look_for(from);
  }
  return 0;
}

int SharedReceives::receive_many(const ReceivePost& post, fi_addr_t from, size_t minimum) {
  Sender* source = nullptr;
  if (const int error = direct(from, source)) return error;
  Receive& whole = make(source);
  whole.assign(post);
  whole.make_multi(minimum);
  posted(false).push(whole);
  for (bool is_posted = true; is_posted;) {
    Unexpected* message = nullptr;
    Receive* part = nullptr;
    try {
      message = waiting(false).find({post.tag, post.ignore, source});
      if (message == nullptr) break;
      holder_of(*message).engine_.inbox().receives().reserve();
      part = &take(whole, message->envelope.length, holder_of(*message));
      is_posted = whole.posted();
      waiting(false).remove(*message);
      start(holder_of(*message), *message, *part);
    } catch (const std::bad_alloc&) {
      // Left posted, it would let later messages pass those that wait.
      if (is_posted) withdraw(whole, {Reason::kNoMemory});
      return 0;
    }
  }
  look_for(from);
  return 0;
}

int SharedReceives::peek(const ReceivePost& post, fi_addr_t from, Inbox::Peek mode) {
  // A probe that spins must see new messages, whatever else the program calls.
  for (Member& member : members_) member.engine_.progress();
  Sender* source = nullptr;
  if (const int error = direct(from, source)) return error;
  Unexpected* message = waiting(true).find({post.tag, post.ignore, source});
  Member* holder = message != nullptr ? &holder_of(*message) : spokesman();
  if (holder == nullptr || !holder->has_queue()) return -FI_ENOCQ;
  if (message != nullptr && mode == Inbox::Peek::kDiscard) {
    holder->engine_.inbox().receives().reserve();
    waiting(true).remove(*message);
    discard(*holder, *message, post);
    return 0;
  }
  if (message != nullptr && mode == Inbox::Peek::kClaim) {
    holder->engine_.context().reporter.receive->make_room();
    claimed_.emplace(post.context, message);
    waiting(true).remove(*message);
  }
  holder->engine_.inbox().report_peek(post, message);
  for (Member& member : members_) member.engine_.after_receive(nullptr);
  return 0;
}

int SharedReceives::receive_claimed(const ReceivePost& post, bool discards) {
  const auto claim = claimed_.find(post.context);
  if (claim == claimed_.end()) return -FI_EINVAL;
  Unexpected& message = *claim->second;
  Member& holder = holder_of(message);
  holder.engine_.inbox().receives().reserve();
  Receive* receive = discards ? nullptr : &make();
  claimed_.erase(claim);
  if (receive != nullptr) receive->assign(post);
  receive != nullptr ? start(holder, message, *receive) : discard(holder, message, post);
  return 0;
}

bool SharedReceives::cancel(const void* op_context) {
  for (PostedQueue& queue : posted_) {
    Receive* found = queue.find_context(op_context);
    if (found == nullptr) continue;
    withdraw(*found, {Reason::kCancelled});
    return true;
  }
  return false;
}

// ---- Senders

SharedReceives::Member& SharedReceives::holder_of(const Unexpected& message) noexcept {
  return *by_table_.find(&message.sender->table())->second;
}

// The endpoint that reports what belongs to none: the oldest, if possible with a queue.
SharedReceives::Member* SharedReceives::spokesman() noexcept {
  const auto found = std::ranges::find_if(members_, &Member::has_queue);
  if (found != members_.end()) return &*found;
  return members_.empty() ? nullptr : &members_.front();
}

Sender& SharedReceives::sender_of(Peer& peer) {
  if (!peer.is_shared())
    peer.share_as(&senders_.try_emplace(peer.address(), *this, peer.address()).first->second);
  return peer.as_sender();
}

// Every member gets to know the peer, so that each remembers having lost it.
int SharedReceives::direct(fi_addr_t from, Sender*& source) {
  report_withdrawn();
  if (from == FI_ADDR_UNSPEC) return 0;
  if (members_.empty()) return -FI_EOPBADSTATE;
  for (Member& member : members_) {
    Peer* peer = member.engine_.context().peers().at(from);
    if (peer == nullptr) return -FI_EINVAL;
    source = &sender_of(*peer);
  }
  return 0;
}

// A receive waits for this peer, and fails if that has died and is not back.
void SharedReceives::look_for(fi_addr_t from) {
  if (from == FI_ADDR_UNSPEC) return;
  for (Member& member : members_) member.engine_.after_receive(member.engine_.context().peers().known(from));
}

void SharedReceives::on_removed(fi_addr_t /*index*/, const Address& address) noexcept {
  const auto sender = senders_.find(address);
  if (sender != senders_.end() && book_->find(address) == FI_ADDR_NOTAVAIL)
    fail_directed(sender->second, {Reason::kRemoved});
}

void SharedReceives::fail_directed(Sender& sender, Fault fault) noexcept {
  const SenderRef kept(&sender);
  for (PostedQueue& queue : posted_) {
    queue.take_directed(sender).clear_and_dispose([&](Receive* receive) { withdraw(*receive, fault); });
  }
}

// ---- The life of a receive

Receive& SharedReceives::make(Sender* source) {
  Receive& receive = pool_.make(source);
  ++count_;
  return receive;
}

void SharedReceives::destroy(Receive& receive) noexcept {
  pool_.destroy(receive);
  --count_;
}

// As Receives::take.
Receive& SharedReceives::take(Receive& receive, size_t length, Member& taker) {
  if (!receive.multi) {
    posted(receive.tagged).remove(receive);
    return receive;
  }
  Receive& part = make();
  part.tag = part.ignore = 0;
  const bool floods = length == 0 && taker.has_queue() && taker.engine_.context().reporter.receive->is_full();
  if (!receive.carve(part, length) || floods) posted(false).remove(receive);
  return part;
}

void SharedReceives::start(Member& holder, Unexpected& message, Receive& receive) {
  holder.engine_.inbox().start(message, holder.loan_of(receive));
  holder.engine_.after_receive(nullptr);
}

void SharedReceives::discard(Member& holder, Unexpected& message, const ReceivePost& post) {
  holder.engine_.inbox().discard(message, post);
  holder.engine_.after_receive(nullptr);
}

void SharedReceives::withdraw(Receive& receive, Fault fault) noexcept {
  if (receive.posted()) posted(receive.tagged).remove(receive);
  receive.withdrawn = fault;
  if (receive.multi && receive.parts != 0) return;
  withdrawn_.push_back(receive);
  report_withdrawn();
}

void SharedReceives::report_withdrawn() noexcept {
  Member* member = withdrawn_.empty() ? nullptr : spokesman();
  try {
    for (; member != nullptr && !withdrawn_.empty(); destroy(withdrawn_.front())) {
      const Receive& receive = withdrawn_.front();
      const auto* sender = static_cast<const SharedSender*>(receive.source.get());
      const PeerRef peer =
          sender != nullptr ? member->engine_.context().peers().with_address(sender->address) : nullptr;
      ReceivePost post = post_of(receive);
      post.source = peer.get();
      member->engine_.inbox().withdraw(post, receive.multi, receive.withdrawn);
    }
  } catch (const std::bad_alloc&) {
    // The next post tries again.
  }
}

// ---- Memory

bool SharedReceives::Member::may_trim() const noexcept {
  return shared_.spokesman() == this &&
         (shared_.pool_.may_trim() || std::ranges::any_of(shared_.posted_, &PostedQueue::may_trim) ||
          std::ranges::any_of(shared_.waiting_, &UnexpectedQueue::may_trim));
}

void SharedReceives::Member::trim() noexcept {
  if (shared_.spokesman() != this) return;
  shared_.pool_.trim();
  for (PostedQueue& queue : shared_.posted_) queue.trim();
  for (UnexpectedQueue& queue : shared_.waiting_) queue.trim();
}

}  // namespace rdmo
