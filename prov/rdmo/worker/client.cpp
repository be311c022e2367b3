#include "worker/client.hpp"

#include <rdma/fi_errno.h>

#include "os/error.hpp"
#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo::worker {

using control::Type;

Client::Client(Premises& premises, LinkSet& links, Agenda& agenda, std::unique_ptr<Channel> channel)
    : ControlChannel(links, agenda, std::move(channel)),
      premises_(premises),
      nonce_(random_value<control::Nonce>()) {}

// The channel's jobs point into the tenant.
Client::~Client() { hang_up(); }

bool Client::on_handshake(Bytes frame) {
  using Prover = SharedSecret::Prover;
  const SharedSecret& secret = premises_.options.secret;
  control::Handshake theirs{};
  if (!parse_whole(frame, theirs)) return false;
  if (stage_ == Stage::kNew && theirs.type == Type::kHello) {
    // Even to another version, which then sees ours and can say so.
    targets_nonce_ = theirs.nonce;
    outbox().send(control::Handshake{.type = Type::kChallenge,
                                     .has_secret = secret.present(),
                                     .nonce = nonce_,
                                     .proof = secret.prove(Prover::kWorker, targets_nonce_, nonce_)});
    stage_ = Stage::kChallenged;
    return true;
  }
  if (stage_ != Stage::kChallenged || theirs.type != Type::kProof || theirs.version != control::kVersion)
    return false;
  stage_ = Stage::kProved;
  return secret.present() ? secret.proves(theirs.proof, Prover::kTarget, targets_nonce_, nonce_)
                          : neighbour() != nullptr && neighbour()->same_user();
}

bool Client::on_control(Bytes frame) {
  if (!tenant_) return on_handshake(frame);
  const auto queue = [&](auto command) {
    if (!parse_whole(frame, command) || commands_.size() >= control::kMaxUnanswered) return false;
    commands_.emplace_back(command);
    return true;
  };
  control::Command credit{};
  switch (load<Type>(frame.data())) {
    case Type::kRelayed:
      return tenant_->memory().on_relayed(frame);
    case Type::kNoticeCredit:
      return parse_whole(frame, credit) && tenant_->add_credit(credit.object, credit.value);
    case Type::kOpenEndpoint:
      return queue(control::OpenEndpoint{});
    case Type::kRegister:
      return queue(control::Register{});
    default:
      return queue(control::Command{});
  }
}

void Client::admit(bool may_admit) {
  stage_ = Stage::kAnswered;
  if (may_admit) {
    tenant_ = std::make_unique<Tenant>(premises_, outbox());
    channel()->admit();
    if (neighbour() != nullptr) neighbour()->keep_descriptors();
  } else {
    log_warn("a target was refused: --max-targets is reached");
  }
  outbox().send(control::Answer{.error = may_admit ? 0 : FI_ENOSPC});
}

void Client::run_simple(const control::Command& command) {
  if (command.type == Type::kCloseEndpoint) return tenant_->close_endpoint(command.object, command.serial);
  if (command.type == Type::kRevoke) return tenant_->revoke(command.object, command.serial);
  if (command.type != Type::kCount) return fail(EPROTO);
  tenant_->bind_counter(command.object, command.value);
  outbox().send(control::Answer{.serial = command.serial});
}

void Client::run(const Command& command) {
  if (const auto* simple = std::get_if<control::Command>(&command)) return run_simple(*simple);
  control::Answer answer{.serial = std::visit([](const auto& each) { return each.serial; }, command)};
  try {
    if (const auto* endpoint = std::get_if<control::OpenEndpoint>(&command)) {
      answer.listens = tenant_->open_endpoint(*endpoint);
    } else {
      answer.way = tenant_->add_region(std::get<control::Register>(command), neighbour());
    }
  } catch (const Error& error) {
    log_warn("a target's command was refused: %s", error.what());
    answer.error = error.fi_errno();
  }
  outbox().send(answer);
}

unsigned Client::serve(bool may_admit) {
  unsigned work = 0;
  try {
    if (stage_ == Stage::kProved && alive()) admit(may_admit);
    for (; !commands_.empty() && alive(); commands_.pop_front(), ++work) run(commands_.front());
  } catch (const std::bad_alloc&) {
    fail(ENOMEM);
  }
  if (!alive() && channel() != nullptr) {
    if (error() == EPROTO)
      log_warn("a connection was dropped: %s", tenant_ ? "a malformed command" : "it did not prove itself");
    hang_up();
    if (tenant_) tenant_->vacate();
    ++work;
  }
  return work + (tenant_ ? tenant_->settle() : 0);
}

}  // namespace rdmo::worker
