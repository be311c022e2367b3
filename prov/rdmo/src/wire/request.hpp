// One-sided requests on the wire. See docs/formats.md.
#pragma once

#include "wire/atomic_types.hpp"
#include "wire/frames.hpp"
#include "wire/limits.hpp"

namespace rdmo {

enum class Verb : uint8_t { kWrite, kRead, kAtomic, kAppend, kAppendPointer, kFlush };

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

// The CQ data, the pieces and the data follow this header. An atomic's compare operands follow all of its
// other ones.
struct RequestHeader {
  FrameType type;
  Verb verb;
  uint8_t flags;
  uint8_t op;
  OpId id;
  uint8_t datatype;
  uint8_t unused;
  uint16_t pieces;
  uint32_t reserved;

  [[nodiscard]] bool has(RequestFlags flag) const noexcept { return (flags & flag) != 0; }
  [[nodiscard]] bool is_append() const noexcept {
    return verb == Verb::kAppend || verb == Verb::kAppendPointer;
  }
  [[nodiscard]] bool compares() const noexcept { return verb == Verb::kAtomic && op >= FI_CSWAP; }
  [[nodiscard]] bool writes() const noexcept {
    return verb != Verb::kRead && (verb != Verb::kAtomic || op != FI_ATOMIC_READ);
  }
  [[nodiscard]] size_t element_bytes() const noexcept {
    return verb == Verb::kAtomic ? datatype_size(datatype) : 1;
  }

  // The pieces that have data: a pointer append's window has none.
  [[nodiscard]] size_t records() const noexcept { return verb == Verb::kAppendPointer ? 1 : pieces; }

  // What the initiator sends, and gets back, for pieces of `total` bytes.
  [[nodiscard]] size_t data_bytes(size_t total) const noexcept {
    if (!writes()) return 0;
    return compares() ? 2 * total : total;
  }
  [[nodiscard]] size_t result_bytes(size_t total) const noexcept {
    if (!has(kFetch)) return 0;
    return is_append() ? records() * sizeof(uint64_t) : total;
  }

  [[nodiscard]] size_t piece_bytes() const noexcept {
    return has(kUniform) ? sizeof(Piece) + (pieces - 1) * sizeof(uint64_t) : pieces * sizeof(Piece);
  }

  [[nodiscard]] bool well_formed() const noexcept {
    if (pieces > kMaxPieces || (has(kUniform) && pieces == 0)) return false;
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
    }
    return false;
  }
};
static_assert(Plain<RequestHeader> && sizeof(RequestHeader) == 16);

// A request whose parts have been found. The pieces and the data are still in the frame, and unchecked.
struct RequestView {
  RequestHeader header;
  uint64_t cq_data;
  const std::byte* pieces;
  Bytes data;

  [[nodiscard]] RDMO_INLINE bool parse(Bytes frame) noexcept {
    cq_data = 0;
    if (!take(frame, header) || !header.well_formed()) return false;
    if (header.has(kNotify) && !take(frame, cq_data)) return false;
    if (frame.size() < header.piece_bytes()) return false;
    pieces = frame.data();
    data = frame.subspan(header.piece_bytes());
    return true;
  }
};

// A write or an append of one piece, with its data and no more, read and written as whole words.
class SmallRequest {
 public:
  static constexpr size_t kHeadBytes = sizeof(RequestHeader) + sizeof(Piece);

  // `flags` has at most kAsAtomic and kInjected.
  RDMO_INLINE static void store_head(std::byte* to, Verb verb, uint8_t flags, OpId id,
                                     const Piece& piece) noexcept {
    store(to, first_word(verb, flags) | uint64_t{id} << 32);
    store(to + sizeof(uint64_t), kOnePiece);
    store_piece(to + sizeof(RequestHeader), piece);
  }

  // False unless the frame has one piece and its data.
  [[nodiscard]] RDMO_INLINE bool parse(Bytes frame) noexcept {
    if (frame.size() < kHeadBytes) return false;
    first_word_ = load<uint64_t>(frame.data());
    piece = load<Piece>(&frame[sizeof(RequestHeader)]);
    data = frame.subspan(kHeadBytes);
    return load<uint64_t>(&frame[sizeof(uint64_t)]) == kOnePiece && piece.count == data.size();
  }
  // Has the request this verb, and no flag that changes what the executor does?
  [[nodiscard]] RDMO_INLINE bool is(Verb verb) const noexcept {
    constexpr uint32_t kIgnored = uint32_t{kAsAtomic | kInjected} << 16;
    return (static_cast<uint32_t>(first_word_) & ~kIgnored) == first_word(verb, 0);
  }
  [[nodiscard]] OpId id() const noexcept { return static_cast<OpId>(first_word_ >> 32); }

  Piece piece;
  Bytes data;

 private:
  // A RequestHeader is this word with the id above it, and then kOnePiece.
  static constexpr uint64_t first_word(Verb verb, uint8_t flags) noexcept {
    return static_cast<uint64_t>(FrameType::kRequest) | static_cast<uint64_t>(verb) << 8 |
           uint64_t{flags} << 16;
  }
  static constexpr uint64_t kOnePiece = uint64_t{1} << 16;
  static_assert(offsetof(RequestHeader, verb) == 1 && offsetof(RequestHeader, flags) == 2 &&
                offsetof(RequestHeader, id) == 4 && offsetof(RequestHeader, pieces) == 10);

  uint64_t first_word_;
};

}  // namespace rdmo
