#include "test/fuzz/engine/outlet.hpp"

#include "wire/control.hpp"

namespace rdmo::test::fuzz {
namespace {

template <class Frame>
void encrypt_if_it_is(Cipher& cipher, MutableBytes bytes) {
  Frame frame;
  if (!parse_whole(bytes, frame) || frame.type != Frame().type) return;
  cipher.encrypt(frame);
  store(bytes.data(), frame);
}

}  // namespace

void Wire::send(Bytes frame, size_t body_bytes) {
  std::byte* room =
      open() && !frame.empty() && frame.size() <= kMaxFrameBytes ? channel_->reserve(frame.size()) : nullptr;
  if (room == nullptr) return;
  std::memcpy(room, frame.data(), frame.size());
  if (cipher_) {
    encrypt_if_it_is<ServerFrame>(*cipher_, {room, frame.size()});
    encrypt_if_it_is<control::OpenEndpoint>(*cipher_, {room, frame.size()});
    encrypt_if_it_is<control::Register>(*cipher_, {room, frame.size()});
  }
  if (body_bytes != 0 && channel_->traits().bodies) {
    channel_->begin_body(frame.size(), body_left_ = body_bytes);
  } else {
    channel_->commit(frame.size(), Urgency::kNow);
  }
}

void Wire::shake_hands(const Handshake::Credentials& credentials, const Identity& identity) {
  if (handshake_ || cipher_) return;
  handshake_.emplace(dialled ? Party::kDialler : Party::kAcceptor, credentials, identity);
  if (dialled) return send(bytes_of(handshake_->hello()));
  for (const Blob& frame : std::exchange(frames, {})) on_frame(frame);
}

void Wire::on_frame(Bytes frame) {
  if (!handshake_) return frames.push_back(blob_of(frame));
  const Handshake::Step step = handshake_->on_frame(frame);
  send(step.reply);
  if (step.outcome != Handshake::Outcome::kProved) return;
  if (!dialled) send(bytes_of(handshake_->welcome()));
  cipher_ = handshake_->cipher();
  handshake_.reset();
}

unsigned Wire::continue_body() {
  const size_t bytes = open() && body_left_ != 0 ? channel_->write_body(filler(body_left_)) : 0;
  body_left_ -= bytes;
  return bytes != 0 ? 1 : 0;
}

bool Wire::has_received(FrameType type) const {
  return std::ranges::any_of(frames,
                             [&](const Blob& frame) { return load<FrameType>(frame.data()) == type; });
}

Outlet::Outlet(FakeNetwork& network, const Address& self) : network_(network), self_(self) {
  static Poller unused;
  link_ = network.open({settings_, unused, *this}, self);
}

Wire& Outlet::greet(const Address& to, uint64_t incarnation) {
  Wire& wire = dial(to);
  wire.shake_hands({.secret = to.secret}, {incarnation, self_});
  return wire;
}

unsigned Outlet::progress() {
  unsigned work = network_.accept();
  for (Wire& wire : wires) work += wire.continue_body();
  return work + (reads ? link_->progress(false) : 0);
}

void Outlet::shut() {
  shut_ = true;
  for (Wire& wire : wires) wire.hang_up();
}

void Outlet::on_accepted(std::unique_ptr<Channel> channel) {
  if (!shut_) wires.emplace_back(std::move(channel), false);
}

FakeOptions link_for(size_t traits, size_t queue_bytes) {
  constexpr std::array<Channel::Traits, kTraits> kAll{
      {{}, {.bodies = true}, {.cma = true}, {.rdma = true}, {.cma = true}}};
  return {.traits = kAll[traits],
          .coherent_atomics = true,
          .queue_bytes = queue_bytes,
          .rings = traits == kOnRings,
          .refuse_job_percent = 100,
          .refuse_copy_percent = 100};
}

void open_node(Node& node) {
  node.settings.timeout = Settings().timeout;
  node.open();
}

void close_node(Node& node) {
  node.settings.timeout = {};
  node.close();
}

void come_to_rest(const std::function<unsigned()>& round) {
  // A round that finds nothing may still have sent something, or hung up.
  for (int rounds = 0, idle = 0; idle < 2; ++rounds) {
    idle = round() == 0 ? idle + 1 : 0;
    expect(rounds < 1'000'000, "the endpoints come to rest");
  }
}

}  // namespace rdmo::test::fuzz
