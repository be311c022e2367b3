// A peer without an engine: it sends whatever a test tells it to, and keeps what arrives.
#pragma once

#include "node.hpp"

namespace rdmo::test {

template <class... Parts>
Blob frame_of(const Parts&... parts) {
  Blob frame;
  const auto add = [&]<class Part>(const Part& part) {
    Bytes bytes;
    if constexpr (std::is_convertible_v<Part, Bytes>) {
      bytes = part;
    } else {
      bytes = bytes_of(part);
    }
    frame.insert(frame.end(), bytes.data(), bytes.data() + bytes.size());
  };
  (add(parts), ...);
  return frame;
}

class RawPeer final : ChannelSink, Channel::Receiver {
 public:
  // It has the last address, and dials `node`.
  static constexpr fi_addr_t kIndex = Node::kMax - 1;

  RawPeer(World& world, const Node& node)
      : credentials{.secret = node.address.secret, .auth_key = node.auth_key},
        world_(world),
        link_(world.network.open({settings_, poller_, *this}, identity.address)),
        channel_(link_->dial(node.address)) {
    channel_->set_receiver(*this);
  }

  void settle() {
    do {
      link_->progress(false);
    } while (world_.round());
  }

  // These settle the world afterwards.
  void send(Bytes frame) {
    if (!write(frame)) return;
    channel_->commit(frame.size(), Urgency::kNow);
    settle();
  }
  void send_with_body(Bytes frame, Bytes body) {
    if (!write(frame)) return;
    channel_->begin_body(frame.size(), body.size());
    for (; !body.empty() && !dropped; settle()) body = body.subspan(channel_->write_body(body));
  }
  // Sends, and reads nothing. False once the connection has ended.
  bool send_deaf(Bytes frame) {
    std::byte* room = channel_->reserve(frame.size());
    if (room == nullptr) return false;
    std::memcpy(room, frame.data(), frame.size());
    channel_->commit(frame.size(), Urgency::kNow);
    world_.round();
    return true;
  }
  // Goes through the handshake, and returns the frames that it has sent.
  std::vector<Blob> greet() {
    Handshake handshake(Party::kDialler, credentials, identity);
    std::vector<Blob> sent{frame_of(handshake.hello())};
    send(sent.back());
    if (frames.empty()) return sent;
    if (const Bytes proof = handshake.on_frame(frames[0]).reply; !proof.empty())
      send(sent.emplace_back(blob_of(proof)));
    welcomed_ = frames.size() > 1 && handshake.on_frame(frames[1]).outcome == Handshake::Outcome::kProved;
    return sent;
  }

  [[nodiscard]] bool welcomed() const { return welcomed_; }
  // Of the operation whose frame came last.
  [[nodiscard]] OpId last_id() const { return load<OpId>(&frames.back().at(4)); }

  Handshake::Credentials credentials;
  Identity identity{.incarnation = 1000, .address = Node::address_of(kIndex)};
  std::vector<Blob> frames;
  bool dropped = false;

 private:
  // False if it has been dropped.
  bool write(Bytes frame) {
    settle();
    std::byte* room = channel_->reserve(frame.size());
    if (room != nullptr) std::memcpy(room, frame.data(), frame.size());
    return room != nullptr;
  }

  void on_accepted(std::unique_ptr<Channel> /*channel*/) override {}
  void on_frame(Bytes frame) override { frames.push_back(blob_of(frame)); }
  void on_closed(int /*error*/) override { dropped = true; }
  void on_drained() override {}
  MutableBytes body_space(size_t /*left*/) override { return {}; }
  void on_body(size_t /*bytes*/) override {}

  bool welcomed_ = false;
  World& world_;
  Settings settings_;
  Poller poller_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<Channel> channel_;
};

// True if a message gets from one to the other.
inline bool passes(World& world, Node& from, Node& to) {
  Blob buffer(100);
  const Ticket& received = to.receive(buffer, {.tag = 77, .source = from.index});
  const Ticket& sent = from.post(to.index, Call::message(noise(100, 77), 77));
  world.settle();
  return sent.succeeded() && received.succeeded() && equal(buffer, noise(100, 77));
}

}  // namespace rdmo::test
