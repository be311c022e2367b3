// SPDX-License-Identifier: BSD-2-Clause
// An enabled endpoint: it owns the roles and their records, and runs them in rounds of progress.
#pragma once

#include "proto/roles.hpp"
#include "proto/status_sampler.hpp"
#include "proto/trimmer.hpp"

namespace rdmo {

// Every call needs the endpoint's lock.
class Engine final : public Progressor,
                     ChannelSink,
                     ConnectionOwner,
                     RegionWatcher,
                     AddressBook::Watcher,
                     Immovable {
 public:
  // `self` gets its port and links. A worker gives an `offload`.
  Engine(const EndpointOptions& options, const LinkOpener& opener, Address& self, Offload* offload = nullptr);
  ~Engine();

  // Lets some time pass, which may be none. Other threads may change regions and addresses meanwhile.
  using Pause = std::function<void(Instant)>;

  // Waits up to `limit` for the sends that we have called complete to reach their peers' hosts, and drops the
  // operations that have not ended. False if a peer's silence has cost some of those sends.
  [[nodiscard]] bool close(Instant limit, const Pause& pause = sleep_for) noexcept;

  Context& context() noexcept { return roles_.context; }
  Initiator& initiator() noexcept { return roles_.transmit; }
  Inbox& inbox() noexcept { return roles_.receive; }

  // ---- The application's calls

  // Null if the address vector has no such entry.
  RDMO_INLINE TxPeer* destination(fi_addr_t index) {
    Peer* peer = context().peers().at(index);
    return peer != nullptr ? &PeerRecord::of(*peer).transmit : nullptr;
  }

  // The roles' short paths, for peers that have been used before. See transmit/small_posts.hpp.
  RDMO_INLINE shm::ShmChannel* send_shortcut(fi_addr_t to, const MessageHeader& header, Bytes data,
                                             const CompletionSpec& completion) noexcept {
    Peer* peer = context().peers().known(to);
    return peer != nullptr
               ? rdmo::send_shortcut(context(), PeerRecord::of(*peer).transmit, header, data, completion)
               : nullptr;
  }
  RDMO_INLINE shm::ShmChannel* request_shortcut(fi_addr_t to, const SmallPost& post, Stat stat) noexcept {
    Peer* peer = context().peers().known(to);
    return peer != nullptr ? rdmo::request_shortcut(context(), PeerRecord::of(*peer).transmit, post, stat)
                           : nullptr;
  }
  [[nodiscard]] RDMO_INLINE bool send_small(fi_addr_t to, const MessageHeader& header, Bytes data,
                                            const CompletionSpec& completion) noexcept {
    PeerRecord* peer = unchanged_peer(to);
    return peer != nullptr &&
           rdmo::send_small(context(), peer->transmit, !peer->connect.is_named(), header, data, completion);
  }
  [[nodiscard]] RDMO_INLINE bool write_mapped_small(fi_addr_t to, const Piece& piece, Bytes data,
                                                    const CompletionSpec& completion) noexcept {
    PeerRecord* peer = unchanged_peer(to);
    return peer != nullptr && rdmo::write_mapped_small(context(), peer->transmit, piece, data, completion);
  }
  [[nodiscard]] bool request_small(fi_addr_t to, const SmallPost& post, Stat stat) noexcept;
  // `from` may be FI_ADDR_UNSPEC.
  [[nodiscard]] RDMO_INLINE bool receive_small(fi_addr_t from, ReceivePost post) noexcept {
    if (from != FI_ADDR_UNSPEC) {
      post.source = context().peers().known(from);
      if (post.source == nullptr || PeerRecord::of(*post.source).connect.is_lost()) [[unlikely]]
        return false;
    }
    return roles_.receive.receive_small(post);
  }

  // Begins a call that posts an operation. A named service may have restarted since the last one, unseen by
  // any progress, and its old connection would swallow this one. False while that connection has yet to end.
  [[nodiscard]] RDMO_INLINE bool before_post(const TxPeer& peer) {
    PeerRecord& record = PeerRecord::of(peer.identity());
    if (peer.uses_worker()) [[unlikely]]
      catch_up(peer);
    return !record.connect.may_have_restarted() || end_dead_routes(record);
  }
  // Ends a call that posted an operation. A sleeper is woken if the call has left something to do that no
  // event would announce.
  RDMO_INLINE void after_post(const TxPeer& peer) {
    if (sleepers_.empty()) [[likely]]
      return;
    if (peer.message_route() == nullptr || context().links().has_remote() ||
        context().pending().is_scheduled())
      wake_sleepers();
  }
  // Ends a call that posted a receive, and sends the replies that it owes, since it may be the last call for
  // a while. `awaited` is the peer that the receive waits for, if it names one. If that has died, the receive
  // fails unless the peer is back.
  RDMO_INLINE void after_receive(Peer* awaited) {
    if (awaited != nullptr && PeerRecord::of(*awaited).connect.is_lost()) [[unlikely]]
      look_for(*awaited);
    if (context().pending().is_scheduled() || !sleepers_.empty()) [[unlikely]]
      send_owed();
  }

  void cancel(const void* op_context);

  // ---- The layer above

  // Null takes it away.
  void set_upper_layer(UpperLayer* layer) noexcept { roles_.upper = layer; }
  // Sees to it that the peer has a route or is being dialled, or says why not.
  Fault reach(Peer& peer) { return roles_.connect.reach(PeerRecord::of(peer).connect); }
  // Null unless the peer has a route that takes frames.
  static Connection* open_route(Peer& peer) noexcept {
    Connection* route = PeerRecord::of(peer).connect.route();
    return route != nullptr && route->is_open() ? route : nullptr;
  }
  // We have asked the peer to end its route, and it may do so without reading what we send now.
  static bool is_disconnecting(Peer& peer) noexcept {
    Connection* route = PeerRecord::of(peer).connect.route();
    return route != nullptr && ConnectionRecord::of(*route).ending_hook.is_linked();
  }
  // Ends a call of the application's in which that layer has sent or dialled.
  void after_upper_call() noexcept {
    if (!sleepers_.empty()) wake_sleepers();
  }

  // ---- A target and its worker

  // In a target: we are known by `name`, which tells of a worker. No peer has connected yet.
  void rename(const Address& name) noexcept { self_ = name; }
  // These four change Handover's state.
  void delegate(const ServerFrame& worker);
  void vacate() noexcept;
  void stand_in();
  // Asks the initiators to finish, and to send no more requests. A worker's then hang up.
  void recall();
  Handover& handover() noexcept { return roles_.serve.handover(); }
  [[nodiscard]] bool has_worker() noexcept { return handover().state() == Handover::State::kDelegated; }

  // In a worker: fails the requests that wait, and all later ones.
  void stop_serving() { roles_.serve.refuse_all(Reason::kConnectionLost); }
  // Would closing now lose something that a peer is owed?
  [[nodiscard]] bool owes_peers() noexcept;
  // The peers that wait for the answer to a request.
  [[nodiscard]] size_t unanswered_peers() noexcept;

  // ---- Progress

  unsigned progress() override;
  unsigned progress_shared(SharedRound& shared) override;
  void allow_sleep() override { context().links().poller().open_alarm(); }
  bool arm(Waiter& waiter) override;
  void forget(Waiter& waiter) noexcept override { std::erase(sleepers_, &waiter); }
  [[nodiscard]] int fd() const noexcept override { return roles_.context.links().fd(); }

 private:
  using RecordList = List<ConnectionRecord, &ConnectionRecord::hook>;

  // Null unless the peer has been used before, and needs no before_post.
  RDMO_INLINE PeerRecord* unchanged_peer(fi_addr_t index) noexcept {
    Peer* peer = context().peers().known(index);
    return peer != nullptr && !PeerRecord::of(*peer).connect.may_have_restarted() ? &PeerRecord::of(*peer)
                                                                                  : nullptr;
  }

  static void sleep_for(Instant time);
  unsigned poll_events(bool woken);
  unsigned on_woken();
  unsigned pump();
  unsigned pump_roles();
  void send_owed();
  void wake_sleepers() noexcept;
  [[nodiscard]] bool end_dead_routes(PeerRecord& peer);
  void catch_up(const TxPeer& peer);
  void look_for(Peer& peer);
  [[nodiscard]] bool linger(Instant limit, const Pause& pause);
  void end_connections(int error);
  void drop_departed(auto select) noexcept;

  void on_accepted(std::unique_ptr<Channel> channel) override;
  void on_tick() noexcept override {
    (void)sampler_.sample();
    trimmer_.on_tick();
  }

  Connection& create(Connection::ClosedList& closed, std::unique_ptr<Channel> channel) override;
  Lifecycle& lifecycle_of(Connection& connection) noexcept override {
    return ConnectionRecord::of(connection).connect;
  }
  PeerConnections& connections_of(Peer& peer) noexcept override { return PeerRecord::of(peer).connect; }
  void on_open(Connection& connection) override;
  void on_lost(Connection& connection, Fault fault, bool all_read) override;
  void on_ended(std::unique_ptr<Connection> connection) noexcept override;
  [[nodiscard]] bool awaits_route(Peer& peer) const noexcept override;
  void on_no_route(Peer& peer, Fault fault) override;

  void on_removed(fi_addr_t index, const Address& address) noexcept override;
  void on_closing(const Region& region) noexcept override;
  void on_changed(const Region& region) noexcept override;
  void on_added_device(const device::Memory& memory) noexcept override;

  std::vector<Waiter*> sleepers_;  // Those that have armed us, and count on nothing having happened since.
  bool was_busy_ = false;          // The links had work in the last round.
  Address self_;
  Roles roles_;
  StatusSampler sampler_{roles_.context, roles_.receive};
  Trimmer trimmer_{roles_};
  RecordList connections_;  // Until they end.
  RecordList departed_;     // Ours: they have ended, and their injects are still to be applied.
};

}  // namespace rdmo
