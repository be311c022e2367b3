// SPDX-License-Identifier: BSD-2-Clause
// Both ends of a new connection prove that they have the same auth key, between Hello and Welcome.
//
// The acceptor sends a nonce. The dialler answers with a nonce and a proof of its own, and only then gets the
// acceptor's proof, so a caller learns nothing that would let it test guesses.
#pragma once

#include "proto/outbox.hpp"
#include "wire/keys.hpp"

namespace rdmo {

class KeyCheck {
 public:
  enum class Role : uint8_t { kDialler, kAcceptor };
  enum class Outcome : uint8_t { kPending, kProved, kFailed };

  // The Hello has been sent or received.
  KeyCheck(Role role, const AuthKey& key, const HelloFrame& hello, Outbox& outbox);

  [[nodiscard]] Outcome on_frame(Bytes frame, Outbox& outbox);
  [[nodiscard]] const HelloFrame& hello() const noexcept { return transcript_.hello; }

 private:
  struct Transcript {
    HelloFrame hello;
    control::Nonce acceptors{};
    control::Nonce diallers{};
    uint64_t prover = 0;
  };

  [[nodiscard]] control::Mac proof_of(Role prover) noexcept;

  const Role role_;
  const AuthKey key_;
  Transcript transcript_;
  bool challenged_ = false;
};

}  // namespace rdmo
