// A process's one connection to its worker, which all of its domains share. Any thread may call it.
#pragma once

#include <mutex>

#include "attach/worker_session.hpp"
#include "completion/waiter.hpp"
#include "exec/region.hpp"

namespace rdmo {

// Commands block until the worker has answered or gone, and throw FI_ETIMEDOUT after FI_RDMO_TIMEOUT.
// Once the worker has gone they do nothing.
class Attachment final : ChannelSink, Immovable {
 public:
  // The process's attachment to the worker that the settings name. Throws an Error that says why there is
  // none.
  static std::shared_ptr<Attachment> join(const Settings& settings);

  explicit Attachment(Settings settings);
  ~Attachment();

  [[nodiscard]] bool alive();
  // Returns a new id for a domain, an endpoint, or a region.
  uint64_t new_id() noexcept { return ++ids_; }

  struct Proxy {
    NetAddress listens;
    std::shared_ptr<control::NoticeBoard> board;
  };
  // Has the worker open a proxy for an endpoint. Empty if the worker has gone.
  std::optional<Proxy> open_endpoint(control::OpenEndpoint command);
  void close_endpoint(uint64_t endpoint) noexcept;

  void lend(uint64_t domain, uint64_t id, const Region& region);
  void bind_counter(uint64_t region, size_t count_index);
  // On return the worker does not touch the region.
  void revoke(uint64_t region);

  // Makes progress, and calls `read`, during which no relayed store changes the endpoint's board. `read`
  // returns how many notices it has taken, or nothing if the board is unsound. If the worker is not alive,
  // `read` has seen all that it wrote. `round` is null unless the caller's is shared.
  struct Collected {
    unsigned work;
    bool alive;
  };
  Collected collect(uint64_t endpoint, SharedRound* round, auto read) {
    const Lock lock(mutex_);
    const Collected collected{round != nullptr ? progress_shared(*round) : progress(false),
                              session_->alive()};
    return_credit(endpoint, read());
    return collected;
  }

  // These three work as in Progressor, but the caller makes the progress that has to follow arm.
  void arm(Waiter& waiter);
  void forget(Waiter& waiter) noexcept;
  [[nodiscard]] int fd() const noexcept { return links_.fd(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void on_accepted(std::unique_ptr<Channel> /*channel*/) override {}
  void connect(const WorkerAddress& worker);
  unsigned progress(bool urgent);
  unsigned progress_shared(SharedRound& round);
  unsigned end_round(unsigned work);
  std::optional<control::Answer> await(Lock& lock, uint64_t serial);
  template <class Command>
  std::optional<control::Answer> command(Lock& lock, Command frame);
  void offer(control::Register& command, WorkerSession::Lent& lent);
  std::shared_ptr<control::NoticeBoard> offer_board(control::OpenEndpoint& command, Fd& memory);
  std::optional<uint64_t> pin(WorkerSession::Lent& lent);
  bool name_as_tracer();
  void return_credit(uint64_t endpoint, std::optional<uint64_t> notices);

  const Settings settings_;
  AuthKey secret_;
  std::atomic<uint64_t> ids_ = 0;
  std::mutex mutex_;
  PendingWork pending_;
  LinkSet links_{settings_, *this};
  std::unique_ptr<WorkerSession> session_;
  std::vector<Waiter*> sleepers_;
  bool attached_ = false;
  bool is_tracer_ = false;  // We have named the worker to Yama.
  bool relay_warned_ = false;
};

}  // namespace rdmo
