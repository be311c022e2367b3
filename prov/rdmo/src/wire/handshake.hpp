// SPDX-License-Identifier: BSD-2-Clause
// How every connection begins: between endpoints, and from a target to its worker. See docs/formats.md.
//
//   dialler                          acceptor
//   Hello: a fresh public key   -->
//                               <--  Challenge: a fresh public key
//   Proof: who I am, encrypted  -->
//                               <--  Welcome: who I am, encrypted
//
// The connection's keys come from the two public keys, the dialled secret and the auth key. So only one who
// knows those can make or read a Proof or a Welcome, and a recording is of no use, even where the secret is a
// named service's zeros. The dialler proves first, so that a caller gets nothing to test guesses against.
#pragma once

#include <tuple>

#include "os/random.hpp"
#include "wire/frames.hpp"
#include "wire/keys.hpp"

namespace rdmo {

enum class Party : uint8_t { kDialler, kAcceptor };
// Which frames follow the handshake.
enum class Protocol : uint8_t { kPeer, kControl };

// kHello and kChallenge. The first four bytes stay the same in every version.
struct HelloFrame {
  FrameType type = FrameType::kHello;
  uint8_t keyed = 0;  // The sender has an auth key.
  uint16_t version = kWireVersion;
  Protocol protocol = Protocol::kPeer;
  std::array<uint8_t, 3> unused{};
  Key public_key{};
};

// What an endpoint tells a peer about itself. A target and its worker tell nothing.
struct Identity {
  uint64_t incarnation = 0;
  Address address{};

  auto secrets() noexcept { return std::tie(incarnation, address); }
};

// kProof and kWelcome. A Welcome whose `mac` is zeros says that the Proof was wrong.
struct ProofFrame {
  FrameType type;
  std::array<uint8_t, 7> unused{};
  Identity identity{};  // Encrypted.
  Key mac{};
};

// Hides the fields that a frame's secrets() names. One end decrypts the frames that the other has encrypted,
// in the same order.
class Cipher {
 public:
  Cipher() = default;
  Cipher(Party party, const Key& key) noexcept : key_(key), party_(party) {}

  void encrypt(auto& frame) noexcept { apply_to(frame.secrets(), party_, sent_); }
  void decrypt(auto& frame) noexcept {
    apply_to(frame.secrets(), party_ == Party::kDialler ? Party::kAcceptor : Party::kDialler, received_);
  }

 private:
  void apply_to(auto fields, Party sender, uint64_t& count) const noexcept {
    std::apply(
        [&](auto&... each) { (apply(std::as_writable_bytes(std::span(&each, 1)), sender, count++), ...); },
        fields);
  }
  void apply(MutableBytes field, Party sender, uint64_t number) const noexcept;

  Key key_{};
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  Party party_ = Party::kDialler;
};

// One end of one handshake. It sends nothing itself.
class Handshake {
 public:
  // What both ends must have alike.
  struct Credentials {
    Protocol protocol = Protocol::kPeer;
    Secret secret{};  // The secret of the address that was dialled.
    AuthKey auth_key{};
  };

  enum class Outcome : uint8_t {
    kPending,
    kProved,  // The other end has the credentials.
    // The outcomes below end the connection.
    kMalformed,
    kOtherVersion,
    kOtherProtocol,
    kOnlyWeHaveKey,
    kOnlyTheyHaveKey,
    kWrongProof,
  };

  struct Step {
    Outcome outcome;
    // A frame to send unless it is empty, even with a refusal, so that the dialler can say why. It is valid
    // until the next call.
    Bytes reply{};

    [[nodiscard]] bool refused() const noexcept { return outcome > Outcome::kProved; }
  };

  Handshake(Party party, const Credentials& credentials, const Identity& ours,
            const Key& private_key = random_value<Key>()) noexcept;

  // The dialler's first frame.
  [[nodiscard]] const HelloFrame& hello() const noexcept { return our_hello_; }
  [[nodiscard]] Step on_frame(Bytes frame) noexcept;

  // These three need kProved. The acceptor sends its Welcome when it is ready for the dialler's frames.
  [[nodiscard]] const Identity& theirs() const noexcept { return theirs_; }
  [[nodiscard]] const ProofFrame& welcome() const noexcept { return our_proof_; }
  [[nodiscard]] const Cipher& cipher() const noexcept { return cipher_; }

 private:
  enum class Stage : uint8_t { kAwaitingHello, kAwaitingProof, kOver };

  [[nodiscard]] Outcome check_hello(Bytes frame) noexcept;
  [[nodiscard]] Step on_hello(Bytes frame) noexcept;
  [[nodiscard]] Step on_proof(Bytes frame) noexcept;
  [[nodiscard]] bool derive_keys() noexcept;
  void make_proof() noexcept;
  [[nodiscard]] Key mac_of(const ProofFrame& proof) const noexcept;
  [[nodiscard]] bool dials() const noexcept { return party_ == Party::kDialler; }

  Party party_;
  Stage stage_ = Stage::kAwaitingHello;
  Credentials credentials_;
  Key private_key_;
  HelloFrame our_hello_;
  HelloFrame their_hello_;
  ProofFrame our_proof_;
  Identity theirs_;
  Key mac_key_{};
  Cipher cipher_;
};

// Why a peer's connection was dropped, for the log.
const char* describe(Handshake::Outcome refusal) noexcept;

}  // namespace rdmo
