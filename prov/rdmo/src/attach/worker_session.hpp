// The target's end of one connection to a worker. Attachment's mutex covers it.
#pragma once

#include <unordered_map>

#include "device/stager.hpp"
#include "os/backing.hpp"
#include "os/durable_file.hpp"
#include "proto/core/control_channel.hpp"
#include "wire/control.hpp"
#include "wire/handshake.hpp"

namespace rdmo {

class WorkerSession final : public ControlChannel {
 public:
  // A region that the worker may touch.
  struct Lent {
    MutableBytes memory;
    bool writable = false;
    std::shared_ptr<void> owner{};  // Keeps a notice board alive for as long as the worker may write to it.
    std::unique_ptr<Pin> pin{};
    Backing backing{};
    std::shared_ptr<DurableFile> durable_file{};
    std::shared_ptr<const device::Memory> device_memory{};  // Then `memory` has a device's addresses.
    std::shared_ptr<device::Stager> stager{};
  };

  WorkerSession(LinkSet& links, PendingWork& pending, std::unique_ptr<Channel> channel,
                const AuthKey& secret);

  using ControlChannel::channel;
  using ControlChannel::fail;
  using ControlChannel::neighbour;

  // Sends a command.
  template <Plain Frame>
  void send(Frame frame) {
    if constexpr (requires { frame.secrets(); }) cipher_.encrypt(frame);
    outbox().send(frame);
  }

  // On return a worker on another host can touch nothing. One on this host has seen us go, or has gone
  // itself.
  void end() noexcept;

  // Why the handshake failed, if the worker was there.
  const char* refusal = nullptr;
  // The worker takes no new requests, and will hang up.
  bool draining = false;
  // An entry, by serial, for each command that somebody waits for. The handshake has serial 0.
  std::unordered_map<uint64_t, std::optional<control::Answer>> answers;
  std::unordered_map<uint64_t, Lent> lent;

 private:
  bool on_control(Bytes frame) override;
  bool on_handshake(Bytes frame);
  bool on_relay(Bytes frame);
  void relay_on_device(Lent& region, const control::Relay& relay, Bytes data);
  bool on_sync_failed(Bytes frame);

  const bool has_secret_;
  std::optional<Handshake> handshake_;  // Empty once the worker has proved itself.
  Cipher cipher_;
  bool refused_last_relay_ = false;
  std::unordered_map<const device::Backend*, std::weak_ptr<device::Stager>> stagers_;  // Those of `lent`.
};

}  // namespace rdmo
