// One-sided requests on the wire. See docs/formats.md.
#pragma once

#include "wire/atomic_types.hpp"
#include "wire/frames.hpp"
#include "wire/limits.hpp"

namespace rdmo {

// Those behind kFlush are calls: what they touch depends on what they read.
enum class Verb : uint8_t {
  kWrite,
  kRead,
  kAtomic,
  kAppend,
  kAppendPointer,
  kFlush,
  kLogCommand,
  kLogQuery,
  kLogFetch,
  kChain,
  kReadingChain  // It has no step that writes.
};

inline constexpr size_t kMaxChainKeys = 4;

// The `op` of a kLogCommand.
enum class LogCommand : uint8_t { kClaim, kTruncate, kClose, kRelease, kCopy };

// Does the result begin with its own length, which may be less than was asked for?
constexpr bool has_sized_result(Verb verb) noexcept { return verb >= Verb::kLogFetch; }

enum RequestFlags : uint8_t {
  kFetch = 1,          // The initiator wants old values or positions.
  kNotify = 2,         // Remote CQ data follows the header.
  kUniform = 4,        // All pieces have the first one's key and count, so the others are an address alone.
  kPulled = 8,         // Sources, or none, stand in place of the data.
  kAsAtomic = 16,      // Posted by fi_atomic*, which the target's completion shows.
  kAfterFailure = 32,  // Since the initiator's last flush, an append has failed on another connection.
  // The initiator does not wait for the request, so it is applied even if the initiator has gone.
  kInjected = 64,
};

// A second byte of flags. The short paths take only kConditional.
enum RequestExtras : uint8_t {
  kSignalSets = 1,     // A Signal follows the CQ data, and its word is set.
  kSignalAdds = 2,     // Likewise, and the value is added.
  kFenced = 4,         // It and all behind it wait until the connection's earlier requests have ended.
  kCommit = 8,         // It is answered once its regions have been synced.
  kConditional = 16,   // It is an append, and the first two Operands follow its pieces.
  kMoved = 32,         // It is a write that a NIC or a device has made already, so it has no data.
  kTakesHandles = 64,  // It is a read, and Handles may come in place of its result.
};

// They follow a call's pieces.
struct Operands {
  static constexpr uint64_t kAnyTail = UINT64_MAX;
  static constexpr size_t kConditionBytes = 2 * sizeof(uint64_t);

  // A chain has the length of its code in place of an epoch.
  [[nodiscard]] size_t code_bytes() const noexcept { return epoch; }

  uint64_t epoch = 0;  // Or a fetch's flags, and in the low half its wait in milliseconds.
  uint64_t position = kAnyTail;
  uint64_t checksum = 0;
  uint64_t result_bytes = 0;
};

// A word that changes once the request's data has landed.
struct Signal {
  uint64_t address;
  uint64_t key;
  uint64_t value;
};

// A range of the target's memory, as in fi_rma_iov and fi_rma_ioc.
struct Piece {
  uint64_t address;
  uint64_t count;  // Elements for an atomic, and otherwise bytes.
  uint64_t key;
};

// Stores word by word, so that a piece that is in registers stays there.
RDMO_INLINE void store_piece(std::byte* to, const Piece& piece) noexcept {
  store(to + offsetof(Piece, address), piece.address);
  store(to + offsetof(Piece, count), piece.count);
  store(to + offsetof(Piece, key), piece.key);
}

// The CQ data, the signal, the pieces and the data follow this header. An atomic's compare operands follow
// all of its other ones.
struct RequestHeader {
  FrameType type;
  Verb verb;
  uint8_t flags;
  uint8_t op;
  OpId id;
  uint8_t datatype;
  uint8_t extras;
  uint16_t pieces;
  uint32_t reserved;

  [[nodiscard]] bool has(RequestFlags flag) const noexcept { return (flags & flag) != 0; }
  [[nodiscard]] bool has(RequestExtras extra) const noexcept { return (extras & extra) != 0; }
  [[nodiscard]] bool signals() const noexcept { return (extras & (kSignalSets | kSignalAdds)) != 0; }
  [[nodiscard]] bool is_append() const noexcept {
    return verb == Verb::kAppend || verb == Verb::kAppendPointer;
  }
  [[nodiscard]] bool is_call() const noexcept { return verb > Verb::kFlush; }
  [[nodiscard]] bool is_chain() const noexcept { return verb >= Verb::kChain; }
  [[nodiscard]] bool compares() const noexcept { return verb == Verb::kAtomic && op >= FI_CSWAP; }
  [[nodiscard]] bool writes() const noexcept { return verb != Verb::kReadingChain && has_data(); }
  [[nodiscard]] bool has_data() const noexcept {
    return verb != Verb::kRead && verb != Verb::kLogQuery && verb != Verb::kLogFetch &&
           (verb != Verb::kAtomic || op != FI_ATOMIC_READ);
  }
  [[nodiscard]] size_t element_bytes() const noexcept {
    return verb == Verb::kAtomic ? datatype_size(datatype) : 1;
  }

