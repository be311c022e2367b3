// Checks a request's keys, rights and bounds. Every remote access to a region starts here.
#pragma once

#include <array>

#include <rdma/fi_ext_rdmo.h>

#include "base/iov.hpp"
#include "exec/region.hpp"
#include "wire/request.hpp"

namespace rdmo {

// A request with its pieces found in the target's memory.
struct Access {
  RequestHeader header;
  uint64_t cq_data;
  size_t total;  // The bytes of its records.
  Fault fault;   // The fault of the first bad piece.
  // For each piece: where it lies, and its length. An append's piece lies at its log or pointer word.
  const iovec* extents;
  // For each piece: its region, which is null for a bad piece.
  Region* const* regions;
  // A signal's word stands behind the pieces in both arrays.
  uint64_t signal_value = 0;
  Operands operands{};
  // Null unless pieces may have been cut between a region's buffers. Then `header` counts the parts, and this
  // has each one's place in the request as it was sent.
  const uint16_t* sent_as = nullptr;
  bool on_device = false;  // One of its regions may be. It is a write, a read or an atomic.

  // The regions of the pieces and of the signal.
  [[nodiscard]] std::span<Region* const> all_regions() const noexcept { return {regions, header.places()}; }
  [[nodiscard]] size_t data_bytes() const noexcept { return header.data_bytes(total); }
  [[nodiscard]] size_t result_bytes() const noexcept {
    return header.is_call() ? operands.result_bytes : header.result_bytes(total);
  }
  [[nodiscard]] Buffers buffers() const noexcept { return {extents, header.pieces, total}; }
};

// The Rights that a request needs of its regions.
inline uint8_t rights_needed(const RequestHeader& header) noexcept {
  return (header.writes() ? kMayWrite : 0) | (header.has(kFetch) ? kMayRead : 0) |
         (header.verb == Verb::kAppend ? kMayAppend : 0);
}

// Likewise, for a call.
inline uint8_t rights_for_call(const RequestHeader& header) noexcept {
  if (header.verb != Verb::kLogCommand) return header.verb == Verb::kLogFetch ? kMayRead : 0;
  const auto command = static_cast<LogCommand>(header.op);
  return command == LogCommand::kClaim || command == LogCommand::kCopy ? kMayWrite | kMayAppend : kMayWrite;
}

// Anywhere but at the region's start, an appender could aim at a header that it has forged inside a record.
inline bool may_only_append(const Region& region, uint64_t address, uint8_t rights) noexcept {
  return (rights & kMayAppend) != 0 && (region.rights & (kMayAppend | kMayWrite)) == kMayAppend &&
         address == region.origin && !region.continues;
}

// May an initiator of this realm use these bytes of the region, with these Rights? The region is null if its
// key is unknown.
RDMO_INLINE Reason check_piece(const Region* region, uint64_t realm, uint64_t address, size_t bytes,
                               uint8_t rights) noexcept {
  if (region == nullptr || !region->open_to(realm)) return Reason::kUnknownKey;
  if ((region->rights & rights) != rights && !may_only_append(*region, address, rights)) [[unlikely]]
    return Reason::kNoRight;
  return in_bounds(*region, address, bytes) ? Reason::kNone : Reason::kOutOfBounds;
}

inline constexpr size_t kMaxChainResultBytes = sizeof(fi_rdmo_chain_result) + FI_RDMO_CHAIN_BYTE_BUDGET;

// 0, or why no chain has so much data and such operands.
inline int check_chain_sizes(size_t data_bytes, const Operands& operands) noexcept {
  constexpr size_t kRegisterBytes = sizeof(fi_rdmo_chain_result::regs);
  const size_t code_bytes = operands.code_bytes();
  if (code_bytes > FI_RDMO_CHAIN_CODE_ || data_bytes < kRegisterBytes + code_bytes) return -FI_EINVAL;
  if (data_bytes - kRegisterBytes - code_bytes > FI_RDMO_CHAIN_BYTE_BUDGET ||
      operands.result_bytes > kMaxChainResultBytes)
    return -FI_EMSGSIZE;
  return operands.result_bytes < sizeof(fi_rdmo_chain_result) ? -FI_ETOOSMALL : 0;
}

class AccessChecker : Immovable {
 public:
  explicit AccessChecker(RegionTable& table, uint64_t realm = 0) : finder_(table), realm_(realm) {}

