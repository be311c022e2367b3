// SPDX-License-Identifier: BSD-2-Clause
#include "proto/dispatch.hpp"

#include "wire/collective.hpp"

namespace rdmo {
namespace {

// We have no groups, and a peer that takes us for a member would wait for good.
void decline_collective(Connection& connection, Bytes frame) {
  CollectiveHeader header;
  if (!take(frame, header)) return connection.reject("a short frame");
  if (header.kind != CollectiveKind::kGreeting) return;
  connection.outbox().send(
      AbortFrame(header.group, {.rank = Abort::kSender, .reason = Reason::kNoCollectives}));
}

}  // namespace

// Each step away from the usual frame is a function of its own, so that the usual one does not pay for its
// stack frame.
[[gnu::flatten]] void Dispatcher::on_frame(Bytes frame) {
  if (kShortPaths && is_open()) [[likely]] {
    const auto type = load<FrameType>(frame.data());
    if (type == FrameType::kRequest) return on_request(frame);
    if (type == FrameType::kDone) return on_done(frame);
    if (type == FrameType::kEager && roles_.receive.on_eager_small(roles_.context, receive, peer(), frame))
        [[likely]]
      return;
  }
  on_any_frame(frame);
}

[[gnu::noinline]] void Dispatcher::on_request(Bytes frame) {
  FrameRun run(frame);
  if (roles_.serve.on_requests_small(serve, run) == RunEnd::kDeclined) on_any_frame(frame);
}

[[gnu::noinline]] void Dispatcher::on_done(Bytes frame) {
  roles_.transmit.operations().on_done(transmit, frame);
}

void Dispatcher::on_frames(FrameRun& run) {
  for (RunEnd end = RunEnd::kDeclined; end != RunEnd::kExhausted;) {
    end = RunEnd::kDeclined;
    if (kShortPaths && is_open()) [[likely]] {
      const auto type = load<FrameType>(run.frame().data());
      if (type == FrameType::kEager) end = on_messages(run);
      if (type == FrameType::kRequest) end = roles_.serve.on_requests_small(serve, run);
    }
    if (end != RunEnd::kDeclined) continue;
    is_open() && load<FrameType>(run.frame().data()) == FrameType::kDone ? on_done(run.frame())
                                                                         : on_any_frame(run.frame());
    if (!run.advance()) return;
  }
}

[[gnu::noinline, gnu::flatten]] RunEnd Dispatcher::on_messages(FrameRun& run) {
  return roles_.receive.on_eager_small(roles_.context, receive, peer(), run);
}

[[gnu::noinline]] void Dispatcher::on_any_frame(Bytes frame) {
  const auto type = load<FrameType>(frame.data());
  try {
    if (is_open()) [[likely]] {
      type == FrameType::kEager ? roles_.receive.on_eager(receive, frame) : on_other(type, frame);
    } else if (is_shutting_down()) {
      // Two endpoints that close at once need not wait for each other.
      if (type == FrameType::kBye) close(ECONNRESET);
    } else if (is_handshaking() && !roles_.context.is_closing()) {
      roles_.connect.on_handshake(connect, frame);
    }
  } catch (const std::bad_alloc&) {
    outbox().give_up();
  }
}

[[gnu::noinline]] void Dispatcher::on_other(FrameType type, Bytes frame) {
  if (type == FrameType::kRequest) {
    roles_.serve.on_request(serve, frame);
  } else if (type == FrameType::kDone) {
    roles_.transmit.operations().on_done(transmit, frame);
  } else {
    on_control(type, frame);
  }
  if (outbox().overflowing()) [[unlikely]]
    on_closed(EOVERFLOW);
}

void Dispatcher::on_control(FrameType type, Bytes frame) {
  const auto with = [&]<class Frame>(Frame parsed, auto handle) {
    parse_whole(frame, parsed) ? handle(parsed) : reject("a frame of the wrong size");
  };
  Operations& operations = roles_.transmit.operations();
  switch (type) {
    case FrameType::kData:
    case FrameType::kBody:
      return on_data(frame);

    case FrameType::kLent:
      return with(LendFrame{type}, [&](const LendFrame& lent) { roles_.fetcher.on_lent(transfer, lent); });

    case FrameType::kHandles:
      return on_handles(frame);
    case FrameType::kAbort:
      return with(DeviceFrame{type},
                  [&](const DeviceFrame& abort) { Fetcher::on_abort(transfer, abort.id); });
    case FrameType::kUnmap:
      return with(KeyFrame{type},
                  [&](const KeyFrame& unmap) { roles_.fetcher.sharing().on_unmap(*this, unmap.key); });
    // For the receive role.
    case FrameType::kSar:
    case FrameType::kRendezvous:
      return roles_.receive.on_large(receive, frame);
    case FrameType::kCreditQuery:
      return with(CreditFrame{},
                  [&](const CreditFrame& query) { roles_.receive.on_credit_query(receive, query.bytes); });
    case FrameType::kSeenQuery:
      return with(QueryFrame{type}, [&](const QueryFrame&) { roles_.receive.on_seen_query(receive); });

    // For the serve role.
    case FrameType::kKeyQuery:
      return with(KeyFrame{type},
                  [&](const KeyFrame& query) { roles_.serve.on_key_query(serve, query.key); });
    case FrameType::kCopied:
      return with(DeviceFrame{type},
                  [&](const DeviceFrame& copied) { roles_.serve.on_copied(serve, copied); });
    case FrameType::kServerQuery:
      return with(QueryFrame{type}, [&](const QueryFrame&) { roles_.serve.on_server_query(serve); });

    // For the transmit role.
    case FrameType::kCredit:
      return with(CreditFrame{}, [&](const CreditFrame& grant) { transmit.window().on_credit(grant); });
    case FrameType::kResults:
      return operations.on_results(transmit, frame);
    case FrameType::kPull:
      return with(PullFrame{}, [&](const PullFrame& pull) {
        operations.on_pull(transmit, pull, roles_.fetcher.sharing());
      });
    case FrameType::kLendQuery:
      return with(LendFrame{type},
                  [&](const LendFrame& query) { operations.on_lend_query(transmit, query); });
    case FrameType::kFail:
      return with(FailFrame{}, [&](const FailFrame& failure) { operations.on_fail(transmit, failure); });
    case FrameType::kKeyReply:
      return with(KeyReplyFrame{}, [&](const KeyReplyFrame& answer) { transmit.keys().on_reply(answer); });
    case FrameType::kKeyRevoke:
      return with(KeyFrame{type}, [&](const KeyFrame& revoked) {
        transmit.keys().forget(revoked.key);
        transmit.mappings().on_revoke(revoked.key);
      });
    case FrameType::kMap:
      return with(MapFrame{}, [&](const MapFrame& offer) { transmit.mappings().on_offer(offer); });
    case FrameType::kServer:
      return with(ServerFrame{}, [&](const ServerFrame& server) {
        roles_.transmit.router().on_server_frame(transmit, server);
      });
    case FrameType::kSeen:
    case FrameType::kBye:
    case FrameType::kDisconnect:
      return with(PositionFrame{type}, [&](const PositionFrame& seen) { on_position(seen); });
    case FrameType::kKeepOpen:
      return with(QueryFrame{type}, [&](const QueryFrame&) { Disconnector::on_keep_open(*this); });

    case FrameType::kCollective:
      return roles_.upper != nullptr ? roles_.upper->on_frame(*this, frame)
                                     : decline_collective(*this, frame);

    default:
      return reject("a frame of an unknown type");
  }
}

void Dispatcher::on_handles(Bytes frame) {
  HandlesHeader header;
  if (!take(frame, header)) return reject("a short frame");
  (header.flags & kReply) != 0
      ? roles_.transmit.operations().on_handles(transmit, header, frame, roles_.fetcher.sharing())
      : roles_.fetcher.on_handles(transfer, header, frame);
}

void Dispatcher::on_position(const PositionFrame& frame) {
  if (!transmit.window().on_seen(frame.position)) return reject("it confirms messages that were not sent");
  if (frame.type == FrameType::kBye) connect.on_bye();
  if (frame.type == FrameType::kDisconnect)
    roles_.disconnector.on_disconnect(*this, roles_.upper != nullptr && roles_.upper->talks_to(peer()));
}

void Dispatcher::on_data(Bytes frame) {
  DataHeader header{};
  if (!take(frame, header)) return reject("a short frame");
  // A body was checked against the room that its buffer had when the body was announced.
  if (body_left_ != 0) return reject("data ahead of a body that was announced");
  Operations& operations = roles_.transmit.operations();
  const bool is_result = (header.flags & kReply) != 0;
  if (header.type != FrameType::kBody)
    return is_result ? operations.on_result(transmit, header, frame)
                     : roles_.fetcher.on_data(transfer, header, frame);
  uint64_t length = 0;
  if (!traits().bodies || !parse_whole(frame, length) || length == 0) return reject("a malformed body");
  body_left_ = length;
  body_is_result_ = is_result;
  is_result ? operations.on_body_header(transmit, header, length) : Fetcher::on_body_header(transfer, header);
}

MutableBytes Dispatcher::body_space(size_t left) {
  if (!is_open()) return {};
  if (left != body_left_) {
    reject("a body of another length than its frame's");
    return {};
  }
  return body_is_result_ ? Operations::body_space(transmit, left) : Fetcher::body_space(transfer, left);
}

void Dispatcher::on_body(size_t bytes) {
  if (!is_open()) return;
  body_left_ -= bytes;
  body_is_result_ ? Operations::on_body(transmit, bytes, body_left_ == 0)
                  : roles_.fetcher.on_body(transfer, bytes, body_left_ == 0);
}

void Dispatcher::on_closed(int reason) {
  if (reason == EOVERFLOW) return reject("it asks, and reads no answers");
  reason == EPROTO ? reject("it sent something that is no frame") : close(reason);
}

void Dispatcher::on_drained() {
  if (!roles_.context.is_closing()) roles_.transmit.operations().on_drained(transmit);
  if (roles_.upper != nullptr && has_peer()) roles_.upper->on_drained(peer());
}

}  // namespace rdmo
