#include "proto/operations.hpp"

namespace rdmo {

void Op::keep(const Post& from) {
  if (&from == &post) return;
  if (from.is_request) piece_list.assign(from.pieces, from.pieces + from.header.pieces);
  post = from;
  post.pieces = piece_list.data();
  keep_buffers(from);
}

void Op::on_streamed(bool left) { owner.on_streamed(*this, left); }

void Op::on_end(End end) { owner.on_direct_end(*this, end); }

void Operations::grow() {
  // So that retire never allocates.
  if (free_.capacity() <= by_id_.size()) free_.reserve(2 * by_id_.size() + 64);
  by_id_.push_back(std::make_unique<Op>(*this, static_cast<OpId>(by_id_.size())));
  free_.push_back(by_id_.back().get());
}

void Operations::fail(Op& op, Fault fault) noexcept {
  const Receipt& receipt = op.post.receipt;
  Peer& peer = *op.peer;
  if (op.post.is_request && receipt.entry != Receipt::Entry::kAlways && !peer.unreported)
    peer.unreported = fault;
  try {
    if (!port_.closing) port_.reporter.fail(receipt, fault);
  } catch (const std::bad_alloc&) {
    return postpone(op, fault);
  }
  retire(op);
}

void Operations::take_back(Op& op) noexcept {
  op.pins.clear();
  retire(op);
}

// It ends as far as its peer is concerned, but keeps its id.
void Operations::postpone(Op& op, Fault fault) noexcept {
  retire(op);
  free_.pop_back();
  ++live_;
  op.outcome = fault;
  overdue_.push_back(op);
  port_.agenda.due = true;
}

unsigned Operations::report_overdue() noexcept {
  unsigned work = 0;
  for (; !overdue_.empty(); ++work) {
    Op& op = overdue_.front();
    try {
      op.outcome ? port_.reporter.fail(op.post.receipt, op.outcome) : port_.reporter.succeed(op.post.receipt);
    } catch (const std::bad_alloc&) {
      break;
    }
    op.hook.unlink();
    op.outcome = {};
    free_.push_back(&op);
    --live_;
  }
  return work;
}

void Operations::on_fail(Connection& connection, const FailFrame& frame) {
  if (frame.reason == Reason::kNone) return port_.reject(connection, "a failure without a reason");
  Op* op = awaited(connection, frame.id);
  if (op == nullptr) return;
  if (op->post.is_request && op->post.header.is_append()) {
    AppendStream& appends = op->peer->appends;
    if (frame.stopped == Stopped::kSome) appends.on_stopped(connection.serial);
    if (frame.stopped > Stopped::kSome) appends.on_lost();
  }
  fail(*op, {frame.reason, frame.piece});
}

void Operations::on_pull(Connection& connection, const PullFrame& frame) {
  Op* op = awaited(connection, frame.id);
  if (op == nullptr) return;
  // An inject's buffer is the caller's again, and the peer never asks for one.
  const bool pullable = op->post.data.bytes > kNeverPulledBytes;
  if (!pullable || frame.offset >= frame.end || frame.end > op->post.data.bytes) {
    return port_.reject(connection, "a request for data that was not offered");
  }
  connection.outbox.start(*op, op->id, 0, op->post.data, frame.offset, frame.end);
}

Op* Operations::awaiting_result(Connection& connection, const DataHeader& header, size_t length) {
  Op* op = awaited(connection, header.id);
  if (op == nullptr) return nullptr;
  if (header.offset == op->result_received && length <= op->post.result.bytes - op->result_received)
    return op;
  port_.reject(connection, "a result that was not asked for");
  return nullptr;
}

void Operations::on_result(Connection& connection, const DataHeader& header, Bytes data) {
  Op* op = awaiting_result(connection, header, data.size());
  if (op == nullptr) return;
  Cursor(op->post.result.list, op->result_received).write(data);
  op->result_received += data.size();
  if ((header.flags & kLast) == 0) return port_.stats.add(Stat::kStreamBytes, data.size());
  op->result_received == op->post.result.bytes ? succeed(*op)
                                               : port_.reject(connection, "a result is incomplete");
}

void Operations::on_result_body(Connection& connection, const DataHeader& header, size_t length) {
  connection.body_op = awaiting_result(connection, header, length);
  port_.stats.add(Stat::kStreamBytes, length);
}

MutableBytes Operations::body_space(Op& op, size_t left) noexcept {
  return Cursor(op.post.result.list, op.result_received).run(left);
}

void Operations::on_streamed(Op& op, bool left) {
  if (op.state != Op::State::kSending) return;
  Connection& connection = *op.connection;
  connection.mark();
  op.hook.unlink();
  op.state = Op::State::kHeld;
  OpList one;
  (left ? one : connection.held).push_back(op);
  on_left(connection, one);
}

void Operations::on_left(Connection& connection, OpList& sends) {
  if (sends.empty()) return;
  if (!connection.is_exposed(0)) {
    while (!sends.empty()) succeed(sends.front());
    return;
  }
  for (Op& op : sends) op.state = Op::State::kExposed;
  connection.exposed.splice(connection.exposed.end(), sends);
  if (!connection.exposed_hook.is_linked()) exposed_.push_back(connection);
  port_.agenda.due = true;
}

unsigned Operations::release_exposed() {
  unsigned work = 0;
  for (auto next = exposed_.begin(); next != exposed_.end();) {
    Connection& connection = *next++;
    if (connection.is_exposed(0)) {
      port_.agenda.polls = true;
      continue;
    }
    connection.exposed_hook.unlink();
    for (; !connection.exposed.empty(); ++work) succeed(connection.exposed.front());
  }
  return work;
}

void Operations::on_direct_end(Op& op, RdmaJob::End end) {
  if (end == RdmaJob::End::kDone) {
    port_.stats.add(Stat::kDirect);
    return succeed(op);
  }
  // The executor has the last word, and knows why.
  op.connection->remote_regions.erase(op.post.pieces->key);
  land(op);
  op.hook.unlink();
  op.state = Op::State::kQueued;
  op.by_frames_only = true;
  Peer& peer = *op.peer;
  peer.requests.push_front(op);
  ++peer.waiting;
  port_.remind_of(peer);
}

void Operations::on_drained(Connection& connection) { on_left(connection, connection.held); }

void Operations::on_lost(Connection& connection, Fault fault, bool arrived) {
  connection.exposed_hook.unlink();
  while (arrived && !port_.closing && !connection.exposed.empty()) succeed(connection.exposed.front());
  Peer& peer = *connection.peer;
  if (!arrived) peer.doubt = fault;
  for (OpList* list : {&connection.ops, &connection.exposed, &connection.held, &connection.sending}) {
    while (!list->empty()) {
      Op& op = list->front();
      peer.doubt = {};  // This error tells the caller.
      if (op.post.is_request && op.post.header.is_append()) op.peer->appends.on_lost();
      fail(op, fault);
    }
  }
}

}  // namespace rdmo
