// The frames that endpoints exchange over any link. See docs/formats.md. One-sided requests are in
// request.hpp, and the first frames of a connection in handshake.hpp.
#pragma once

#include <tuple>

#include "wire/address.hpp"
#include "wire/fault.hpp"

namespace rdmo {

inline constexpr uint16_t kWireVersion = 2;

// The first byte of every frame.
enum class FrameType : uint8_t {
  kHello = 1,
  kWelcome,
  kBye,
  kCredit,
  kEager,
  kSar,
  kRendezvous,
  kRequest,
  kPull,
  kData,
  kBody,
  kDone,
  kFail,
  kKeyQuery,
  kKeyReply,
  kKeyRevoke,
  kServer,
  kChallenge,
  kProof,
  kMap,
  kCreditQuery,
  kSeenQuery,
  kSeen,
  kServerQuery,
  kDisconnect,
  kKeepOpen,
  kResults,
  kLendQuery,
  kLent,
  kCollective,
  kHandles,
  kCopied,
  kUnmap,
  kAbort,
};

// Names an operation to the endpoint that started it.
using OpId = uint32_t;

// A message's position is the credit that it and all earlier ones on its connection have cost.
// kSeen: the messages up to there are in their receives, or are unexpected.
// kBye: they have arrived, and no later one will. The endpoint ends the connection, and has not died.
// kDisconnect: they have arrived, and the sender asks for kBye. It starts nothing until that or kKeepOpen
// comes.
struct PositionFrame {
  FrameType type;
  std::array<uint8_t, 7> unused{};
  uint64_t position = 0;
};

enum CreditFlags : uint8_t {
  kHeadersOnly = 1,  // Until the next grant, a message of over kNeverPulledBytes is to go by rendezvous.
};

// kCredit: grants that much, once when the connection opens and then once for each kCreditQuery.
// kCreditQuery: asks for more. The answer waits until the sender has that much in all, or has enough
// for a rendezvous in the place of such a message.
struct CreditFrame {
  FrameType type = FrameType::kCredit;
  uint8_t flags = 0;
  std::array<uint8_t, 2> unused{};
  uint32_t bytes = 0;
};

// kSeenQuery: asks for kSeen. kServerQuery: asks for kServer, once the receiver has no worker.
// kKeepOpen: refuses a kDisconnect.
struct QueryFrame {
  FrameType type;
};

enum MessageFlags : uint8_t {
  kTagged = 1,
  kHasData = 2,
  kAckArrival = 4,    // Asks for kDone once the receiver has the whole message.
  kAckMatch = 8,      // Asks for kDone once a posted receive has the whole message.
  kQueriesSeen = 16,  // As if a kSeenQuery followed.
  kOffered = 32,      // In place of a kSar's first segment are Sources, which are on offer: see Channel.
};

// Begins a message. After it, kEager has the data. kSar has the length and the first segment, and kData
// frames bring the rest unasked.
// kRendezvous has the length, and then Sources or nothing.
struct MessageHeader {
  FrameType type;
  uint8_t flags;
  uint16_t unused;
  OpId id;
  uint64_t tag;
  uint64_t data;
};
static_assert(sizeof(MessageHeader) == 24, "a ring's stamp, this and 32 bytes of data share a cache line");

// Stores word by word, so that a header that is in registers stays there.
RDMO_INLINE void store_header(std::byte* to, const MessageHeader& header) noexcept {
  static_assert(offsetof(MessageHeader, flags) == 1 && offsetof(MessageHeader, id) == 4);
  store(to, static_cast<uint64_t>(header.type) | uint64_t{header.flags} << 8 | uint64_t{header.id} << 32);
  store(to + offsetof(MessageHeader, tag), header.tag);
  store(to + offsetof(MessageHeader, data), header.data);
}

// A buffer of the sender's that the receiver may read by CMA or RDMA.
struct Source {
  uint64_t address;
  uint64_t length;
  uint64_t key;
};

// In place of a Source's key: the sender pins the buffer piece by piece, as kLendQuery asks.
inline constexpr uint64_t kLentInPieces = UINT64_MAX;

// kLendQuery: asks for the piece of an operation's data that begins at `offset`, and gives back all but the
// latest one. kLent: that piece. If it is empty, the receiver has to ask for a stream.
struct LendFrame {
  FrameType type;
  std::array<uint8_t, 3> unused{};
  OpId id = 0;
  uint64_t offset = 0;
  Source piece{};
};

// Asks for an operation's data from `offset` up to `end`.
struct PullFrame {
  FrameType type = FrameType::kPull;
  uint8_t takes_handles = 0;  // Handles may come in place of the data. The offset is 0.
  std::array<uint8_t, 2> unused{};
  OpId id = 0;
  uint64_t offset = 0;
  uint64_t end = 0;
};

enum DataFlags : uint8_t {
  kReply = 1,     // The result of the receiver's operation, not the data of the sender's.
  kLast = 2,      // The operation's last data, which also stands for kDone.
  kAskedFor = 4,  // It answers a kPull, so the receiver knows the id, or has no more use for the data.
};

// After this header, kData has the data, and kBody has the length of the link's body that follows.
struct DataHeader {
  FrameType type;
  uint8_t flags;
  uint16_t unused;
  OpId id;
  uint64_t offset;
};

// Stands in place of an operation's data, or with kReply of its result, which the receiver is to copy from a
// device. So many DeviceHandles follow, and then the DeviceRuns, each of which lies in one of those.
struct HandlesHeader {
  FrameType type = FrameType::kHandles;
  uint8_t flags = 0;
  uint16_t handles = 0;
  OpId id = 0;
};
struct DeviceRun {
  uint64_t address;
  uint64_t bytes;
};

// kCopied: answers the Handles of a result. Unless it says `yes`, the result has to be streamed.
// kAbort: the operation's data cannot be read from its device, and no more of it comes.
struct DeviceFrame {
  FrameType type;
  uint8_t yes = 0;
  std::array<uint8_t, 2> unused{};
  OpId id = 0;
};

// Operations whose ids follow each other.
struct IdRun {
  OpId first;
  uint32_t count = 1;
};

// The results of these operations follow, all of one size. They have succeeded.
struct ResultsHeader {
  FrameType type = FrameType::kResults;
  std::array<uint8_t, 7> unused{};
  IdRun ids{};
};

// The IdRuns of operations that have succeeded follow this header.
struct DoneHeader {
  FrameType type = FrameType::kDone;
  std::array<uint8_t, 3> unused{};
};

// Which of the initiator's strict logs the executor holds stopped, after an append has failed.
enum class Stopped : uint8_t { kNone, kSome, kUnknown };

struct FailFrame {
  FrameType type = FrameType::kFail;
  Reason reason = Reason::kNone;
  uint16_t piece = 0;
  OpId id = 0;
  Stopped stopped = Stopped::kUnknown;
  std::array<uint8_t, 7> unused{};
  uint64_t value = 0;  // For the error entry's data, such as where a log's tail is.
};

// kKeyQuery: may my NIC use this region? kKeyRevoke: your NIC and your mapping must stop using it.
// kUnmap: drop your mapping of the device memory with this DeviceHandle::allocation.
struct KeyFrame {
  FrameType type;
  std::array<uint8_t, 7> unused{};
  uint64_t key = 0;
};

struct KeyReplyFrame {
  FrameType type = FrameType::kKeyReply;
  uint8_t access = 0;  // PinAccess bits; none if the executor must serve it.
  uint8_t on_device = 0;
  std::array<uint8_t, 5> unused{};
  uint64_t key = 0;
  uint64_t origin = 0;   // The RMA address of the first byte,
  uint64_t address = 0;  // and its virtual address.
  uint64_t length = 0;
  uint64_t remote_key = 0;
};

// A region that the receiver may map. Its allocation's descriptor was passed before this frame.
struct MapFrame {
  FrameType type = FrameType::kMap;
  uint8_t rights = 0;
  std::array<uint8_t, 6> unused{};
  uint64_t key = 0;
  uint64_t origin = 0;
  uint64_t length = 0;
  uint64_t offset = 0;  // Where the region starts in the allocation.
  uint64_t allocation_bytes = 0;
};

// Who executes the sender's one-sided requests.
enum class Executes : uint8_t {
  kTarget,   // The sender does, and never has a worker.
  kWorker,   // The worker that the frame names does.
  kStandIn,  // The sender does, until it sends kRecall.
  kNobody,   // The sender is between executors, and answers a ServerQuery once it has one.
  kRecall,   // The sender, a stand-in or a worker, is to get no more requests.
};

struct ServerFrame {
  FrameType type = FrameType::kServer;
  Executes who = Executes::kTarget;
  NetAddress worker{};
  Secret secret{};

  auto secrets() noexcept { return std::tie(secret); }
};

// False unless the frame is exactly one T.
template <Plain T>
[[nodiscard]] bool parse_whole(Bytes frame, T& value) noexcept {
  return frame.size() == sizeof value && take(frame, value);
}

}  // namespace rdmo
