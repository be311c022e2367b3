// The UCX link: frames by active messages and jobs by put and get, set up over TCP.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "link/ucx/channel.hpp"

namespace rdmo::ucx {

// The UCX endpoint to one remote UCX worker. All channels to that worker share it: UCX joins endpoints in the
// order of their creation, which differs between two sides that dial each other at once.
class SharedEndpoint : Immovable {
 public:
  SharedEndpoint(UcxLink& link, Bytes address);
  ~SharedEndpoint();

  // Null once the endpoint has failed or been closed.
  [[nodiscard]] Endpoint* endpoint() const noexcept {
    return endpoint_ && !endpoint_->has_failed() ? endpoint_.get() : nullptr;
  }
  // May the two ends put and get? Only with RDMA: where UCX emulates a get, it aborts the process that
  // answers one whose sender has died.
  [[nodiscard]] bool is_one_sided() const noexcept { return one_sided_; }
  void close() noexcept;

 private:
  UcxLink& link_;
  std::vector<std::byte> address_;
  std::unique_ptr<Endpoint> endpoint_;
  const bool one_sided_;
};

class UcxLink final : public tcp::BootstrappedLink, Poller::Handler, Worker::Callbacks {
 public:
  UcxLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
          std::shared_ptr<Context> ucx);
  ~UcxLink() override;

  std::unique_ptr<Channel> dial(const Address& peer) override;
  unsigned tick(Instant now) override;
  Instant arm() override;
  std::unique_ptr<Pin> pin(MutableBytes memory, unsigned access) override;

  // Only the link's channels and pins call the rest.

  // These create the UCX worker for the first connection, and throw.
  Worker& worker();
  std::shared_ptr<SharedEndpoint> endpoint_to(Bytes address);
  [[nodiscard]] BouncePool& bounce_pool() noexcept { return bounce_pool_; }

  // Enters a channel in the link's table, and returns its id.
  uint32_t add(UcxChannel& channel);
  void remove(uint32_t id) noexcept { channels_.erase(id); }
  [[nodiscard]] UcxChannel* find(uint32_t id) const noexcept;

  // Has every channel's `check` called by that time.
  void check_by(Instant when) noexcept;
  // Delivers all that UCX has received.
  void drain() noexcept;
  // Lets UCX work until `done` or for that long, and returns `done`. It delivers nothing. UCX cannot be
  // entered twice, so messages wait outside it while it has a caller's buffer, and no job starts while
  // is_inside_ucx.
  [[nodiscard]] bool await(const std::function<bool()>& done, Instant patience) noexcept;
  [[nodiscard]] bool is_inside_ucx() const noexcept { return is_inside_ucx_; }
  void log_failure(const std::exception& error) noexcept override {
    warn_once("a UCX connection failed", error);
  }

 private:
  friend class SharedEndpoint;

  unsigned poll_transport() noexcept override;
  std::unique_ptr<Channel> accept(std::unique_ptr<Channel> socket) override;
  void on_ready(uint32_t epoll_events) override;
  void on_message(Bytes message) noexcept override;
  void deliver(Bytes message) noexcept;
  void on_endpoint_failed() noexcept override { check_by(Instant{}); }

  std::shared_ptr<Context> ucx_;
  BouncePool bounce_pool_;
  std::unique_ptr<Worker> worker_;
  Poller::Watch worker_watch_;
  std::map<std::vector<std::byte>, std::weak_ptr<SharedEndpoint>> endpoints_;
  std::unordered_map<uint32_t, UcxChannel*> channels_;
  std::deque<std::vector<std::byte>> held_messages_;

  uint32_t last_channel_ = 0;
  uint64_t last_key_ = 0;
  Instant next_check_ = kNever;
  bool is_inside_ucx_ = false;
  bool is_awaiting_ = false;
  bool one_sided_ = false;  // Some endpoint has had RDMA, so pins for peers are of use.
};

}  // namespace rdmo::ucx
