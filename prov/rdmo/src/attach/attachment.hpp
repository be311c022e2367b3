// A process's one connection to its worker, which all of its domains share. Any thread may call it.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <shared_mutex>

#include "attach/notice_reader.hpp"
#include "attach/reattacher.hpp"
#include "attach/worker_session.hpp"
#include "completion/waiter.hpp"
#include "exec/region.hpp"

namespace rdmo {

// Commands block until the worker has answered or gone, and throw FI_ETIMEDOUT after FI_RDMO_TIMEOUT.
// While there is no worker they are only noted, for the next one.
//
// The process's regions have one executor. So no endpoint stands in while a worker has a proxy, and a new
// worker opens its proxies only when no endpoint stands in.
class Attachment final : ChannelSink, Immovable {
 public:
  // The process's attachment to the worker that the settings name. Throws an Error that says why there is
  // none.
  static std::shared_ptr<Attachment> join(const Settings& settings);

  Attachment(Settings settings, const WorkerAddress& where);
  ~Attachment();

  // Is a worker there? With `retry`, one that has gone is first looked for again.
  [[nodiscard]] bool alive(bool retry);
  [[nodiscard]] bool is_local() const noexcept { return where_.local; }
  // Returns a new id for a domain, an endpoint, or a region.
  uint64_t new_id() noexcept { return ++ids_; }

  // An endpoint's record. Once it is open, its owner touches it only within `visit` and `collect`.
  struct Endpoint {
    control::OpenEndpoint command{};
    std::vector<const Fd*> sockets{};  // Of a named service.
    NetAddress listens{};              // Where its last proxy does. Zero before the first.
    // Oldest first. Only the last can still change, and an older one stays until it has been read.
    std::deque<NoticeReader> boards{};
    bool has_proxy = false;
    bool stands_in = false;
    bool holds_requests = false;
    bool was_polled = false;  // Since the last roll call.
  };
  // Has each worker open a proxy for the endpoint, until close_endpoint.
  void open_endpoint(Endpoint& endpoint);
  void close_endpoint(Endpoint& endpoint) noexcept;
  void visit(auto read) {
    const Lock lock(mutex_);
    read();
  }

  void lend(uint64_t domain, uint64_t id, const Region& region);
  void bind_counter(uint64_t region, size_t count_index);
  // On return the worker does not touch the region.
  void revoke(uint64_t region);
  // Undoes `lend` for a registration that has failed, and waits for no answer.
  void withdraw(uint64_t region);

  // What an endpoint has to report, and what it is to do about requests.
  struct Report {
    bool is_asked;
    bool holds_requests;
    bool is_recalled;
  };
  enum class Duty : uint8_t { kDelegate, kWait, kStandIn, kRecall };
  struct Collected {
    unsigned work;
    Duty duty;
    NetAddress listens;
  };
  // Makes progress, and calls `read`, during which no relayed store changes the endpoint's boards. `read`
  // returns the credit for the last board, or nothing if a board is unsound. If the duty is to stand in,
  // `read` has seen all that the worker wrote. `round` is null unless the caller's is shared.
  Collected collect(Endpoint& endpoint, Report report, SharedRound* round, auto read) {
    const Lock lock(mutex_);
    const unsigned work = round != nullptr ? progress_shared(*round) : progress(false);
    const Collected collected{work, duty_of(endpoint, report), endpoint.listens};
    return_credit(endpoint, read());
    return collected;
  }

  // These three work as in Progressor, but the caller makes the progress that has to follow arm.
  void arm(Waiter& waiter);
  void forget(Waiter& waiter) noexcept;
  [[nodiscard]] int fd() const noexcept { return links_.fd(); }

 private:
  friend class Reattacher;
  using Lock = std::unique_lock<std::mutex>;

  enum class Phase : uint8_t {
    kGone,         // No worker has our regions.
    kLent,         // A worker has our regions, and no proxy.
    kHandingOver,  // Likewise, and the endpoints stop standing in.
    kAttached,
  };
  struct Loan {
    control::Register command;
    std::shared_ptr<DurableFile> durable_file;
    std::shared_ptr<const device::Memory> device_memory;
    size_t count_index = 0;
  };

  void on_accepted(std::unique_ptr<Channel> /*channel*/) override {}
  void open_links();
  void connect();
  void lend_all();
  void end_loan(uint64_t region);
  void open_proxies();
  void drain();
  void open_proxy(Lock& lock, Endpoint& endpoint);
  void send_region(Lock& lock, const Loan& loan);
  [[nodiscard]] Fd offer_file(control::Register& frame, const WorkerSession::Lent& lent);
  Duty duty_of(Endpoint& endpoint, Report report);
  void wake_sleepers() noexcept;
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
  void return_credit(const Endpoint& endpoint, std::optional<uint64_t> notices);

  const Settings settings_;
  const WorkerAddress where_;
  AuthKey secret_;
  std::atomic<uint64_t> ids_ = 0;
  // A command shares this while it waits. Whoever brings a new worker up to date has it alone.
  std::shared_mutex commands_;
  std::mutex mutex_;
  std::condition_variable changed_;  // Wakes the Reattacher, and those who wait for it.
  Phase phase_ = Phase::kGone;
  bool closing_ = false;
  std::map<uint64_t, Loan> loans_;
  std::vector<Endpoint*> endpoints_;
  PendingWork pending_;
  LinkSet links_{settings_, *this};
  std::unique_ptr<WorkerSession> session_;
  std::vector<Waiter*> sleepers_;
  bool is_tracer_ = false;  // We have named the worker to Yama.
  bool relay_warned_ = false;
  Reattacher reattacher_{*this};
};

}  // namespace rdmo
