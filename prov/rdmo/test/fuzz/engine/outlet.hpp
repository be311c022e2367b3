// A place on a fake network with no engine behind it: it sends what a script says, and keeps what arrives.
#pragma once

#include "test/fuzz/targets.hpp"
#include "test/unit/proto/raw_peer.hpp"

namespace rdmo::test::fuzz {

class Wire final : Channel::Receiver, Immovable {
 public:
  Wire(std::unique_ptr<Channel> channel, bool by_us) : dialled(by_us), channel_(std::move(channel)) {
    channel_->set_receiver(*this);
  }

  // A frame that no link would carry is not sent, nor one for which the link has no room.
  void send(Bytes frame, size_t body_bytes = 0);
  // Plays this end of the handshake from now on, and encrypts the secrets of later frames. The handshake's
  // own frames are not kept.
  void shake_hands(const Handshake::Credentials& credentials, const Identity& identity = {});
  void hang_up() { channel_.reset(); }
  [[nodiscard]] bool open() const { return channel_ && !closed_; }
  [[nodiscard]] bool has_received(FrameType type) const;
  unsigned continue_body();

  const bool dialled;
  std::deque<Blob> frames;
  size_t handled = 0;  // For its owner: so many of those have been dealt with.

 private:
  void on_frame(Bytes frame) override;
  void on_closed(int /*error*/) override { closed_ = true; }
  void on_drained() override {}
  MutableBytes body_space(size_t /*left*/) override { return {}; }
  void on_body(size_t /*bytes*/) override {}

  std::unique_ptr<Channel> channel_;
  std::optional<Handshake> handshake_;
  std::optional<Cipher> cipher_;
  size_t body_left_ = 0;
  bool closed_ = false;
};

class Outlet final : ChannelSink, Immovable {
 public:
  Outlet(FakeNetwork& network, const Address& self);

  Wire& dial(const Address& to) { return wires.emplace_back(link_->dial(to), true); }
  // Dials, and begins the handshake.
  Wire& greet(const Address& to, uint64_t incarnation = 1000);
  // Also accepts, for the whole network.
  unsigned progress();
  // Hangs up on everybody, and on all who call later.
  void shut();

  bool reads = true;

 private:
  void on_accepted(std::unique_ptr<Channel> channel) override;

  FakeNetwork& network_;
  const Address self_;
  const Settings settings_;
  std::unique_ptr<Link> link_;
  bool shut_ = false;

 public:
  std::deque<Wire> wires;  // After the link, which outlives its channels.
};

// The addresses and keys that a script makes up mean nothing, so the NIC and CMA refuse them all.
FakeOptions link_for(size_t traits, size_t queue_bytes = kMiB);
inline constexpr size_t kTraits = 5;
inline constexpr size_t kOnRings = 4;  // The traits of the shm link, and its rings.

// With the usual time-out, but no lingering: the clock would never end that.
void open_node(Node& node);
void close_node(Node& node);

// Calls `round` until it finds nothing to do.
void come_to_rest(const std::function<unsigned()>& round);

}  // namespace rdmo::test::fuzz
