// SPDX-License-Identifier: BSD-2-Clause
#include "proto/disconnector.hpp"

namespace rdmo {
namespace {

// A peer that neither answers nor sends for this long is hung up on.
constexpr Instant kAnswerTime = std::chrono::seconds(1);
constexpr Instant kLookPeriod = std::chrono::milliseconds(10);

TxPeer* routed_by(ConnectionRecord& record) noexcept {
  TxPeer& peer = PeerRecord::of(record.peer()).transmit;
  return peer.message_route() == &record.transmit ? &peer : nullptr;
}

void hang_up(ConnectionRecord& record) noexcept {
  record.say_bye();
  record.channel().abort();  // Or the link would keep the socket, for a peer that reads nothing.
  record.connect.on_disconnecting();
  record.close(ECANCELED);
}

}  // namespace

void Disconnector::on_removed(PeerRecord& peer) noexcept {
  const bool abrupt = peer.transmit.owes_caller();
  receive_.receives().fail_directed(peer, {Reason::kRemoved});
  peer.transmit.queue().set_inject_awaits_route(false);
  transmit_.operations().fail_waiting(peer.transmit, {Reason::kRemoved});
  transmit_.router().release_worker(peer.transmit, abrupt);
  if (abrupt) peer.connect.cancel_dial();
  Connection* route = peer.connect.route();
  if (route == nullptr || !route->is_open() || (!abrupt && route->traits().stays_open)) return;
  abrupt ? hang_up(ConnectionRecord::of(*route)) : ask(ConnectionRecord::of(*route));
}

void Disconnector::begin(ConnectionRecord& record, bool timed) noexcept {
  if (TxPeer* peer = routed_by(record)) peer->queue().pause();
  record.ending_hook.unlink();
  (timed ? timed_ : untimed_).push_back(record);
  next_look_ = {};
  context_.pending().schedule();
}

void Disconnector::ask(ConnectionRecord& record) noexcept {
  if (record.ending_hook.is_linked()) return;
  begin(record, self_.is_named());
  const uint64_t position = record.receive.window().position();
  record.last_heard = {now(), position};
  record.outbox().send(PositionFrame{.type = FrameType::kDisconnect, .position = position});
}

void Disconnector::on_disconnect(ConnectionRecord& record, bool upper_layer_uses_it) {
  TxPeer* peer = routed_by(record);
  if ((peer != nullptr && !peer->queue().is_empty()) || record.transmit.window().has_unconfirmed() ||
      record.serve.pending_requests() != 0 || upper_layer_uses_it)
    return record.outbox().send(QueryFrame{FrameType::kKeepOpen});
  begin(record, true);
  record.connect.on_disconnecting();
  record.shut_down();
  record.say_bye();
}

void Disconnector::on_keep_open(ConnectionRecord& record) noexcept {
  if (!record.ending_hook.is_linked()) return record.reject("an answer to no Disconnect");
  record.ending_hook.unlink();
  if (TxPeer* peer = routed_by(record)) peer->queue().resume();
}

void Disconnector::on_lost(ConnectionRecord& record) noexcept {
  if (!record.ending_hook.is_linked()) return;
  record.ending_hook.unlink();
  if (TxPeer* peer = routed_by(record); peer != nullptr && !context_.is_closing())
    Router::on_disconnected(*peer);
}

bool Disconnector::is_overdue(ConnectionRecord& record, Instant time) noexcept {
  const uint64_t position = record.receive.window().position();
  // A peer that has been inserted again is waited for, as any other is.
  if (position != record.last_heard.position || context_.peers().index_of(record.peer()) != FI_ADDR_NOTAVAIL)
    record.last_heard = {time, position};
  const bool owes_sends = record.channel().delivery() == Delivery::kUnderWay;
  if (time < record.last_heard.time + (owes_sends ? context_.settings.timeout : kAnswerTime)) return false;
  record.last_heard.time = time;
  return !record.receive.has_sends_under_way() && record.serve.pending_requests() == 0 &&
         !record.outbox().owes_replies();
}

unsigned Disconnector::pump() {
  const Instant time = now();
  if (time < next_look_) return 0;
  next_look_ = time + kLookPeriod;
  unsigned work = 0;
  for (ConnectionRecord& record : timed_) {
    if (record.is_shutting_down() && !record.outbox().owes_replies() && !record.channel().unsent()) {
      record.close(ECONNRESET);
      ++work;
    } else if (record.is_open() && is_overdue(record, time)) {
      hang_up(record);
      ++work;
    }
  }
  return work;
}

}  // namespace rdmo
