// One channel to a peer, with each protocol's state for it.
#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>

#include "exec/region.hpp"
#include "exec/stopped_logs.hpp"
#include "link/shm/channel.hpp"
#include "proto/intake.hpp"
#include "proto/outbox.hpp"
#include "proto/peer.hpp"
#include "proto/send_window.hpp"
#include "proto/unexpected_queue.hpp"
#include "wire/handshake.hpp"

namespace rdmo {

class Engine;
struct Update;

// What we let the peer's messages cost us.
struct Allowance {
  // Of the latest message that has come: see PositionFrame.
  [[nodiscard]] uint64_t position() const noexcept { return granted - credit; }

  size_t credit = kReserveCredit;  // Granted, and not yet seen spent.
  uint64_t granted = kReserveCredit;
  size_t needed = 0;  // By its latest query.
  size_t held = 0;    // For its unexpected messages.
  size_t window = 0;
  size_t booked = 0;
};

// Something that the peer has asked of us and that takes a while. Whoever began it owns it.
class Task : Immovable {
 public:
  // The connection is lost, and its channel gone. This ends the task.
  virtual void abandon(Fault fault) = 0;
  // As abandon, on a connection that stays for its injects' sake. The task may take its time to end.
  virtual void wind_down(Fault fault) { abandon(fault); }

  ListHook task_hook;

 protected:
  ~Task() = default;
};

// What the peer has told us of one of its regions.
struct RemoteRegion {
  KeyReplyFrame reply;
  bool answered = false;
  unsigned uses_left = 0;  // Until a denial is asked about again.
};

// A neighbour's region, in our address space.
struct MappedRegion : MapFrame {
  MappedRegion(const MapFrame& offer, const Fd& memory)
      : MapFrame(offer), mapping(memory, offer.allocation_bytes) {}
  [[nodiscard]] std::byte* at(uint64_t address) const noexcept {
    return mapping.data() + offset + (address - origin);
  }

  [[nodiscard]] bool holds(const Piece& piece, size_t element_bytes) const noexcept {
    return piece.key == key && piece.address >= origin &&
           within(piece.address - origin, piece.count * element_bytes, length);
  }

  const SharedMapping mapping;
};

class Connection final : public Channel::Receiver, Immovable {
 public:
  enum class State : uint8_t {
    kOpen,
    kDialled,   // We have said Hello, and had no Welcome.
    kStranger,  // The peer has connected, and has not proved itself.
    kGreeted,   // The peer has proved itself, and our Welcome is due.
    kClosed,    // Frames are ignored, and the connection map is about to end it.
    kDeparted,  // The peer has gone, and so has the channel. Its injects have yet to be applied.
  };

  Connection(Engine& engine, Agenda& agenda, std::unique_ptr<Channel> channel)
      : link_kind(channel->link().kind()),
        traits(channel->traits()),
        outbox(agenda, std::move(channel)),
        engine_(engine) {}

  [[nodiscard]] Channel& channel() const noexcept { return *outbox.channel(); }

  // For a connection on the shm link.
  [[nodiscard]] shm::ShmChannel& local() const noexcept { return static_cast<shm::ShmChannel&>(channel()); }
  [[nodiscard]] size_t sar_bytes() const noexcept { return traits.distant ? kDistantSarBytes : kSarBytes; }
  // As Channel's. The shm link is called by its own type, so that a small message's path has no call in it.
  RDMO_INLINE std::byte* reserve(size_t bytes) {
    return link_kind == LinkKind::kShm ? local().reserve(bytes) : channel().reserve(bytes);
  }
  RDMO_INLINE bool commit(size_t bytes, Urgency urgency) {
    return link_kind == LinkKind::kShm ? local().commit(bytes, urgency) : channel().commit(bytes, urgency);
  }
  RDMO_INLINE void mark() const noexcept { link_kind == LinkKind::kShm ? local().mark() : channel().mark(); }

  // If we sent `bytes` more and exited, could an answer that we have asked for destroy some of what we sent?
  [[nodiscard]] RDMO_INLINE bool is_exposed(size_t bytes) const noexcept {
    return traits.resets && (!ops.empty() || window.awaits_frames() || awaits_route) &&
           !channel().passes_on(bytes);
  }

  State state = State::kStranger;
  const LinkKind link_kind;
  const Channel::Traits traits;
  uint64_t serial = 0;  // Counted from 1 in its endpoint, once it is open.
  PeerRef peer;
  SendWindow window;
  uint64_t fence_position = 0;  // Our messages up to here precede a fence.
  Outbox outbox;
  Allowance allowance;
  ListHook starved_hook;
  ListHook leaving_hook;
  ListHook confirm_hook;
  uint64_t confirmed = 0;       // The position in our latest kSeen.
  size_t receives_filling = 0;  // With large messages of the peer's.
  bool awaits_route = false;
  bool owes_route = false;

  // The connection map's.
  ListHook state_hook;
  ListHook all_hook;
  bool was_open = false;
  bool said_bye = false;
  int error = 0;
  size_t next_link = 0;
  uint64_t incarnation = 0;
  Instant greeted_at{};
  std::unique_ptr<Handshake> handshake;  // Until it is open.
  Cipher cipher;

  // Our operations.
  OpList ops;
  OpList sending;
  OpList held;
  OpList exposed;
  ListHook exposed_hook;
  std::unordered_map<uint64_t, RemoteRegion> remote_regions;
  std::unordered_map<uint64_t, MappedRegion> mapped;
  const MappedRegion* last_mapped = nullptr;
  uint64_t revocations = 0;  // The KeyRevoke frames that have come.

  // The peer's.
  List<Task, &Task::task_hook> tasks;
  size_t pending_requests = 0;
  size_t pending_injects = 0;
  List<Unexpected, &Unexpected::connection_hook> unexpected;
  FlatMap<OpId, Intake> intakes;
  bool fed = false;  // Data has come since the intakes last looked.
  // Its appends that wait, by log, and its atomics under null.
  std::unordered_map<const void*, std::list<Update*>> lanes;
  StoppedLogs stopped_logs;
  std::unordered_set<uint64_t> keys_told;
  std::unordered_set<uint64_t> keys_offered;
  bool is_mapper = false;  // RegionTable::mappers knows the peer.

  // Where the link's current body goes: one of these, or nowhere.
  Intake* body_intake = nullptr;
  Op* body_op = nullptr;
  size_t body_left = 0;

 private:
  void on_frame(Bytes frame) override;
  void on_any_frame(Bytes frame);
  void on_request(Bytes frame);
  void on_closed(int reason) override;
  void on_drained() override;
  MutableBytes body_space(size_t left) override;
  void on_body(size_t bytes) override;

  Engine& engine_;
};

}  // namespace rdmo
