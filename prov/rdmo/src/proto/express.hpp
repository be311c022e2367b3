// The usual small operation, in a straight line: one buffer, an open connection, and nothing in the way.
//
// Each function either does exactly what the protocol's own code would, or returns false and has changed
// nothing. That code alone knows about errors, queues and links that are full.
#pragma once

#include "proto/engine.hpp"

namespace rdmo {

class Express {
 public:
  // These take up to kSmallBytes.
  RDMO_INLINE static bool send(Engine& engine, fi_addr_t to, const MessageHeader& header, Bytes data,
                               const Receipt& receipt) noexcept {
    Port& port = engine.port_;
    const Peer* peer = port.peers.known(to);
    if (peer == nullptr || !peer->clear() || !is_local(peer->route)) [[unlikely]]
      return false;
    Connection& route = *peer->route;
    shm::ShmChannel& channel = route.local();
    const size_t cost = kMessageOverheadBytes + data.size();
    const size_t frame_bytes = sizeof header + data.size();
    if (!route.window.covers(cost) || !channel.writer().has_room(frame_bytes) ||
        !port.reporter.has_room(receipt)) [[unlikely]]
      return false;

    std::byte* room = channel.writer().room();
    store_header(room, header);
    copy_small(room + sizeof header, data);
    channel.writer().commit_small(frame_bytes);
    channel.mark();
    route.window.spend(cost);
    port.stats.add(Stat::kShm);
    port.stats.add(Stat::kEager);
    port.stats.add((header.flags & kTagged) != 0 ? Stat::kTaggedSend : Stat::kSend);
    port.reporter.succeed_in_room(receipt);
    channel.wake_peer();
    return true;
  }

  // A write or an append.
  template <Verb Kind>
  RDMO_INLINE static bool request(Engine& engine, fi_addr_t to, uint8_t flags, uint64_t address, uint64_t key,
                                  Bytes data, const Receipt& receipt) noexcept {
    Port& port = engine.port_;
    Peer* peer = port.peers.known(to);
    if (peer == nullptr || !peer->clear() || peer->appends.has_failed()) [[unlikely]]
      return false;
    Connection* route = peer->request_route();
    if (!is_local(route) || (peer->serving != Serving::kItself && port.ordering != Ordering::kBasic))
        [[unlikely]]
      return false;
    const Piece piece{address, data.size(), key};
    if (Kind == Verb::kWrite && !route->mapped.empty())
      return write_mapped(port, *route, piece, data, receipt);
    shm::ShmChannel& channel = route->local();
    const size_t frame_bytes = kRequestHeadBytes + data.size();
    if (!channel.writer().has_room(frame_bytes) || !engine.operations_.has_spare()) [[unlikely]]
      return false;

    const OpId id = engine.operations_.launch_small(*peer, *route, Kind, receipt);
    std::byte* room = channel.writer().room();
    store(room, first_word(Kind, flags) | uint64_t{id} << 32);
    store(room + sizeof(uint64_t), kOnePiece);
    store(room + sizeof(RequestHeader) + offsetof(Piece, address), piece.address);
    store(room + sizeof(RequestHeader) + offsetof(Piece, count), piece.count);
    store(room + sizeof(RequestHeader) + offsetof(Piece, key), piece.key);
    copy_small(room + kRequestHeadBytes, data);
    channel.writer().commit_small(frame_bytes);
    port.stats.add(Stat::kShm);
    port.stats.add(Kind == Verb::kWrite ? Stat::kWrite : Stat::kAppend);
    channel.wake_peer();
    return true;
  }

  // Of any size. `from` may be FI_ADDR_UNSPEC.
  RDMO_INLINE static bool receive(Engine& engine, fi_addr_t from, ReceivePost post) noexcept {
    if (from != FI_ADDR_UNSPEC) {
      post.source = engine.port_.peers.known(from);
      if (post.source == nullptr || post.source->lost) [[unlikely]]
        return false;
    }
    return engine.inbox_.post_at_once(post);
  }

  // Frames on an open connection of any link.
  RDMO_INLINE static bool on_eager(Engine& engine, Connection& connection, Bytes frame) noexcept {
    const size_t length = frame.size() - sizeof(MessageHeader);
    if (length > kSmallBytes) [[unlikely]]
      return false;
    const MessageHeader header{FrameType::kEager,
                               load<uint8_t>(&frame[offsetof(MessageHeader, flags)]),
                               0,
                               0,
                               load<uint64_t>(&frame[offsetof(MessageHeader, tag)]),
                               load<uint64_t>(&frame[offsetof(MessageHeader, data)])};
    const size_t cost = kMessageOverheadBytes + length;
    Port& port = engine.port_;
    if ((header.flags & (kAckArrival | kAckMatch | kQueriesSeen)) != 0 ||
        cost > connection.allowance.credit ||
        !engine.inbox_.receives().complete_first(port, {header, length}, frame.last(length),
                                                 *connection.peer)) [[unlikely]] {
      return false;
    }
    connection.allowance.credit -= cost;
    port.stats.add(Stat::kReceived);
    return true;
  }