  RDMO_INLINE Region* find(uint64_t key) noexcept { return finder_.find(key); }

  // Checks the request, and fills `access`, which is valid until the next call. False if no initiator could
  // have sent this.
  [[nodiscard]] RDMO_INLINE bool check(const RequestView& request, Access& access) noexcept {
    const RequestHeader& header = request.header;
    access = {header, request.cq_data, 0, {}, extents_.data(), regions_.data()};
    if (header.operand_bytes() != 0) [[unlikely]] {
      std::memcpy(static_cast<void*>(&access.operands), request.pieces + header.piece_bytes(),
                  header.operand_bytes());
      if (header.is_call())
        return header.is_chain() ? check_chain(request, access) : check_call(request, access);
    }
    // Stores to the arrays could change the header, as far as the compiler knows, so the loop reads copies.
    const size_t records = header.records();
    const size_t element_bytes = header.element_bytes();
    const bool uniform = header.has(kUniform);
    const bool appends = header.is_append();
    const uint8_t rights = rights_needed(header);
    const std::byte* next = request.pieces;
    size_t total = 0;
    Piece piece{};
    Region* region = nullptr;
    for (size_t i = 0; i < records; ++i) {
      if (i == 0 || !uniform) {
        piece = load<Piece>(std::exchange(next, next + sizeof piece));
        if (piece.count > kMaxTransferBytes) return false;
        region = find(piece.key);
        if (region == nullptr) [[unlikely]] {
          region = find_on_device(access, piece.key, i);
        } else if (region->next != nullptr) [[unlikely]] {
          return check_in_buffers(request, access);
        }
      } else {
        piece.address = load<uint64_t>(std::exchange(next, next + sizeof piece.address));
      }
      const size_t bytes = piece.count * element_bytes;
      total += bytes;
      const Reason reason = admit(region, piece.address, bytes, appends, rights);
      record(access, i, region, piece.address, bytes, reason);
      if (reason != Reason::kNone && is_bare_notice(header, bytes)) [[unlikely]]
        drop_piece(access);
    }
    if (records != header.pieces) [[unlikely]]
      check_window(access, uniform ? Piece{load<uint64_t>(next), piece.count, piece.key} : load<Piece>(next));
    if (header.signals()) [[unlikely]]
      check_signal(access, request.signal);
    access.total = total;
    return is_within_limit(access);
  }

 private:
  RDMO_INLINE static bool is_within_limit(const Access& access) noexcept {
    return access.total <= (access.header.verb == Verb::kAtomic ? kMaxAtomicBytes : kMaxTransferBytes);
  }

  // An empty write with CQ data touches no memory, so it needs no region.
  static bool is_bare_notice(const RequestHeader& header, size_t bytes) noexcept {
    return bytes == 0 && header.verb == Verb::kWrite && header.has(kNotify) && header.places() == 1;
  }
  static void drop_piece(Access& access) noexcept {
    access.header.pieces = 0;
    access.fault = {};
  }

  // For the request's piece `index`. Null, and the request's fault, if its verb cannot use a device.
  [[gnu::noinline]] Region* find_on_device(Access& access, uint64_t key, size_t index) const noexcept;

  Region* find_buffer(Access& access, size_t index, uint64_t key, uint64_t address) noexcept {
    Region* region = find(key);
    if (region == nullptr) return find_on_device(access, key, index);
    while (region->next != nullptr && address >= region->next->origin) region = region->next;
    return region;
  }

  // Checks a piece, and gives it its pages.
  RDMO_INLINE Reason admit(Region* region, uint64_t address, size_t bytes, bool appends,
                           uint8_t rights) const noexcept {
    // How much of a log is touched is for its header to say.
    const Reason reason = check_piece(region, realm_, address, appends ? 0 : bytes, rights);
    if (reason != Reason::kNone) [[unlikely]]
      return reason;
    // An append's first pages are those of its log's header or its pointer word. The executor sees to the
    // records.
    const MutableBytes rest = region->from(address);
    const size_t touched = appends ? std::min(rest.size(), sizeof(fi_rdmo_log)) : bytes;
    return region->populate(rest.first(touched), (rights & kMayWrite) != 0) ? Reason::kNone
                                                                            : Reason::kNoSpace;
  }

