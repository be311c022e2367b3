// SPDX-License-Identifier: BSD-2-Clause
// Operations of every kind and protocol, and the account of how each one ended.
#pragma once

#include <deque>

#include "one_sided/log.hpp"

namespace rdmo::test::faults {

// Where a peer's one-sided operations go.
struct Site {
  Remote source;
  Remote sink;
  Remote words;
  Remote log;
};

class Host {
 public:
  explicit Host(Node& node);

  [[nodiscard]] Site site() const {
    return {source_.remote(), sink_.remote(), words_.remote(), log_.remote()};
  }
  // Releases the log's records, and fails on a wrong one.
  void drain();

  size_t records = 0;

 private:
  Region source_;
  Region sink_;
  Region words_;
  Log log_;
};

enum class Kind : uint8_t { kReceive, kSend, kWrite, kRead, kAdd, kAppend, kFlush };

// It reads all of its node's completions, and fails on a wrong byte or on an operation that ends twice.
class Traffic {
 public:
  Traffic(Node& node, fi_addr_t peer, const Site& site) : node_(node), peer_(peer), site_(site) {}

  // One call, whose result it returns. A message's tag is its size.
  ssize_t start(Kind kind, size_t bytes, uint64_t flags = 0);
  // A receive of each size: what one start_transmits() of the peer's needs.
  void start_receives();
  // One operation of each kind and size, a fenced one, and a flush.
  void start_transmits();

  void collect();
  // Drives progress until nothing is outstanding, with `host` as the consumer of its log.
  void settle(Host& host, Where where = Where::current());
  // A whole round, in which nothing may fail. The peer runs one too.
  void exchange(Host& host, Where where = Where::current());
  void cancel_receives();

  [[nodiscard]] size_t transmits() const { return transmits_; }
  [[nodiscard]] size_t receives() const { return receives_; }

  fi_addr_t source = FI_ADDR_UNSPEC;  // Of its receives.
  // Makes each call into the provider.
  std::function<ssize_t(const std::function<ssize_t()>&)> call = [](const auto& body) { return body(); };
  std::map<Kind, size_t> succeeded;
  std::map<int, size_t> errors;
  size_t notifications = 0;

 private:
  struct Operation {
    Kind kind;
    size_t bytes;
    Bytes landing;
    bool ended = false;
  };

  ssize_t submit(Operation& operation, uint64_t flags);
  void start_or_fail(Kind kind, size_t bytes, uint64_t flags = 0);
  void end(void* context, int error);

  Node& node_;
  fi_addr_t peer_;
  Site site_;
  std::deque<Operation> operations_;
  size_t transmits_ = 0;
  size_t receives_ = 0;
};

// One for each way that data can travel; the last is streamed and copied at once.
inline constexpr std::array<size_t, 5> kTrafficSizes{24, 4 * kKiB, 40 * kKiB, 72 * kKiB, 136 * kKiB};

// A node with both, whose peer at the other end of a channel is the same.
struct Party : Side {
  explicit Party(Channel& to_peer, const Options& options = {})
      : Side(to_peer, options), host(*this), traffic(*this, peer, swap_sites()) {}
  // Nothing lands in the operations' buffers once they are gone.
  ~Party() { close_endpoint(); }

  Site swap_sites() {
    channel.send(host.site());
    return channel.receive<Site>();
  }

  Host host;
  Traffic traffic;
};

// Two of them in this process.
struct Couple {
  explicit Couple(const Options& options = {});

  // Every operation that is outstanding has to succeed too.
  void exchange(Where where = Where::current());
  void collect();

  std::array<Node, 2> nodes;
  std::array<Host, 2> hosts;
  std::array<Traffic, 2> traffic;
};

}  // namespace rdmo::test::faults
