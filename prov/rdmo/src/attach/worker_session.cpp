#include "attach/worker_session.hpp"

#include "device/flow.hpp"
#include "exec/memory.hpp"
#include "exec/region.hpp"

namespace rdmo {

using control::Type;

namespace {

const char* refusal_for(Handshake::Outcome outcome) {
  switch (outcome) {
    case Handshake::Outcome::kOtherVersion:
      return "it speaks another version of the protocol";
    case Handshake::Outcome::kOnlyWeHaveKey:
      return "it has no secret, and FI_RDMO_WORKER_SECRET_FILE is set";
    case Handshake::Outcome::kOnlyTheyHaveKey:
      return "it needs FI_RDMO_WORKER_SECRET_FILE";
    case Handshake::Outcome::kWrongProof:
      return "its secret is not the one in FI_RDMO_WORKER_SECRET_FILE";
    default:
      return "it is no worker";
  }
}

}  // namespace

WorkerSession::WorkerSession(LinkSet& links, PendingWork& pending, std::unique_ptr<Channel> channel,
                             const AuthKey& secret)
    : ControlChannel(links, pending, std::move(channel)),
      has_secret_(secret.present()),
      handshake_(Handshake(Party::kDialler, {.protocol = Protocol::kControl, .auth_key = secret}, {})) {
  answers[0];
  send(handshake_->hello());
}

void WorkerSession::end() noexcept {
  hang_up();
  lent.clear();
}

bool WorkerSession::on_control(Bytes frame) {
  if (handshake_) return on_handshake(frame);
  const auto type = load<Type>(frame.data());
  if (type == Type::kLoad || type == Type::kStore) return on_relay(frame);
  if (type == Type::kSyncFailed) return on_sync_failed(frame);
  if (type == Type::kDrain) return draining = frame.size() == sizeof(control::Drain);
  if (type != Type::kAnswer) return type == Type::kDoorbell && frame.size() == sizeof(control::Doorbell);
  control::Answer answer;
  if (!parse_whole(frame, answer)) return false;
  if (const auto awaited = answers.find(answer.serial); awaited != answers.end()) awaited->second = answer;
  return true;
}

bool WorkerSession::on_handshake(Bytes frame) {
  const Handshake::Step step = handshake_->on_frame(frame);
  if (step.refused()) {
    refusal = refusal_for(step.outcome);
  } else if (!has_secret_ && (neighbour() == nullptr || !neighbour()->same_user())) {
    refusal = "it runs as another user, which needs FI_RDMO_WORKER_SECRET_FILE";
  } else if (step.outcome == Handshake::Outcome::kPending) {
    outbox().send(step.reply, {});
  } else {
    cipher_ = handshake_->cipher();
    handshake_.reset();
    channel()->admit();
  }
  return refusal == nullptr;
}

// The kernel has told the worker, and will not tell us or the next one.
bool WorkerSession::on_sync_failed(Bytes frame) {
  control::Command news{};
  if (!parse_whole(frame, news)) return false;
  if (const auto found = lent.find(news.object); found != lent.end() && found->second.durable_file)
    found->second.durable_file->fail();
  return true;
}

// The access has passed its checks.
void WorkerSession::relay_on_device(Lent& region, const control::Relay& relay, Bytes data) {
  if (!region.stager) {
    std::erase_if(stagers_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<device::Stager>& shared = stagers_[&region.device_memory->backend()];
    region.stager = shared.expired() ? std::make_shared<device::Stager>() : shared.lock();
    shared = region.stager;
  }
  device::Extents extents;
  extents.add(region.device_memory, relay.address, relay.length);
  device::Flow flow(*region.stager, std::move(extents));
  std::vector<std::byte> loaded(relay.length - data.size());
  flow.write(0, data);
  refused_last_relay_ = !flow.read(loaded);
  const iovec result{loaded.data(), refused_last_relay_ ? 0 : loaded.size()};
  outbox().send(bytes_of(control::Relay{.type = Type::kRelayed,
                                        .copy_failed = static_cast<uint8_t>(refused_last_relay_),
                                        .length = refused_last_relay_ ? 0 : relay.length}),
                {&result, 1, result.iov_len});
}

bool WorkerSession::on_relay(Bytes frame) {
  control::Relay relay{};
  if (!take(frame, relay) || relay.length > kSegmentBytes) return false;
  const bool stores = relay.type == Type::kStore;
  if (frame.size() != (stores ? relay.length : 0)) return false;
  const auto found = lent.find(relay.region);
  const bool in_bounds = found != lent.end() && (found->second.writable || !stores) &&
                         within(relay.address - address_of(found->second.memory.data()), relay.length,
                                found->second.memory.size());
  std::byte* at = pointer_at(relay.address);
  const bool wanted = in_bounds && (relay.follows == 0 || !refused_last_relay_);
  if (wanted && found->second.device_memory) {
    relay_on_device(found->second, relay, frame);
    return true;
  }
  const bool allowed =
      wanted && found->second.backing.populate(found->second.memory, {at, relay.length}, stores);
  refused_last_relay_ = !allowed;
  const bool by_words = (relay.address | relay.length) % sizeof(uint64_t) == 0;
  if (allowed && stores && by_words && relay.length == sizeof(uint64_t)) {
    LocalMemory::publish_word(at, load<uint64_t>(frame.data()));
  } else if (allowed && stores) {
    LocalMemory::write(at, frame);
  }
  iovec loaded{at, allowed && !stores ? relay.length : 0};
  // A log's header, whose head a consumer may be storing.
  std::array<uint64_t, 32> words{};
  if (by_words && loaded.iov_len <= sizeof words) {
    for (size_t i = 0; i < loaded.iov_len / sizeof(uint64_t); ++i)
      words[i] = LocalMemory::load_word(at + i * sizeof(uint64_t));
    loaded.iov_base = words.data();
  }
  outbox().send(bytes_of(control::Relay{.type = Type::kRelayed,
                                        .no_space = static_cast<uint8_t>(wanted && !allowed),
                                        .length = allowed ? relay.length : 0}),
                {&loaded, 1, loaded.iov_len});
  return true;
}

}  // namespace rdmo
