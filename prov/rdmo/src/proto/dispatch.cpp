// Hands what a link delivers to the protocol that it is for.
#include "proto/express.hpp"

namespace rdmo {

RDMO_INLINE void Engine::on_frame(Connection& connection, Bytes frame) {
  if (connection.state != Connection::State::kOpen) [[unlikely]]
    return connections_.on_handshake(connection, frame);
  const auto type = load<FrameType>(frame.data());
  if (type == FrameType::kEager) return inbox_.on_eager(connection, frame);
  on_other(connection, type, frame);
}

// Apart from on_frame, so that a message does not pay for this one's stack frame.
[[gnu::noinline]] void Engine::on_other(Connection& connection, FrameType type, Bytes frame) {
  if (type == FrameType::kRequest) {
    target_.on_request(connection, frame);
  } else if (type == FrameType::kDone) {
    operations_.on_done(connection, frame);
  } else {
    on_control(connection, type, frame);
  }
  if (connection.outbox.overflowing()) [[unlikely]]
    port_.reject(connection, "it asks, and reads no answers");
}

void Engine::on_control(Connection& connection, FrameType type, Bytes frame) {
  const auto with = [&]<class Frame>(Frame parsed, auto handle) {
    parse_whole(frame, parsed) ? handle(parsed) : port_.reject(connection, "a frame of the wrong size");
  };
  switch (type) {
    case FrameType::kSar:
    case FrameType::kRendezvous:
      return inbox_.on_large(connection, frame);
    case FrameType::kData:
    case FrameType::kBody:
      return on_data(connection, frame);
    case FrameType::kCredit:
      return with(CreditFrame{}, [&](const CreditFrame& grant) {
        if (!connection.window.has_first_credit()) Delegation::on_greeted(connection);
        connection.window.on_credit(grant.bytes);
      });
    case FrameType::kCreditQuery:
      return with(CreditFrame{},
                  [&](const CreditFrame& query) { credits_.on_query(connection, query.bytes); });
    case FrameType::kSeenQuery:
      return with(QueryFrame{type}, [&](const QueryFrame&) { confirmations_.on_query(connection); });
    case FrameType::kRouteQuery:
      return with(QueryFrame{type}, [&](const QueryFrame&) { delegation_.on_query(connection); });
    case FrameType::kPull:
      return with(PullFrame{}, [&](const PullFrame& pull) { operations_.on_pull(connection, pull); });
    case FrameType::kFail:
      return with(FailFrame{}, [&](const FailFrame& failure) { operations_.on_fail(connection, failure); });
    case FrameType::kKeyQuery:
      return with(KeyFrame{type}, [&](const KeyFrame& query) { direct_.on_query(connection, query.key); });
    case FrameType::kKeyReply:
      return with(KeyReplyFrame{},
                  [&](const KeyReplyFrame& answer) { Direct::on_reply(connection, answer); });
    case FrameType::kKeyRevoke:
      return with(KeyFrame{type}, [&](const KeyFrame& revoked) {
        Direct::on_revoke(connection, revoked.key);
        mapped_.on_revoke(connection, revoked.key);
      });
    case FrameType::kMap:
      return with(MapFrame{}, [&](const MapFrame& offer) { mapped_.on_offer(connection, offer); });
    case FrameType::kRoute:
      return with(RouteFrame{}, [&](const RouteFrame& route) { delegation_.on_route(connection, route); });
    case FrameType::kSeen:
    case FrameType::kBye:
      return with(PositionFrame{type}, [&](const PositionFrame& seen) {
        if (!connection.window.on_seen(seen.position))
          return port_.reject(connection, "it confirms messages that were not sent");
        if (type != FrameType::kBye) return;
        connection.said_bye = true;
        port_.close(connection, ECONNRESET);
      });
    default:
      return port_.reject(connection, "a frame of an unknown type");
  }
}

void Engine::on_data(Connection& connection, Bytes frame) {
  DataHeader header{};
  if (!take(frame, header)) return port_.reject(connection, "a short frame");
  // The body was checked against the room that its buffer had when it was announced.
  if (connection.body_left != 0) return port_.reject(connection, "data ahead of a body that was announced");
  const bool is_result = (header.flags & kReply) != 0;
  if (header.type != FrameType::kBody) {
    return is_result ? operations_.on_result(connection, header, frame)
                     : intakes_.on_data(connection, header, frame);
  }
  uint64_t length = 0;
  if (!connection.traits.bodies || !parse_whole(frame, length) || length == 0) {
    return port_.reject(connection, "a malformed body");
  }
  connection.body_left = length;
  is_result ? operations_.on_result_body(connection, header, length)
            : intakes_.on_body_header(connection, header);
}

[[gnu::flatten]] void Connection::on_frame(Bytes frame) {
  if (state == State::kOpen && !engine_.port_.closing) [[likely]] {
    const auto type = load<FrameType>(frame.data());
    if (type == FrameType::kRequest) return on_request(frame);
    if (type == FrameType::kEager && Express::on_eager(engine_, *this, frame)) [[likely]]
      return;
  }
  on_any_frame(frame);
}

[[gnu::noinline, gnu::flatten]] void Connection::on_request(Bytes frame) {
  if (!Express::on_request(engine_, *this, frame)) [[unlikely]]
    on_any_frame(frame);
}

[[gnu::noinline]] void Connection::on_any_frame(Bytes frame) {
  if (engine_.port_.closing) [[unlikely]]
    return engine_.on_frame_while_closing(*this, frame);
  try {
    engine_.on_frame(*this, frame);
  } catch (const std::bad_alloc&) {
    outbox.give_up();
  }
}

// Two endpoints that close at once need not wait for each other.
void Engine::on_frame_while_closing(Connection& connection, Bytes frame) noexcept {
  if (load<FrameType>(frame.data()) == FrameType::kBye) port_.close(connection, ECONNRESET);
}

void Connection::on_closed(int reason) {
  reason == EPROTO ? engine_.port_.reject(*this, "it sent something that is no frame")
                   : engine_.port_.close(*this, reason);
}

void Connection::on_drained() {
  if (!engine_.port_.closing) engine_.operations_.on_drained(*this);
}

MutableBytes Connection::body_space(size_t left) {
  if (state != State::kOpen || engine_.port_.closing) return {};
  if (left != body_left) {
    engine_.port_.reject(*this, "a body of another length than its frame's");
    return {};
  }
  if (body_intake != nullptr) return Intakes::body_space(*body_intake, left);
  return body_op != nullptr ? Operations::body_space(*body_op, left) : MutableBytes();
}

void Connection::on_body(size_t bytes) {
  if (state != State::kOpen || engine_.port_.closing) return;
  body_left -= bytes;
  Intake* intake = body_left != 0 ? body_intake : std::exchange(body_intake, nullptr);
  Op* op = body_left != 0 ? body_op : std::exchange(body_op, nullptr);
  if (op != nullptr) op->result_received += bytes;
  if (intake != nullptr) engine_.intakes_.on_body(*intake, bytes);
}

}  // namespace rdmo
