// What two verbs links tell each other: set-up messages over TCP, and the immediate word of each send.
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
  uint16_t reserved = 0;
};

struct PairAddress {
  uint32_t number = 0;
  uint32_t first_psn = 0;
};

enum class SetupKind : uint32_t { kOffer = 1, kRenew = 2, kRenewed = 3 };

// The dialler sends an offer. The acceptor connects its queue pairs, and answers with its own.
struct Offer {
  SetupKind kind = SetupKind::kOffer;
  PortAddress port;
  PairAddress frames;
  PairAddress requester;  // The pair for the sender's jobs. It is connected to the other side's responder.
  PairAddress responder;
};
static_assert(Plain<Offer> && sizeof(Offer) == 52);

// kRenew names a new requester. kRenewed names its responder, and says that the old one is gone.
struct Renewal {
  SetupKind kind;
  PairAddress pair;
};
static_assert(Plain<Renewal> && sizeof(Renewal) == 12);

// A frame is cut into sends of this size, and one may hold an eager message of 8 KiB with its headers.
inline constexpr size_t kFragmentBytes = 8 * kKiB + 256;
inline constexpr size_t kMaxFragments = 4;
static_assert(kMaxFragments * kFragmentBytes == kMaxFrameBytes && kFragmentBytes % kCacheLine == 0);

// Each fragment spends a credit. An empty send is a grant, and spends none.
inline constexpr uint32_t kCredits = 64;
// The immediate word, big-endian: credits returned, and whether the frame goes on in the next fragment.
inline constexpr uint32_t kCreditMask = 0xffff;
inline constexpr uint32_t kMoreFragments = 0x10000;

}  // namespace rdmo::verbs
