// An enabled endpoint: it puts the protocols together, and runs them in rounds of progress.
#pragma once

#include "proto/inbox.hpp"
#include "proto/initiator.hpp"
#include "proto/target.hpp"

namespace rdmo {

// Every call needs the domain's lock.
class Engine final : public Progressor, ChannelSink, ConnectionEvents, RegionWatcher, Immovable {
 public:
  // `self` gets its port and links.
  Engine(const PortOptions& options, const LinkOpener& opener, Address& self);
  ~Engine() { (void)close(); }
  // Waits for the sends that we have called complete to reach their peers' hosts, and drops the operations
  // that have not ended. False if a peer's silence has cost some of those sends.
  [[nodiscard]] bool close() noexcept;

  Port& port() noexcept { return port_; }
  Initiator& initiator() noexcept { return initiator_; }
  Inbox& inbox() noexcept { return inbox_; }
  [[nodiscard]] const Operations& operations() const noexcept { return operations_; }

  // A worker serves our requests from now on. No peer has connected yet.
  void delegate(const RouteFrame& route, const Address& name);
  // It has gone, and we serve them.
  void take_over();

  // In a worker: asks the initiators to finish and hang up.
  void send_away() { take_over(); }
  // In a worker: fails the requests that wait, and all later ones.
  void stop_serving();
  [[nodiscard]] bool has_connections() noexcept { return !connections_.all().empty(); }
  // Would closing now lose something that a peer is owed?
  [[nodiscard]] bool owes_peers() noexcept;
  // The peers that wait for the answer to a request.
  [[nodiscard]] size_t unanswered_peers() noexcept;

  // Something waits to hear from a peer that has died. It fails, unless the peer is back.
  void look_for(Peer& peer);

  // These end the application's calls. A sleeper is woken if the call has left something to do that no event
  // would announce.
  RDMO_INLINE void after_post(const Peer& peer) {
    if (sleepers_.empty()) [[likely]]
      return;
    if (peer.route == nullptr || port_.links.has_remote() || port_.agenda.due) wake_sleepers();
  }
  // It also sends the replies that the call owes to peers, since it may be the last call for a while.
  RDMO_INLINE void after_receive() {
    if (port_.agenda.due || !sleepers_.empty()) [[unlikely]]
      send_owed();
  }

  unsigned progress() override;
  bool arm(Waiter& waiter) override;
  void forget(Waiter& waiter) noexcept override { std::erase(sleepers_, &waiter); }
  [[nodiscard]] int fd() const noexcept override { return port_.links.fd(); }

 private:
  friend class Connection;
  friend class Express;

  unsigned look_around(bool woken);
  unsigned do_chores();
  bool has_overdue() noexcept { return operations_.has_overdue() || inbox_.receives().has_overdue(); }
  void send_owed();
  void wake_sleepers() noexcept;
  [[nodiscard]] bool linger();

  void on_frame(Connection& connection, Bytes frame);
  void on_other(Connection& connection, FrameType type, Bytes frame);
  void on_control(Connection& connection, FrameType type, Bytes frame);
  void on_frame_while_closing(Connection& connection, Bytes frame) noexcept;
  void on_data(Connection& connection, Bytes frame);

  void on_accepted(std::unique_ptr<Channel> channel) override {
    connections_.on_accepted(std::move(channel));
  }
  void on_open(Connection& connection) override;
  void on_lost(Connection& connection, Fault fault, bool arrived) override;
  void on_no_route(Peer& peer, Fault fault) override;
  void on_closing(const Region& region) noexcept override;
  void on_changed(const Region& region) noexcept override;

  std::vector<Waiter*> sleepers_;  // Those that have armed us, and count on nothing having happened since.
  unsigned busy_rounds_ = 0;
  uint64_t opened_ = 0;

  Port port_;
  Address self_;
  Operations operations_{port_};
  Credits credits_{port_};
  Confirmations confirmations_{port_};
  Intakes intakes_{port_};
  Direct direct_{port_};
  Mapped mapped_{port_};
  ConnectionMap connections_{port_, *this, *this, self_};
  Delegation delegation_{port_, connections_, initiator_};
  Initiator initiator_{port_, operations_, direct_, mapped_, connections_, delegation_};
  Inbox inbox_{port_, credits_, confirmations_, intakes_};
  Target target_{port_, intakes_};
};

}  // namespace rdmo
