// What travels on a TCP connection: the dialler's preamble, then records in both directions.
#pragma once

#include <array>

#include "link/link.hpp"

namespace rdmo::tcp {

struct Preamble {
  std::array<char, 4> magic{'r', 'd', 'm', 'o'};
  uint8_t version = 1;
  LinkKind link = LinkKind::kTcp;
  uint16_t reserved = 0;

  bool operator==(const Preamble&) const = default;
};
static_assert(Plain<Preamble> && sizeof(Preamble) == 8);

// A record is this header, the frame, zeros up to a multiple of 8, and the body if it has one.
struct RecordHeader {
  uint32_t frame_bytes;
  uint32_t body_bytes;
};
static_assert(Plain<RecordHeader> && sizeof(RecordHeader) == 8);

inline constexpr size_t kFrameAlignment = 8;
inline constexpr size_t kMaxBodyBytes = size_t{1} << 30;

// Without the body.
constexpr size_t record_bytes(size_t frame_bytes) noexcept {
  return sizeof(RecordHeader) + round_up(frame_bytes, kFrameAlignment);
}

}  // namespace rdmo::tcp