  // The pieces that have data: a pointer append's window has none.
  [[nodiscard]] size_t records() const noexcept { return verb == Verb::kAppendPointer ? 1 : pieces; }

  // The pieces, and a signal's word as one more.
  [[nodiscard]] size_t places() const noexcept { return size_t{pieces} + (signals() ? 1 : 0); }

  // What the initiator sends, and gets back, for pieces of `total` bytes.
  [[nodiscard]] size_t data_bytes(size_t total) const noexcept {
    if (!has_data()) return 0;
    return compares() ? 2 * total : total;
  }
  [[nodiscard]] size_t result_bytes(size_t total) const noexcept {
    if (!has(kFetch)) return 0;
    return is_append() ? records() * sizeof(uint64_t) : total;
  }

  [[nodiscard]] size_t piece_bytes() const noexcept {
    return has(kUniform) ? sizeof(Piece) + (pieces - 1) * sizeof(uint64_t) : pieces * sizeof(Piece);
  }

  [[nodiscard]] size_t operand_bytes() const noexcept {
    if (is_call()) return sizeof(Operands);
    return has(kConditional) ? Operands::kConditionBytes : 0;
  }

  [[nodiscard]] RDMO_INLINE bool well_formed() const noexcept {
    if (pieces > kMaxPieces || (has(kUniform) && pieces == 0)) return false;
    if (has(kConditional) && verb != Verb::kAppend) return false;
    switch (verb) {
      case Verb::kWrite:
        return !has(kFetch);
      case Verb::kRead:
        return has(kFetch) && !has(kPulled);
      case Verb::kAtomic:
        if (!has(kFetch)) return atomic_valid(AtomicForm::kPlain, datatype, op);
        return atomic_valid(compares() ? AtomicForm::kCompare : AtomicForm::kFetch, datatype, op);
      case Verb::kAppend:
        return pieces != 0;
      case Verb::kAppendPointer:
        return pieces == 1 || pieces == 2;
      case Verb::kFlush:
        return pieces == 0;
      case Verb::kLogCommand:
      case Verb::kLogQuery:
      case Verb::kLogFetch:
        return pieces == 1 && has(kFetch) && op <= static_cast<uint8_t>(LogCommand::kCopy);
      case Verb::kChain:
      case Verb::kReadingChain:
        return pieces != 0 && pieces <= kMaxChainKeys && has(kFetch) && !has(kUniform);
    }
    return false;
  }
};
static_assert(Plain<RequestHeader> && sizeof(RequestHeader) == 16);

// A request whose parts have been found. The pieces and the data are still in the frame, and unchecked.
struct RequestView {
  RequestHeader header;
  uint64_t cq_data;
  Signal signal;            // If the header has one.
  const std::byte* pieces;  // The operands follow them.
  Bytes data;

  [[nodiscard]] RDMO_INLINE bool parse(Bytes frame) noexcept {
    cq_data = 0;
    if (!take(frame, header) || !header.well_formed()) return false;
    if (header.has(kNotify) && !take(frame, cq_data)) return false;
    if (header.signals() && !(may_signal() && take(frame, signal))) return false;
    const size_t before_data = header.piece_bytes() + header.operand_bytes();
    if (frame.size() < before_data) return false;
    pieces = frame.data();
    data = frame.subspan(before_data);
    return true;
  }

 private:
  [[nodiscard]] bool may_signal() const noexcept {
    return (header.verb == Verb::kWrite || header.verb == Verb::kAppend) &&
           header.has(kSignalSets) != header.has(kSignalAdds);
  }
};

// The header of a request with one piece as two words, which stay in registers.
struct HeaderWords {
  RDMO_INLINE static HeaderWords of(const RequestHeader& header, OpId id) noexcept {
    static_assert(offsetof(RequestHeader, op) == 3 && offsetof(RequestHeader, id) == 4 &&
                  offsetof(RequestHeader, datatype) == 8 && offsetof(RequestHeader, pieces) == 10);
    return {static_cast<uint64_t>(FrameType::kRequest) | static_cast<uint64_t>(header.verb) << 8 |
                uint64_t{header.flags} << 16 | uint64_t{header.op} << 24 | uint64_t{id} << 32,
            header.datatype | uint64_t{header.has(kConditional) ? uint8_t{kConditional} : 0U} << 8 |
                uint64_t{1} << 16};
  }
  [[nodiscard]] OpId id() const noexcept { return static_cast<OpId>(first >> 32); }
  void next_id() noexcept { first += uint64_t{1} << 32; }

  uint64_t first;
  uint64_t second;
};

}  // namespace rdmo
