// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/operations.hpp"

#include "proto/transfer/pins.hpp"

namespace rdmo {
namespace {

constexpr size_t kSparesKept = 64;
// The receiver registers its side of such a piece too, rather than copy it.
constexpr size_t kLentPieceBytes = 2 * kCopiedBytes;

}  // namespace

void Op::keep(const Post& from) {
  if (&from == &post) return;
  if (from.is_request) piece_list.assign(from.pieces, from.pieces + from.header.pieces);
  post = from;
  post.pieces = piece_list.data();
  if (!from.has_many_buffers()) return keep_buffers(from);
  long_lists.assign(from.data.list, from.data.list + from.data.count);
  long_lists.insert(long_lists.end(), from.result.list, from.result.list + from.result.count);
  post.data.list = long_lists.data();
  post.result.list = long_lists.data() + from.data.count;
}

void Op::on_streamed(bool left) { owner.on_streamed(*this, left); }

void Op::on_end(End end) { owner.on_nic_end(*this, end); }

Operations::~Operations() {
  overdue_small_.clear_and_dispose([](SmallRequests* small) { small->self.reset(); });
}

// ---- The start

SmallRequests* Operations::open_small_requests(TxPeer& peer, TxConnection& route) noexcept {
  if (route.small_ || peer.queue().small_requests() != nullptr) return nullptr;
  try {
    route.small_ = std::make_unique<SmallRequests>(context_, peer);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  peer.queue().set_small_requests(route.small_.get());
  return route.small_.get();
}

void Operations::grow() {
  if (unused_ids_.empty()) {
    // So that neither retire nor trim allocates.
    if (free_.capacity() <= by_id_.size()) free_.reserve(2 * by_id_.size() + kSparesKept);
    unused_ids_.reserve(free_.capacity());
    by_id_.emplace_back();
    unused_ids_.push_back(static_cast<OpId>(by_id_.size() - 1));
  }
  const OpId id = unused_ids_.back();
  by_id_[id] = std::make_unique<Op>(*this, id, context_.status());
  context_.heap().add(sizeof(Op));
  unused_ids_.pop_back();
  free_.push_back(by_id_[id].get());
}

bool Operations::may_trim() const noexcept { return free_.size() > kSparesKept; }

void Operations::trim() noexcept {
  if (!may_trim()) return;
  std::erase_if(free_, [&](Op* op) {
    const OpId id = op->id;
    if (id < kSparesKept || std::exchange(op->state, Op::State::kSpare) != Op::State::kSpare) return false;
    by_id_[id] = nullptr;
    context_.heap().remove(sizeof(Op));
    unused_ids_.push_back(id);
    return true;
  });
  if (by_id_.size() - unused_ids_.size() > kSparesKept) return;
  while (!by_id_.empty() && !by_id_.back()) by_id_.pop_back();
  std::erase_if(unused_ids_, [&](OpId id) { return id >= by_id_.size(); });
  // All operations may be free at once, and neither retire nor trim may allocate then.
  const auto shrink = [room = 2 * by_id_.size() + kSparesKept](auto& list) {
    if (list.capacity() <= 2 * room) return;
    std::remove_reference_t<decltype(list)> smaller;
    smaller.reserve(room);
    std::ranges::move(list, std::back_inserter(smaller));
    list.swap(smaller);
  };
  try {
    shrink(free_);
    shrink(unused_ids_);
    shrink(by_id_);
  } catch (const std::bad_alloc&) {
    // The lists keep their size.
  }
}

void Operations::show(Op& op, const Post& post) noexcept {
  using enum status::OpKind;
  const status::OpKind message = (post.message_flags & kTagged) != 0 ? kTaggedSend : kSend;
  op.status.begin(op.peer->identity().status(),
                  {post.is_request ? OpStatus::kind_of(post.header, false) : message, status::Wait::kEarlier},
                  post.data.bytes != 0 ? post.data.bytes : post.result.bytes, post.tag);
}

void Operations::keep_trying(TxPeer& peer) noexcept {
  if (!peer.waiting_hook_.is_linked()) waiting_.push_back(peer);
  context_.pending().schedule();
}

unsigned Operations::start_waiting(PeerQueue::Starter& starter) {
  unsigned started = 0;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    TxPeer& peer = *next++;
    const PeerRef keep(&peer.identity());
    started += peer.queue().start_waiting(starter);
    if (!peer.queue().has_waiting()) peer.waiting_hook_.unlink();
  }
  return started;
}

// ---- The peer's answers

// `answer(small)` is false if the answer is to none of those requests.
void Operations::to_small(TxConnection& connection, auto answer) {
  SmallRequests* small = connection.small_requests();
  if (small == nullptr || !answer(*small)) connection.connection().reject("an answer to no operation");
  if (small != nullptr) note_overdue(*small);
}

void Operations::note_overdue(SmallRequests& small) noexcept {
  if (!small.has_overdue() || small.overdue_hook.is_linked()) return;
  overdue_small_.push_back(small);
  context_.pending().schedule();
}

void Operations::on_done(TxConnection& connection, Bytes frame) {
  DoneHeader header;
  if (!take(frame, header) || frame.size() % sizeof(IdRun) != 0)
    return connection.connection().reject("a short frame");
  for (IdRun ids{}; connection.connection().is_open() && take(frame, ids);) {
    if (SmallRequests::owns(ids.first)) {
      to_small(connection, [&](SmallRequests& small) { return small.on_done(ids); });
      continue;
    }
    for (; ids.count != 0; --ids.count) {
      Op* op = awaited(connection, ids.first++);
      if (op == nullptr) return;
      if (!op->has_whole_result()) return connection.connection().reject("a result is incomplete");
      succeed(*op);
    }
  }
}

void Operations::on_results(TxConnection& connection, Bytes frame) {
  ResultsHeader header;
  if (!take(frame, header) || header.ids.count == 0 || frame.empty() || frame.size() % header.ids.count != 0)
    return connection.connection().reject("results of no one size");
  const IdRun ids = header.ids;
  const size_t each = frame.size() / ids.count;
  if (SmallRequests::owns(ids.first))
    return to_small(connection,
                    [&](SmallRequests& small) { return small.on_results(ids, frame) && small.on_done(ids); });
  for (uint32_t i = 0; i < ids.count && connection.connection().is_open(); ++i)
    on_result(connection, {FrameType::kData, kReply | kLast, 0, ids.first + i, 0},
              frame.subspan(i * each, each));
}

void Operations::on_fail(TxConnection& connection, const FailFrame& frame) {
  if (frame.reason == Reason::kNone) return connection.connection().reject("a failure without a reason");
  if (SmallRequests::owns(frame.id))
    return to_small(connection,
                    [&](SmallRequests& small) { return small.on_fail(frame, connection.serial()); });
  Op* op = awaited(connection, frame.id);
  if (op == nullptr) return;
  op->error_data = frame.value;
  fail(*op, {frame.reason, frame.piece}, frame.stopped);
}

void Operations::on_pull(TxConnection& connection, const PullFrame& frame, DeviceSharing& sharing) {
  if (SmallRequests::owns(frame.id))
    return to_small(connection,
                    [&](SmallRequests& small) { return small.on_pull(frame, connection.outbox()); });
  Op* op = awaited(connection, frame.id);
  if (op == nullptr) return;
  // An inject's buffer is the caller's again, and the peer never asks for one.
  const bool pullable = op->post.data.bytes > kNeverPulledBytes;
  if (!pullable || frame.offset >= frame.end || frame.end > op->post.data.bytes)
    return connection.connection().reject("a request for data that was not offered");
  op->status.wait_for(status::Wait::kTransmission);
  if (!op->post.data.is_on_device())
    return connection.outbox().start(*op, op->id, kAskedFor, op->post.data, frame.offset, frame.end);
  DeviceSide& side = *op->device;
  if (frame.takes_handles != 0 && frame.offset == 0 && !std::exchange(side.has_offered, true) &&
      sharing.offer(connection.connection(), op->id, 0, side.data.extents(), frame.end))
    return op->status.wait_for(status::Wait::kAnswer);
  connection.outbox().start(*op, op->id, kAskedFor, side.data, frame.offset, frame.end);
}

// The read still ends by the target's word, since its region may have closed meanwhile.
void Operations::on_handles(TxConnection& connection, const HandlesHeader& header, Bytes rest,
                            DeviceSharing& sharing) {
  Op* op = awaited(connection, header.id);
  if (op == nullptr) return;
  if (!op->device || !std::exchange(op->device->takes_handles, false) || op->result_received != 0)
    return connection.connection().reject("a result that was not asked for");
  const size_t bytes = op->post.result.bytes;
  const bool copied = sharing.take(connection.connection(), header, rest, op->device->result, bytes);
  if (copied) {
    context_.stats().add(Stat::kIpcBytes, bytes);
    op->result_received = bytes;
    on_device_result(*op);
  }
  connection.outbox().send(
      DeviceFrame{.type = FrameType::kCopied, .yes = static_cast<uint8_t>(copied), .id = op->id});
}

// More of a result has been given to its device.
void Operations::on_device_result(Op& op) noexcept {
  if (op.result_received == op.post.result.bytes && !op.device->result.finish())
    op.outcome = {Reason::kDeviceCopy};
}

void Operations::on_lend_query(TxConnection& connection, const LendFrame& query) {
  Op* op = awaited(connection, query.id);
  if (op == nullptr) return;
  const Buffers& data = op->post.data;
  Channel& channel = connection.connection().channel();
  if (!channel.traits().slow_pins || data.bytes <= kCopiedBytes || data.is_on_device() ||
      query.offset >= data.bytes)
    return connection.connection().reject("a request for data that was not offered");
  if (op->pins.size() > 1) op->pins.erase(op->pins.begin(), op->pins.end() - 1);
  const MutableBytes piece = Cursor(data.list, query.offset).run(kLentPieceBytes);
  LendFrame lent{.type = FrameType::kLent, .id = query.id, .offset = query.offset};
  if (std::shared_ptr<Pin> pin = channel.link().pin(piece, kTransferAccess))
    lent.piece = {address_of(piece.data()), piece.size(),
                  channel.share(*op->pins.emplace_back(std::move(pin)))};
  connection.outbox().send(lent);
}

Op* Operations::awaiting_result(TxConnection& connection, const DataHeader& header, size_t length) {
  Op* op = awaited(connection, header.id);
  if (op == nullptr) return nullptr;
  if (header.offset == op->result_received && length <= op->post.result.bytes - op->result_received)
    return op;
  connection.connection().reject("a result that was not asked for");
  return nullptr;
}

void Operations::on_result(TxConnection& connection, const DataHeader& header, Bytes data) {
  if (SmallRequests::owns(header.id)) {
    return to_small(connection, [&](SmallRequests& small) {
      return header.offset == 0 && small.on_results({header.id}, data) &&
             ((header.flags & kLast) == 0 || small.on_done({header.id}));
    });
  }
  Op* op = awaiting_result(connection, header, data.size());
  if (op == nullptr) return;
  if (op->post.result.is_on_device()) [[unlikely]] {
    op->device->result.write(std::exchange(op->result_received, op->result_received + data.size()), data);
    on_device_result(*op);
  } else {
    connection.connection().copier().write(op->result_cursor(), data);
    op->result_received += data.size();
  }
  if ((header.flags & kLast) == 0) return context_.stats().add(Stat::kStreamBytes, data.size());
  op->has_whole_result() ? succeed(*op) : connection.connection().reject("a result is incomplete");
}

void Operations::on_body_header(TxConnection& connection, const DataHeader& header, size_t length) {
  connection.body_owner_ = awaiting_result(connection, header, length);
  context_.stats().add(Stat::kStreamBytes, length);
}

MutableBytes Operations::body_space(TxConnection& connection, size_t left) noexcept {
  Op* op = connection.body_owner_;
  if (op == nullptr) return {};
  return op->post.result.is_on_device() ? op->device->result.room(left) : op->result_cursor().run(left);
}

void Operations::on_body(TxConnection& connection, size_t bytes, bool last) noexcept {
  Op* op = connection.body_owner_;
  if (op != nullptr && op->post.result.is_on_device()) {
    op->device->result.land(std::exchange(op->result_received, op->result_received + bytes), bytes);
    on_device_result(*op);
  } else if (op != nullptr) {
    op->result_cursor().advance(bytes);
    op->result_received += bytes;
  }
  if (last) connection.body_owner_ = nullptr;
}

// ---- The link's news

void Operations::on_streamed(Op& op, bool left) {
  if (op.state != Op::State::kSending) {
    if (op.device && op.device->data.has_failed())
      op.connection->outbox().send(DeviceFrame{.type = FrameType::kAbort, .id = op.id});
    return op.status.wait_for(status::Wait::kAnswer);
  }
  TxConnection& connection = *op.connection;
  connection.connection().mark();
  op.hook.unlink();
  op.state = Op::State::kHeld;
  OpList one;
  (left ? one : connection.held_).push_back(op);
  on_left(connection, one);
}

// These sends have left the process, and complete unless they are exposed.
void Operations::on_left(TxConnection& connection, OpList& sends) {
  if (sends.empty()) return;
  if (!connection.is_exposed(0)) {
    while (!sends.empty()) succeed(sends.front());
    return;
  }
  for (Op& op : sends) op.state = Op::State::kExposed;
  connection.exposed_.splice(connection.exposed_.end(), sends);
  if (!connection.exposed_hook_.is_linked()) exposed_.push_back(connection);
  context_.pending().schedule();
}

void Operations::on_nic_end(Op& op, RdmaJob::End end) {
  if (op.device) op.device->descriptor = nullptr;
  if (end == RdmaJob::End::kDone) {
    context_.stats().add(Stat::kDirect);
    // The NIC's completion may pass its writes to a device, which the driver's own copy cannot.
    if (std::byte first{};
        op.device && op.kind == RdmaJob::Kind::kRead && !op.device->result.read({&first, 1}))
      op.outcome = {Reason::kDeviceCopy};
    if (!op.has_detour || op.kind != RdmaJob::Kind::kWrite) return succeed(op);
    // A worker may have copies of log headers in those bytes. It also delivers the CQ data and the counts.
    op.post.header.extras |= kMoved;
    op.post.data = {};
  } else {
    // The request goes to the executor, which has the last word and knows why.
    for (const Piece& piece : op.piece_list) op.connection->keys().forget(piece.key);
  }
  leave_connection(op);
  op.hook.unlink();
  op.by_frames_only = true;
  op.peer->queue().requeue(op);
  keep_trying(*op.peer);
}

// False if none was in flight.
bool Operations::end_small_requests(TxConnection& connection, Fault fault) noexcept {
  std::unique_ptr<SmallRequests> small = std::move(connection.small_);
  if (!small) return false;
  const bool any = small->in_flight() != 0;
  small->on_lost(fault, connection.serial());
  small->peer().queue().set_small_requests(nullptr);
  note_overdue(*small);
  if (small->has_overdue()) small->self = std::move(small);
  return any;
}

void Operations::on_lost(TxPeer& peer, TxConnection& connection, Fault fault, bool all_read) {
  const bool arrived = all_read || !connection.window().has_unconfirmed();
  connection.exposed_hook_.unlink();
  while (arrived && !context_.is_closing() && !connection.exposed_.empty())
    succeed(connection.exposed_.front());
  bool caller_is_told = end_small_requests(connection, fault);
  for (OpList* list : {&connection.awaited_, &connection.exposed_, &connection.held_, &connection.sending_}) {
    for (; !list->empty(); caller_is_told = true) fail(list->front(), fault);
  }
  if (peer.message_route() == &connection)
    peer.queue().on_route_lost(arrived || caller_is_told ? Fault{} : fault);
}

// ---- The end

void Operations::fail(Op& op, Fault fault, Stopped stopped) noexcept {
  op.peer->queue().on_failed(op.aftermath(), fault, stopped,
                             op.connection != nullptr ? op.connection->serial() : 0);
  report_failure(op, fault);
}

bool Operations::cancel(const void* op_context) noexcept {
  const auto found = by_context_.lower_bound(op_context);
  if (found == by_context_.end() || found->post.completion.context != op_context) return false;
  Op& op = *found;
  op.peer->queue().cancel(op);
  report_failure(op, {Reason::kCancelled});
  return true;
}

void Operations::report_failure(Op& op, Fault fault) noexcept {
  op.device.reset();  // That ends its copies.
  const PeerName peer =
      context_.name_of(op.peer->identity(), op.post.is_request ? op.peer->shown_worker() : ShownAddress{});
  try {
    if (!context_.is_closing()) context_.reporter.fail(op.post.completion, fault, op.error_data, peer);
  } catch (const std::bad_alloc&) {
    return postpone(op, fault);
  }
  retire(op);
}

void Operations::fail_waiting(TxPeer& peer, Fault fault, bool requests_only) {
  const PeerRef keep(&peer.identity());
  peer.queue().fail_waiting(fault, requests_only, [this](Op& op, Fault its) { fail(op, its); });
}

// The completion queue has no room. The operation leaves its peer and its connection, but keeps its id until
// report_overdue has written its completion.
void Operations::postpone(Op& op, Fault fault) noexcept {
  const uint64_t error_data = op.error_data;
  retire(op);
  free_.pop_back();
  op.error_data = error_data;
  op.outcome = fault;
  overdue_.push_back(op);
  context_.pending().schedule();
}

unsigned Operations::report_overdue() noexcept {
  unsigned work = 0;
  for (; !overdue_.empty(); ++work) {
    Op& op = overdue_.front();
    try {
      op.outcome ? context_.reporter.fail(op.post.completion, op.outcome, op.error_data)
                 : context_.reporter.succeed(op.post.completion);
    } catch (const std::bad_alloc&) {
      break;
    }
    op.hook.unlink();
    op.outcome = {};
    op.error_data = 0;
    free_.push_back(&op);
  }
  return work;
}

unsigned Operations::complete_late() noexcept {
  unsigned work = report_overdue();
  while (!overdue_small_.empty()) {
    SmallRequests& small = overdue_small_.front();
    work += small.report_overdue();
    if (small.has_overdue()) break;
    overdue_small_.pop_front();
    small.self.reset();
  }
  for (auto next = exposed_.begin(); next != exposed_.end();) {
    TxConnection& connection = *next++;
    if (connection.is_exposed(0)) continue;
    connection.exposed_hook_.unlink();
    for (; !connection.exposed_.empty(); ++work) succeed(connection.exposed_.front());
  }
  // No event says that there is memory again, or that the kernel has sent what it held.
  if (has_late_completions()) context_.pending().request_polling();
  return work;
}

}  // namespace rdmo