  // As check, from the first piece again, once one has named a region of several buffers.
  [[gnu::noinline]] bool check_in_buffers(const RequestView& request, Access& access) noexcept;
  void place_in_buffers(Access& access, const Piece& piece, size_t& spare) noexcept;

  // A call's piece names its log, and its count is the call's data.
  [[gnu::noinline]] bool check_call(const RequestView& request, Access& access) noexcept {
    const RequestHeader& header = access.header;
    const auto piece = load<Piece>(request.pieces);
    Region* region = find_buffer(access, 0, piece.key, piece.address);
    record(access, 0, region, piece.address, 0,
           check_piece(region, realm_, piece.address, 0, rights_for_call(header)));
    access.total = piece.count;
    const bool copies =
        header.verb == Verb::kLogCommand && header.op == static_cast<uint8_t>(LogCommand::kCopy);
    const size_t result = access.result_bytes();
    if (piece.count > (copies ? kMaxTransferBytes : 0)) return false;
    if (header.verb == Verb::kLogFetch)
      return result >= sizeof(fi_rdmo_records) && result <= kMaxTransferBytes;
    return result == 0 || result == sizeof(fi_rdmo_log_state);
  }

  // A chain has a piece for each key. Its steps check their own accesses.
  [[gnu::noinline]] bool check_chain(const RequestView& request, Access& access) noexcept {
    static_assert(kMaxChainKeys == FI_RDMO_CHAIN_KEYS);
    for (size_t i = 0; i < access.header.pieces; ++i) {
      const auto piece = load<Piece>(request.pieces + i * sizeof(Piece));
      Region* region = find(piece.key);
      if (region == nullptr) region = find_on_device(access, piece.key, i);
      const uint64_t origin = region != nullptr ? region->origin : 0;
      const Reason reason = check_piece(region, realm_, origin, 0, kMayChain);
      // Such a piece's address is the number of the first step that uses it.
      if (reason != Reason::kNone && !access.fault && piece.address - 1 < FI_RDMO_CHAIN_STEPS)
        access.fault = Fault::at_step(reason, static_cast<unsigned>(piece.address));
      record(access, i, region, origin, 0, reason);
      if (i == 0) access.total = piece.count;
    }
    return check_chain_sizes(access.total, access.operands) == 0;
  }

  // A pointer append's second piece, which has no data.
  void check_window(Access& access, const Piece& window) noexcept {
    Region* region = find_buffer(access, 1, window.key, window.address);
    record(access, 1, region, window.address, window.count,
           check_piece(region, realm_, window.address, window.count, kMayWrite));
  }

  void check_signal(Access& access, const Signal& signal) noexcept {
    Region* region = find_buffer(access, access.header.pieces, signal.key, signal.address);
    Reason reason = check_piece(region, realm_, signal.address, sizeof signal.value, kMayWrite);
    if (reason == Reason::kNone) {
      const Bytes word = region->from(signal.address).first(sizeof signal.value);
      if (address_of(word.data()) % word.size() != 0) {
        reason = Reason::kMisaligned;
      } else if (!region->populate(word, true)) {
        reason = Reason::kNoSpace;
      }
    }
    record(access, access.header.pieces, region, signal.address, sizeof signal.value, reason);
    access.signal_value = signal.value;
  }

  RDMO_INLINE void record(Access& access, size_t index, Region* region, uint64_t address, size_t bytes,
                          Reason reason) noexcept {
    if (reason == Reason::kNone) [[likely]] {
      extents_[index] = {region->from(address).data(), bytes};
      regions_[index] = region;
      return;
    }
    extents_[index] = {nullptr, bytes};
    regions_[index] = nullptr;
    if (!access.fault) access.fault = {reason, static_cast<uint16_t>(index)};
  }

  RegionFinder finder_;
  const uint64_t realm_;
  std::array<iovec, kMaxPlaces> extents_;
  std::array<Region*, kMaxPlaces> regions_;
  std::array<uint16_t, kMaxPlaces> sent_as_;
};

}  // namespace rdmo
