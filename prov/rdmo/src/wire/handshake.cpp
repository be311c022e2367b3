// SPDX-License-Identifier: BSD-2-Clause
#include "wire/handshake.hpp"

#include <utility>

#include "wire/sodium.hpp"

namespace rdmo {

void Cipher::apply(MutableBytes field, Party sender, uint64_t number) const noexcept {
  const uint64_t nonce = 2 * number + static_cast<uint64_t>(sender);
  static_assert(sizeof nonce == crypto_stream_chacha20_NONCEBYTES);
  auto* bytes = reinterpret_cast<unsigned char*>(field.data());
  crypto_stream_chacha20_xor(bytes, bytes, field.size(), sodium_bytes(bytes_of(nonce)), key_.data());
}

Handshake::Handshake(Party party, const Credentials& credentials, const Identity& ours,
                     const Key& private_key) noexcept
    : party_(party),
      credentials_(credentials),
      private_key_(private_key),
      our_hello_{.type = dials() ? FrameType::kHello : FrameType::kChallenge,
                 .keyed = credentials.auth_key.present(),
                 .protocol = credentials.protocol},
      our_proof_{.type = dials() ? FrameType::kProof : FrameType::kWelcome, .identity = ours} {
  init_sodium();
  crypto_scalarmult_base(our_hello_.public_key.data(), private_key_.data());
}

Handshake::Step Handshake::on_frame(Bytes frame) noexcept {
  const Stage stage = std::exchange(stage_, Stage::kOver);
  if (stage == Stage::kAwaitingHello) return on_hello(frame);
  return stage == Stage::kAwaitingProof ? on_proof(frame) : Step{Outcome::kMalformed};
}

Handshake::Outcome Handshake::check_hello(Bytes frame) noexcept {
  constexpr size_t kVersionAt = offsetof(HelloFrame, version);
  if (frame.size() < kVersionAt + sizeof kWireVersion) return Outcome::kMalformed;
  if (load<uint16_t>(&frame[kVersionAt]) != kWireVersion) return Outcome::kOtherVersion;
  if (!parse_whole(frame, their_hello_) ||
      their_hello_.type != (dials() ? FrameType::kChallenge : FrameType::kHello)) {
    return Outcome::kMalformed;
  }
  if (their_hello_.protocol != our_hello_.protocol) return Outcome::kOtherProtocol;
  if (their_hello_.keyed == our_hello_.keyed) return Outcome::kPending;
  return our_hello_.keyed != 0 ? Outcome::kOnlyWeHaveKey : Outcome::kOnlyTheyHaveKey;
}

Handshake::Step Handshake::on_hello(Bytes frame) noexcept {
  const Outcome outcome = check_hello(frame);
  if (outcome == Outcome::kMalformed || (dials() && outcome != Outcome::kPending)) return {outcome};
  if (dials() && !derive_keys()) return {Outcome::kMalformed};
  if (outcome == Outcome::kPending) stage_ = Stage::kAwaitingProof;
  if (!dials()) return {outcome, bytes_of(our_hello_)};
  make_proof();
  return {outcome, bytes_of(our_proof_)};
}

Handshake::Step Handshake::on_proof(Bytes frame) noexcept {
  static constexpr ProofFrame kRefusal{.type = FrameType::kWelcome};
  ProofFrame proof{};
  if (!parse_whole(frame, proof) || proof.type != (dials() ? FrameType::kWelcome : FrameType::kProof))
    return {Outcome::kMalformed};
  // The acceptor has put the derivation off, so that a bare Hello costs it less.
  if (!dials() && !derive_keys()) return {Outcome::kMalformed};
  if (crypto_verify_32(proof.mac.data(), mac_of(proof).data()) != 0)
    return {Outcome::kWrongProof, dials() ? Bytes() : bytes_of(kRefusal)};
  theirs_ = proof.identity;
  cipher_.decrypt(theirs_);
  if (!dials()) make_proof();
  return {Outcome::kProved};
}

// False if the other end's public key is one of the few that would make the result known to all.
bool Handshake::derive_keys() noexcept {
  struct Material {
    HelloFrame hello;
    HelloFrame challenge;
    Key shared;
    Secret secret;
    Key auth_key;
  };
  struct Keys {
    Key mac;
    Key cipher;
  };
  Material material{dials() ? our_hello_ : their_hello_, dials() ? their_hello_ : our_hello_, Key(),
                    credentials_.secret, credentials_.auth_key.digest};
  const bool sound =
      crypto_scalarmult(material.shared.data(), private_key_.data(), their_hello_.public_key.data()) == 0;
  const auto keys = digest_of<Keys>(bytes_of(material));
  mac_key_ = keys.mac;
  cipher_ = Cipher(party_, keys.cipher);
  sodium_memzero(private_key_.data(), private_key_.size());
  return sound;
}

void Handshake::make_proof() noexcept {
  cipher_.encrypt(our_proof_.identity);
  our_proof_.mac = mac_of(our_proof_);
}

// The MAC covers the frame's type, so a Proof that is sent back is no Welcome.
Key Handshake::mac_of(const ProofFrame& proof) const noexcept {
  return digest_of<Key>(bytes_of(proof).first(offsetof(ProofFrame, mac)), bytes_of(mac_key_));
}

const char* describe(Handshake::Outcome refusal) noexcept {
  switch (refusal) {
    case Handshake::Outcome::kOtherVersion:
      return "it does not speak this version of the wire protocol";
    case Handshake::Outcome::kOtherProtocol:
      return "it joins an endpoint with the port at which a worker takes its targets";
    case Handshake::Outcome::kOnlyWeHaveKey:
      return "we have an auth key, and it has none";
    case Handshake::Outcome::kOnlyTheyHaveKey:
      return "it has an auth key, and we have none";
    case Handshake::Outcome::kWrongProof:
      return "the two ends differ in the address's secret or in the auth key";
    default:
      return "it did not keep to the handshake";
  }
}

}  // namespace rdmo
