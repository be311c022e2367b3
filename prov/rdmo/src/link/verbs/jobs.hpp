// One-sided jobs, on a queue pair that can be given up and replaced while frames go on.
#pragma once

#include <list>

#include "link/verbs/queues.hpp"
#include "link/verbs/rc_callbacks.hpp"

namespace rdmo::verbs {

// Atomics are never in flight beside reads or writes. Cancelling those, or their failure, ends the queue
// pair, which would leave an atomic's outcome unknown.
class JobQueue final : Pair::Callbacks {
 public:
  JobQueue(Queues& queues, Registrar& registrar, RcCallbacks& connection)
      : queues_(queues), registrar_(registrar), connection_(connection) {}

  [[nodiscard]] bool needs_pair() const noexcept { return !pair_; }
  [[nodiscard]] bool awaits_responder() const noexcept { return pair_ && !connected_; }
  // These two throw.
  [[nodiscard]] PairAddress create_pair();
  void connect(const Path& path, PairAddress responder);

  void start(RdmaJob& job);
  void cancel(RdmaJob& job) noexcept;
  // Posts the waiting jobs that there is room for. False if a job waits for room that our own completions
  // will not bring.
  bool post_waiting() noexcept;
  // Calls on_end for the jobs that have ended, and counts them.
  unsigned report_ended();
  // Forgets every job, and destroys the queue pair.
  void clear() noexcept;

 private:
  struct Entry {
    RdmaJob* job = nullptr;  // Null once cancelled.
    RdmaJob::End end = RdmaJob::End::kDone;
    bool direct = false;  // The NIC uses the job's own memory.
    Slot bounce;
    std::unique_ptr<Registration> own_pin;
    uint32_t key = 0;
    size_t posted_bytes = 0;
    uint32_t last_request = 0;
  };
  using Entries = std::list<Entry>;

  static constexpr uint32_t kDepth = 32;

  void on_completion(ibv_wc_status status) override;

  [[nodiscard]] bool may_post(const RdmaJob& job) const noexcept;
  [[nodiscard]] bool prepare(Entry& entry) noexcept;
  [[nodiscard]] bool post_piece(Entry& entry) noexcept;
  void abandon_pair() noexcept;
  static void move(Entries& from, Entries::iterator entry, Entries& to, RdmaJob::End end) noexcept;

  Queues& queues_;
  Registrar& registrar_;
  RcCallbacks& connection_;
  Entries waiting_;  // The first of these may be posted in part.
  Entries posted_;
  // These jobs are refused once the old responder is gone: until then a write could still land.
  Entries awaiting_refusal_;
  Entries ended_;
  Entries spare_;
  std::optional<Pair> pair_;
  std::array<uint32_t, kDepth> piece_bytes_{};  // The size of each request in flight, indexed by its count.
  uint32_t counted_ = 0;                        // Requests that are no longer in bytes_in_flight_.
  size_t bytes_in_flight_ = 0;
  bool connected_ = false;
  bool peer_has_atomics_ = false;
  bool posting_atomics_ = false;
  bool refused_last_ = false;  // The job before the first waiting one was refused.
};

}  // namespace rdmo::verbs
