// Engines on fake links, driven as libfabric's objects would drive them.
#pragma once

#include <deque>

#include "fake_link.hpp"
#include "proto/engine.hpp"

namespace rdmo::test {

using Blob = std::vector<std::byte>;

// Different for each salt, and cheap: part of one table, of which it takes at most 1 MiB.
Bytes noise(size_t bytes, uint64_t salt);
inline Blob blob_of(Bytes bytes) { return {bytes.data(), bytes.data() + bytes.size()}; }
inline bool equal(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

struct Event {
  fi_cq_tagged_entry entry;
  fi_addr_t source;
  Failure failure;
  uint64_t place;  // Among its endpoint's entries.
};

// An operation's context, which collects its entries.
struct Ticket {
  [[nodiscard]] bool waits() const { return events.empty(); }
  // Reason::kCount unless it has ended exactly once.
  [[nodiscard]] Reason reason() const {
    return events.size() == 1 ? last().failure.fault.reason : Reason::kCount;
  }
  [[nodiscard]] bool succeeded() const { return reason() == Reason::kNone; }
  [[nodiscard]] const Event& last() const { return events.at(events.size() - 1); }

  int refusal = 0;  // What the call returned.
  std::vector<Event> events;
};

// An operation to post. The memory stays the caller's.
struct Call {
  static Call message(Bytes data, uint64_t tag, uint8_t flags = kTagged);
  static Call write(Bytes data, uint64_t address, uint64_t key);
  static Call read(MutableBytes result, uint64_t address, uint64_t key);
  static Call append(Bytes data, uint64_t key);
  // On 64-bit words. It fetches unless `result` is empty.
  static Call atomic(fi_op op, Bytes operands, MutableBytes result, uint64_t address, uint64_t key);
  static Call flush();

  Call& fenced() {
    post.fence = true;
    return *this;
  }
  Call& injected() {
    post.inject = true;
    return *this;
  }
  // As fi_inject*: no entry, not even for a failure.
  Call& silent() {
    post.completion.entry = CompletionSpec::Entry::kNone;
    return injected();
  }

  Post post{.completion = {nullptr, 0, CounterKind::kNothing, CompletionSpec::Entry::kAlways},
            .data = {},
            .result = {}};
  std::vector<iovec> data;
  std::vector<iovec> result;
  std::vector<Piece> pieces;
};

struct Wanted {
  uint64_t tag = 0;
  uint64_t ignore = 0;
  fi_addr_t source = FI_ADDR_UNSPEC;
  bool tagged = true;
  const void* descriptor = nullptr;
};

// Zeroed memory with its region.
struct Area {
  [[nodiscard]] MutableBytes bytes() const { return {region.base, region.length}; }
  [[nodiscard]] fi_rdmo_log* log() const { return reinterpret_cast<fi_rdmo_log*>(region.base); }

  Block memory;
  Region region;
};

// An endpoint with its domain. What is public may be set before `open`.
class Node : Immovable {
 public:
  Node(LinkOpener opener, fi_addr_t number);

  // Node n has index n in every address vector, whether it exists or not.
  static constexpr fi_addr_t kMax = 8;
  static Address address_of(fi_addr_t number);

  // After a close, it comes back at the same address as another incarnation.
  void open();
  void close();
  unsigned progress();

  // `device` has its buffers if some lie on one.
  Ticket& post(fi_addr_t to, const Call& call, DeviceLists* device = nullptr);
  Ticket& receive(MutableBytes buffer, const Wanted& wanted = {});
  Ticket& receive_many(MutableBytes buffer, size_t minimum, fi_addr_t source = FI_ADDR_UNSPEC);
  Ticket& peek(const Wanted& wanted, Inbox::Peek mode);
  bool receive_claimed(Ticket& claim, MutableBytes buffer, bool discard);
  bool cancel(Ticket& receive);

  Area& expose(uint64_t key, size_t bytes, uint8_t rights = kMayRead | kMayWrite | kMayAppend);
  Area& expose_log(uint64_t key, size_t capacity, uint32_t flags);

  [[nodiscard]] uint64_t stat(Stat which) const { return engine->context().stats().get(which); }

  const fi_addr_t index;
  Address address;
  Settings settings;
  AuthKey auth_key;
  Ordering ordering = Ordering::kBasic;
  uint64_t incarnation;
  RegionTable regions;
  AddressBook book;
  Ticket notices;  // Remote CQ data.

 private:
  ReceivePost receive_post(const iovec& buffer, const Wanted& wanted, Ticket& ticket) const;
  void collect();

  LinkOpener opener_;
  Waiter waiter_{Threading::kSerial, false};
  CompletionRing queue_{waiter_};
  uint64_t entries_ = 0;
  std::deque<Ticket> tickets_;
  std::deque<Area> areas_;

 public:
  std::unique_ptr<Engine> engine;  // Last, as it refers to all of the above.
};

// Some nodes, and the networks between them.
class World : Immovable {
 public:
  explicit World(const FakeOptions& options = {}, uint64_t seed = 1) : network(add_network(options, seed)) {}

  // Before the first node.
  FakeNetwork& add_network(const FakeOptions& options, uint64_t seed = 1) {
    return networks_.emplace_back(options, seed);
  }
  Node& add_closed();
  Node& add();

  // One round for all but the stopped. False if nothing happened and nothing is under way.
  bool round();
  // Rounds until then. Throws if that never comes.
  void settle();
  // Leaves the two with an open connection and nothing under way.
  void connect(Node& from, Node& to);

 private:
  std::deque<FakeNetwork> networks_;

 public:
  FakeNetwork& network;
  std::deque<Node> nodes;
  const Node* stopped = nullptr;  // It makes no progress.
};

}  // namespace rdmo::test
