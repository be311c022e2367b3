// What two verbs links tell each other: offers over TCP, control messages, and the immediate word of each
// send.
#pragma once

#include <array>

#include "link/link.hpp"

namespace rdmo::verbs {

struct PortAddress {
  std::array<uint8_t, 16> gid{};
  uint16_t lid = 0;
  uint8_t mtu = 0;       // enum ibv_mtu
  uint8_t ethernet = 0;  // 1: RoCE v2. 0: InfiniBand.
  uint8_t reads = 0;     // Reads and atomics that a queue pair can have in flight, in either role.
  uint8_t atomics = 0;   // 1 if the NIC has atomics.
  uint16_t pkey = 0;
};

inline constexpr uint16_t kFullMember = 0x8000;  // A partition key's top bit.

struct PairAddress {
  uint32_t number = 0;
  uint32_t first_psn = 0;
};

// The dialler sends an offer. The acceptor connects its queue pair, and answers with its own.
struct Offer {
  PortAddress port;
  PairAddress frames;
  uint32_t window = 0;  // The first window of the offer's receiver.
};
static_assert(Plain<Offer> && sizeof(Offer) == 36);

// Sets up the pairs for one side's jobs: its requester, and the other side's responder.
struct Control {
  enum class Kind : uint32_t {
    kRenew = 1,    // Names a new requester, or none. The receiver destroys its old responder, and answers.
    kRenewed = 2,  // Names the new responder, and a word that the requester may read.
    kDenied = 3,   // There is no new responder.
    kReset = 4,    // The responder has failed.
  };

  Kind kind{};
  PairAddress pair{};
  uint32_t word_key = 0;
  uint64_t word_address = 0;
};
static_assert(Plain<Control> && sizeof(Control) == 24);

// A frame is cut into sends of this size, and one may hold an eager message of 8 KiB with its headers.
inline constexpr size_t kFragmentBytes = 8 * kKiB + 256;
inline constexpr size_t kMaxFragments = 4;
static_assert(kMaxFragments * kFragmentBytes == kMaxFrameBytes && kFragmentBytes % kCacheLine == 0);

// A sender's window is the fragments that it may have sent and not heard to be taken. An empty send is a
// grant. Neither that nor a control message counts.
inline constexpr uint32_t kLeastWindow = 2 * kMaxFragments;
inline constexpr uint32_t kMostWindow = 64;

// The immediate word, big-endian: the fragments taken since the last send, the receiver's window, and flags.
inline constexpr uint32_t kCountMask = 0xff;
inline constexpr uint32_t kWindowShift = 8;
inline constexpr uint32_t kMoreFragments = 0x10000;  // The frame goes on in the next fragment.
inline constexpr uint32_t kIsControl = 0x20000;
inline constexpr uint32_t kStarved = 0x40000;  // The sender has waited for its window.
inline constexpr uint32_t kLends = 0x80000;    // The sender has given out a key, so a requester is due.
inline constexpr uint32_t kUnusedBits = 0xfff00000;

}  // namespace rdmo::verbs
