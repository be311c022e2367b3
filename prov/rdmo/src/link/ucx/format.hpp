// What a UCX channel sends.
//
// On its bootstrap socket each side sends an Offer, the dialler first. Messages then go by UCX. A side that
// closes repeats the unacknowledged ones on the socket, header and payload as a frame each, since UCX cannot
// finish sending without the peer's help.
#pragma once

#include "link/link.hpp"

namespace rdmo::ucx {

// The address of the sender's UCX worker follows this.
struct Offer {
  uint32_t version = 1;
  uint32_t channel = 0;  // The id to put in the headers of messages to this side.
};
static_assert(Plain<Offer> && sizeof(Offer) == 8);

enum class MessageKind : uint32_t {
  kAcknowledgement,  // Has no number and no payload.
  kFrame,
  kKey,     // The payload is a KeyRange and UCX's packed key.
  kRevoke,  // The payload is the key's 8 bytes.
};

struct MessageHeader {
  uint32_t channel;
  MessageKind kind;
  uint64_t number;
  uint64_t received;  // How many of the other side's messages have been delivered.
};
static_assert(Plain<MessageHeader> && sizeof(MessageHeader) == 24);

// The memory that a key opens.
struct KeyRange {
  uint64_t key;
  uint64_t address;
  uint64_t length;
};
static_assert(Plain<KeyRange> && sizeof(KeyRange) == 24);

// No frame is sent while this much is unacknowledged. It stays within the credit of UCX's RC transport, so
// that puts and gets never queue behind messages for a stopped peer.
inline constexpr size_t kWindowMessages = 64;
inline constexpr size_t kWindowBytes = 256 * kKiB;

inline constexpr size_t kAcknowledgeMessages = kWindowMessages / 4;
inline constexpr size_t kAcknowledgeBytes = 32 * kKiB;

// UCX calls a send over TCP complete even if it still holds part of it. It holds nothing while so little is
// unacknowledged, since the two sockets' buffers take that much.
inline constexpr size_t kBufferedBytes = 96 * kKiB;
static_assert(kAcknowledgeBytes < kBufferedBytes, "a peer that has read everything lets a channel drain");

}  // namespace rdmo::ucx
