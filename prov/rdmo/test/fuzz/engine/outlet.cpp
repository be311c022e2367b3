#include "test/fuzz/engine/outlet.hpp"

namespace rdmo::test::fuzz {

void Wire::send(Bytes frame, size_t body_bytes) {
  std::byte* room =
      open() && !frame.empty() && frame.size() <= kMaxFrameBytes ? channel_->reserve(frame.size()) : nullptr;
  if (room == nullptr) return;
  std::memcpy(room, frame.data(), frame.size());
  if (body_bytes != 0 && channel_->traits().bodies) {
    channel_->begin_body(frame.size(), body_left_ = body_bytes);
  } else {
    channel_->commit(frame.size(), Urgency::kNow);
  }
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
  wire.send(bytes_of(HelloFrame{.incarnation = incarnation, .secret = to.secret, .sender = self_}));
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
      {{}, {.bodies = true}, {.copies = true}, {.rdma = true}, {.copies = true}}};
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
