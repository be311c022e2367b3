// One-sided jobs, on a queue pair that is made for the first, and can be replaced while frames go on.
#pragma once

#include <list>

#include "link/verbs/queues.hpp"
#include "link/verbs/rc_callbacks.hpp"

namespace rdmo::verbs {

// Atomics are never in flight beside reads or writes. Cancelling those, or their failure, ends the queue
// pair, which would leave an atomic's outcome unknown.
//
// The acknowledgement of a write says only that the peer's NIC has it. So a read follows each run of writes,
// and they end with that: on PCIe it cannot pass them. That holds only on the way to one place, so writes to
// a device's region are followed by a read of that region.
class JobQueue final : Pair::Callbacks {
 public:
  JobQueue(Queues& queues, const Path& path, RcCallbacks& connection)
      : queues_(queues), path_(path), connection_(connection) {}

  // Makes the requester if that is due, and returns the kRenew to send.
  [[nodiscard]] std::optional<Control> renew() noexcept;
  // Takes the peer's kRenewed, kDenied or kReset. False if it answers nothing. Throws.
  [[nodiscard]] bool on_control(const Control& message);

  void start(RdmaJob& job);
  void cancel(RdmaJob& job) noexcept;
  // Posts the waiting jobs that there is room for, behind one doorbell. False if a job waits for room that
  // our own completions will not bring.
  bool post_waiting() noexcept;
  // Calls on_end for the jobs that have ended, and counts them.
  unsigned report_ended();
  // Forgets every job, and destroys the queue pair.
  void clear() noexcept;

 private:
  enum class State : uint8_t { kIdle, kRenewalDue, kAsked, kConnected };

  struct Entry {
    RdmaJob* job = nullptr;  // Null once cancelled.
    RdmaJob::End end = RdmaJob::End::kDone;
    iovec single{};  // A job without lists has these two.
    RemoteRange only{};
    Cursor local;  // These three are where the next request begins.
    std::span<const RemoteRange> ranges;
    uint64_t range_offset = 0;
    size_t bytes = 0;
    bool touched = false;     // A request has been posted.
    bool direct = false;      // The NIC uses the job's own memory.
    bool unpinnable = false;  // A piece could not be registered, so the rest is copied.
    bool unflushed = false;   // It is a write, and no read follows it yet.
    uint32_t last_request = 0;
    uint32_t ends_with = 0;  // That request, or the read behind it.
  };
  using Entries = std::list<Entry>;

  // A work request in flight.
  struct Request {
    uint32_t bytes = 0;
    Slot bounce;
    std::unique_ptr<Registration> own_pin;
    const Entry* reader = nullptr;  // Its job gets the bounce buffer's content, at `to`.
    Cursor to;
  };

  // The local side of the next request.
  struct LocalSide {
    std::array<ibv_sge, kMaxBuffers> buffers{};
    size_t count = 0;
    bool inlined = false;
    Request request;
  };

  static constexpr uint32_t kDepth = 51;
  static constexpr uint32_t kPlaces = std::bit_ceil(kDepth + 1);

  void on_completion(ibv_wc_status status) override;
  void on_succeeded(uint32_t requests) noexcept;

  [[nodiscard]] bool may_post(const RdmaJob& job) const noexcept;
  [[nodiscard]] bool is_possible(const Entry& entry) const noexcept;
  [[nodiscard]] bool post_piece(Entry& entry) noexcept;
  [[nodiscard]] bool take_in_place(Entry& entry, size_t limit, LocalSide& side) const noexcept;
  [[nodiscard]] bool take_by_own_pin(Entry& entry, size_t limit, LocalSide& side) noexcept;
  [[nodiscard]] bool take_by_copy(Entry& entry, size_t limit, LocalSide& side) noexcept;
  void post_read_back(const RemoteRange& range) noexcept;
  void post_flush() noexcept;
  void end_chain() noexcept;
  void abandon_pair() noexcept;
  void end_detoured(Entries& entries) noexcept;
  static void move(Entries& from, Entries::iterator entry, Entries& to, RdmaJob::End end) noexcept;

  Queues& queues_;
  const Path& path_;
  RcCallbacks& connection_;
  Entries waiting_;  // The first of these may be posted in part.
  Entries posted_;
  // These jobs end once the old responder is gone: until then a write could still land.
  Entries awaiting_renewal_;
  Entries ended_;
  Entries spare_;
  std::array<Request, kPlaces> requests_;  // Indexed by their count.
  std::optional<Pair> pair_;
  SlotPool* slots_ = nullptr;  // These three are set while there is a pair.
  ibv_sge own_word_{};
  RemoteRange peer_word_{};
  uint32_t succeeded_ = 0;  // Requests that are no longer in bytes_in_flight_.
  size_t bytes_in_flight_ = 0;
  std::optional<uint32_t> flush_;  // The read behind writes that is in flight.
  State state_ = State::kRenewalDue;
  bool unflushed_ = false;
  bool posting_atomics_ = false;
  bool refused_last_ = false;  // The job before the first waiting one was refused.
};

}  // namespace rdmo::verbs
