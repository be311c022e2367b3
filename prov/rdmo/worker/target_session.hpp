// The worker's end of a connection from a target: it admits the target, and takes its commands.
#pragma once

#include <variant>

#include "proto/core/control_channel.hpp"
#include "wire/handshake.hpp"
#include "worker/tenant.hpp"

namespace rdmo::worker {

class TargetSession final : public ControlChannel {
 public:
  TargetSession(WorkerContext& context, LinkSet& links, PendingWork& pending,
                std::unique_ptr<Channel> channel);
  ~TargetSession();

  // Runs the queued commands. They open and close engines, so this is called outside any round of progress.
  // `may_admit` says whether there is room for another target.
  unsigned serve(bool may_admit);
  void disconnect() noexcept { fail(ECONNRESET); }

  // Null until the target is admitted.
  [[nodiscard]] Tenant* tenant() const noexcept { return tenant_.get(); }
  [[nodiscard]] bool gone() const noexcept { return channel() == nullptr && (!tenant_ || tenant_->empty()); }

 private:
  using Command = std::variant<control::OpenEndpoint, control::Register, control::Command>;

  bool on_control(Bytes frame) override;
  bool on_handshake(Bytes frame);
  void admit(bool may_admit);
  void run(const Command& command);
  void run_simple(const control::Command& command);

  WorkerContext& context_;
  std::optional<Handshake> handshake_;  // Begins with the target's first frame.
  bool welcome_due_ = false;
  bool drain_due_ = false;  // The target has asked for it.
  Cipher cipher_;
  std::deque<Command> commands_;
  std::unique_ptr<Tenant> tenant_;
};

}  // namespace rdmo::worker