  RDMO_INLINE static bool on_request(Engine& engine, Connection& connection, Bytes frame) {
    if (frame.size() < kRequestHeadBytes) [[unlikely]]
      return false;
    const auto first = load<uint64_t>(frame.data());
    const auto piece = load<Piece>(&frame[sizeof(RequestHeader)]);
    const Bytes data = frame.subspan(kRequestHeadBytes);
    Port& port = engine.port_;
    Region* region = port.regions.find(piece.key);
    if (load<uint64_t>(&frame[sizeof(uint64_t)]) != kOnePiece || piece.count != data.size() ||
        region == nullptr || !is_unwatched(port, *region)) [[unlikely]]
      return false;
    const uint64_t offset = piece.address - region->origin;
    if (piece.address < region->origin || offset > region->length) [[unlikely]]
      return false;

    const auto kind = static_cast<uint32_t>(first) & ~(uint32_t{kInjected} << 16);
    if (kind == first_word(Verb::kWrite, 0)) {
      // Allocated memory has to be offered.
      if (data.size() > region->length - offset || region->allocated ||
          !region->backing.is_memory({region->base + offset, data.size()})) [[unlikely]]
        return false;
      copy_bytes(region->base + offset, data.data(), data.size());
    } else if ((kind | first_word(Verb::kWrite, kAsAtomic)) != first_word(Verb::kAppend, kAsAtomic) ||
               !region->backing.is_memory({region->base + offset, region->length - offset}) ||
               !append(engine, connection, region->base + offset, region->length - offset, data)) {
      return false;
    }
    port.stats.add(Stat::kExecuted);
    if (port.offload != nullptr) [[unlikely]]
      port.offload->count_unwatched();
    connection.outbox.done(static_cast<OpId>(first >> 32));
    return true;
  }

 private:
  static constexpr size_t kRequestHeadBytes = sizeof(RequestHeader) + sizeof(Piece);
  // A RequestHeader is this word with the id above it, and then kOnePiece.
  static constexpr uint64_t first_word(Verb verb, uint8_t flags) noexcept {
    return static_cast<uint64_t>(FrameType::kRequest) | static_cast<uint64_t>(verb) << 8 |
           uint64_t{flags} << 16;
  }
  static constexpr uint64_t kOnePiece = uint64_t{1} << 16;
  static_assert(offsetof(RequestHeader, verb) == 1 && offsetof(RequestHeader, flags) == 2 &&
                offsetof(RequestHeader, id) == 4 && offsetof(RequestHeader, pieces) == 10 &&
                Verb::kWrite == Verb{0});

  RDMO_INLINE static bool is_local(const Connection* route) noexcept {
    return route != nullptr && route->link_kind == LinkKind::kShm;
  }

  // May we write to it, with nobody to tell?
  RDMO_INLINE static bool is_unwatched(const Port& port, const Region& region) noexcept {
    return (region.rights & kMayWrite) != 0 && region.open_to(port.realm) && region.counter == nullptr &&
           port.refusal == Reason::kNone && port.reporter.counter(Tally::kRemoteWrite) == nullptr &&
           (port.offload == nullptr || !port.offload->watches(region));
  }

  RDMO_INLINE static bool append(Engine& engine, const Connection& connection, std::byte* at, size_t room,
                                 Bytes data) noexcept {
    LocalMemory memory;
    LogState log;
    const Updating updating(engine.port_.regions.update_lock());
    if (engine.target_.updates().holds_any() || connection.stopped_logs.any() ||
        log.open(memory, at, room) != Reason::kNone || log.plan(data.size()) != Reason::kNone) [[unlikely]]
      return false;
    Executor<LocalMemory>::FromBytes fill(memory, data);
    uint64_t position = 0;
    (void)log.put(memory, data.size(), fill, position);
    log.publish(memory);
    return true;
  }

  RDMO_INLINE static bool write_mapped(Port& port, const Connection& route, const Piece& piece, Bytes data,
                                       const Receipt& receipt) noexcept {
    const MappedRegion* region = route.last_mapped;
    if (region == nullptr || route.peer->requests_in_flight != 0 || (region->rights & kMayWrite) == 0 ||
        !region->holds(piece, 1) || !port.reporter.has_room(receipt) || !Mapped::begin_access(route, *region))
      return false;
    copy_small(region->at(piece.address), data);
    Mapped::end_access(port, route);
    port.stats.add(Stat::kWrite);
    port.reporter.succeed_in_room(receipt);
    return true;
  }
};

}  // namespace rdmo
