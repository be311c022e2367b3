// SPDX-License-Identifier: BSD-2-Clause
#include "proto/key_check.hpp"

#include <sodium.h>

#include "os/random.hpp"

namespace rdmo {

KeyCheck::KeyCheck(Role role, const AuthKey& key, const HelloFrame& hello, Outbox& outbox)
    : role_(role), key_(key), transcript_{hello} {
  if (role_ == Role::kDialler) return;
  transcript_.acceptors = random_value<control::Nonce>();
  outbox.send(AuthFrame{.type = FrameType::kChallenge, .nonce = transcript_.acceptors});
  challenged_ = true;
}

control::Mac KeyCheck::proof_of(Role prover) noexcept {
  transcript_.prover = static_cast<uint64_t>(prover);
  return key_.sign(bytes_of(transcript_));
}

KeyCheck::Outcome KeyCheck::on_frame(Bytes frame, Outbox& outbox) {
  AuthFrame theirs{};
  if (!parse_whole(frame, theirs) ||
      theirs.type != (challenged_ ? FrameType::kProof : FrameType::kChallenge)) {
    return Outcome::kFailed;
  }
  if (!std::exchange(challenged_, true)) {
    transcript_.acceptors = theirs.nonce;
    transcript_.diallers = random_value<control::Nonce>();
    outbox.send(
        AuthFrame{.type = FrameType::kProof, .nonce = transcript_.diallers, .proof = proof_of(role_)});
    return Outcome::kPending;
  }
  const bool accepts = role_ == Role::kAcceptor;
  if (accepts) transcript_.diallers = theirs.nonce;
  const control::Mac expected = proof_of(accepts ? Role::kDialler : Role::kAcceptor);
  if (sodium_memcmp(theirs.proof.data(), expected.data(), expected.size()) != 0) return Outcome::kFailed;
  if (accepts) outbox.send(AuthFrame{.type = FrameType::kProof, .proof = proof_of(role_)});
  return Outcome::kProved;
}

}  // namespace rdmo
