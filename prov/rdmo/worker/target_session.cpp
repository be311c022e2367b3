#include "worker/target_session.hpp"

#include <rdma/fi_errno.h>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::worker {

using control::Type;

TargetSession::TargetSession(WorkerContext& context, LinkSet& links, PendingWork& pending,
                             std::unique_ptr<Channel> channel)
    : ControlChannel(links, pending, std::move(channel)), context_(context) {}

// The channel's jobs point into the tenant.
TargetSession::~TargetSession() { hang_up(); }

bool TargetSession::on_handshake(Bytes frame) {
  const AuthKey& secret = context_.options.secret;
  if (!handshake_)
    handshake_.emplace(Handshake(Party::kAcceptor, {.protocol = Protocol::kControl, .auth_key = secret}, {}));
  const Handshake::Step step = handshake_->on_frame(frame);
  if (!step.reply.empty()) outbox().send(step.reply, {});
  if (step.outcome != Handshake::Outcome::kProved) return !step.refused();
  welcome_due_ = secret.present() || (neighbour() != nullptr && neighbour()->same_user());
  return welcome_due_;
}

bool TargetSession::on_control(Bytes frame) {
  if (!tenant_) return on_handshake(frame);
  const auto queue = [&](auto command) {
    if (!parse_whole(frame, command) || commands_.size() >= control::kMaxUnanswered) return false;
    if constexpr (requires { command.secrets(); }) cipher_.decrypt(command);
    commands_.emplace_back(command);
    return true;
  };
  control::Command credit{};
  switch (load<Type>(frame.data())) {
    case Type::kRelayed:
      return tenant_->memory().on_relayed(frame);
    case Type::kNoticeCredit:
      return parse_whole(frame, credit) && tenant_->add_credit(credit.object, credit.value);
    case Type::kDrain:
      return drain_due_ = frame.size() == sizeof(control::Drain);
    case Type::kOpenEndpoint:
      return queue(control::OpenEndpoint{});
    case Type::kRegister:
      return queue(control::Register{});
    default:
      return queue(control::Command{});
  }
}

void TargetSession::admit(bool may_admit) {
  welcome_due_ = false;
  cipher_ = handshake_->cipher();
  const int error = context_.draining ? FI_ESHUTDOWN : (may_admit ? 0 : FI_ENOSPC);
  if (error == 0) {
    tenant_ = std::make_unique<Tenant>(context_, outbox());
    channel()->admit();
    if (neighbour() != nullptr) neighbour()->keep_descriptors();
  } else if (error == FI_ENOSPC) {
    log_warn("a target was refused: --max-targets is reached");
  }
  outbox().send(handshake_->welcome());
  outbox().send(control::Answer{.error = error});
}

void TargetSession::run_simple(const control::Command& command) {
  if (command.type == Type::kCloseEndpoint) return tenant_->close_endpoint(command.object, command.serial);
  if (command.type == Type::kRevoke) return tenant_->revoke(command.object, command.serial);
  if (command.type != Type::kCount || !tenant_->bind_counter(command.object, command.value))
    return fail(EPROTO);
  if (command.serial != 0) outbox().send(control::Answer{.serial = command.serial});
}

void TargetSession::run(const Command& command) {
  if (const auto* simple = std::get_if<control::Command>(&command)) return run_simple(*simple);
  control::Answer answer{.serial = std::visit([](const auto& each) { return each.serial; }, command)};
  try {
    if (const auto* endpoint = std::get_if<control::OpenEndpoint>(&command)) {
      answer.ports = tenant_->ports_for(*endpoint);
      answer.listens = tenant_->open_endpoint(*endpoint, neighbour());
    } else {
      answer.method = tenant_->add_region(std::get<control::Register>(command), neighbour());
      answer.cma_refused = static_cast<uint8_t>(answer.method == control::AccessMethod::kRelay &&
                                                std::get<control::Register>(command).on_device == 0 &&
                                                neighbour() != nullptr && neighbour()->is_cma_refused());
    }
  } catch (const Error& error) {
    log_warn("a target's command was refused: %s", error.what());
    answer.error = error.fi_errno();
  }
  outbox().send(answer);
}

unsigned TargetSession::serve(bool may_admit) {
  unsigned work = 0;
  try {
    if (welcome_due_ && alive()) admit(may_admit);
    for (; !commands_.empty() && alive(); commands_.pop_front(), ++work) run(commands_.front());
    if (tenant_ && tenant_->has_lost_file() && alive()) {
      log_warn("a target was dropped: one of its files has shrunk, or cannot be read");
      fail(EIO);
    }
    if (tenant_ && (drain_due_ || context_.draining)) tenant_->drain();
    // The target takes this for its leave to execute.
    if (tenant_ && tenant_->is_drained()) disconnect();
  } catch (const std::bad_alloc&) {
    fail(ENOMEM);
  }
  if (!alive() && channel() != nullptr) {
    if (error() == EPROTO)
      log_warn("a connection was dropped: %s", tenant_ ? "a malformed command" : "it did not prove itself");
    hang_up();
    if (tenant_) tenant_->on_target_lost();
    ++work;
  }
  return work + (tenant_ ? tenant_->finish_closes() : 0);
}

}  // namespace rdmo::worker
