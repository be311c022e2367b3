// Runs the provider's executor for one target process whose memory answers later.
//
// A request is executed at once against cached headers, into the open batch. One batch is in flight at a
// time, which orders its writes after the last one's, and makes each word's atomics atomic. Requests are
// answered when it has ended, and their notices have reached the target.
#pragma once

#include <unordered_set>

#include "proto/serve/offload.hpp"
#include "proto/serve/target_connection.hpp"
#include "worker/batch.hpp"
#include "worker/far_calls.hpp"
#include "worker/header_cache.hpp"
#include "worker/notice_writer.hpp"
#include "worker/placement.hpp"

namespace rdmo::worker {

class FarExecutor : Immovable {
 public:
  // Hears how each submitted request ended, whether or not its initiator is still there.
  class Callbacks {
   public:
    virtual void on_submitted(const Access& access) noexcept = 0;
    virtual void on_ended(const Address& initiator, const Access& access, bool applied) noexcept = 0;
    // The notice board that on_ended writes to.
    virtual NoticeWriter& notices() noexcept = 0;

   protected:
    ~Callbacks() = default;
  };

  FarExecutor(FarMemory& memory, size_t limit_bytes, Counts& counts);
  // The executor must be idle, and its connections must have ended.
  ~FarExecutor() = default;

  // These implement the calls of Offload that have the same names.
  std::optional<Verdict> plan(TargetConnection& connection, const Access& access, uint64_t& asked,
                              const FarPlacement* placement = nullptr);
  void prefetch(const Access& access);
  void submit(Callbacks& callbacks, TargetConnection& connection, const Access& access, Bytes data);
  void submit_staged(Callbacks& callbacks, TargetConnection& connection, const Access& access, Payload& data);
  void submit_slice(Callbacks& callbacks, TargetConnection& connection, const Access& whole,
                    const Slice& slice, Payload& data, Slice::Owner& owner);
  static std::unique_ptr<Placement> place(const Access& access, size_t slice_bytes);
  [[nodiscard]] bool hold_place(FarPlacement& placement) {
    return placements_.hold(placement, headers_, open_->number);
  }
  void submit_placed(Callbacks& callbacks, TargetConnection& connection, const Access& access,
                     FarPlacement& placement, Payload& data, Slice::Owner* owner);
  CallEnd call(Callbacks& callbacks, TargetConnection& connection, const Access& access, Payload& data,
               CallTurn& turn, bool may_wait);

  // Must a request to mapped memory wait, because earlier ones are still in a batch?
  [[nodiscard]] bool holds_back(const TargetConnection& connection) const noexcept;

  // Moves the batches on, and counts what happened.
  unsigned pump() noexcept;

  // A mark of all that has been submitted so far, and whether that has ended.
  [[nodiscard]] uint64_t mark() const noexcept {
    return open_->requests.empty() ? open_->number - 1 : open_->number;
  }
  [[nodiscard]] bool passed(uint64_t mark) const noexcept { return ended_ >= mark; }
  [[nodiscard]] bool reads_from(const LentRegion* region) const noexcept {
    return headers_.reads_from(region) || calls_.reads_from(region);
  }
  [[nodiscard]] bool has_batches() const noexcept { return !passed(mark()); }
  [[nodiscard]] bool may_hold_back() const noexcept { return has_batches() || calls_.holds_mapped(); }
  [[nodiscard]] bool idle() const noexcept { return !has_batches() && !reads_from(nullptr); }

 private:
  class SubmittedRequest;

  // A batch, and the requests that are recorded in it.
  struct Run {
    Run() noexcept {}  // NOLINT(modernize-use-equals-default): std::optional needs it before the class ends.

    uint64_t number = 0;
    Batch batch;
    std::vector<SubmittedRequest*> requests;
    std::unordered_set<const TargetConnection*> initiators;
    size_t published =
        0;  // Once the batch has ended: so many of the requests have their notices at the target.
  };

  // The executor's view of memory. A request to mapped memory alone is done on the spot.
  struct Recorder {
    uint64_t load_word(std::byte* at) const noexcept;
    void publish_word(std::byte* at, uint64_t value) const;
    void write(std::byte* at, Bytes bytes) const;
    const std::byte* last_written(const std::byte* at) const noexcept {
      return owner->recording_ != nullptr ? owner->last_source_ : at;
    }
    void remember_words(const std::byte* at, uint64_t first, uint64_t second) const;
    void atomic(unsigned datatype, unsigned op, std::byte* at, const std::byte* operand,
                const std::byte* compare, std::byte* old, size_t count) const;

    FarExecutor* owner;
  };

  [[nodiscard]] bool has_room(const TargetConnection& connection, const Access& access,
                              size_t data_bytes) const noexcept;
  [[nodiscard]] bool may_take(const TargetConnection& connection, const Access& access,
                              const FarPlacement* placement) noexcept;
  [[nodiscard]] uint64_t last_write_to(uint64_t at, size_t bytes) const noexcept;
  [[nodiscard]] bool gather_headers(const Access& access);
  [[nodiscard]] bool gather_trailers(const Access& access);
  [[nodiscard]] bool has_gathered() const noexcept;
  std::optional<Verdict> judge(const Access& access, Verdict verdict, uint64_t& asked);
  void record(std::unique_ptr<SubmittedRequest> made, TargetConnection& connection, const Access& access,
              Bytes data, FarPlacement* placement = nullptr);
  void probe(const Access& access);
  void execute(const Access& access, Bytes data, MutableBytes result);
  void execute_placed(const Access& access, FarPlacement& placement, Bytes data, MutableBytes result);
  void write_far(std::byte* at, Bytes bytes);
  [[nodiscard]] Location location_of(const std::byte* at, size_t bytes) noexcept;
  void write_notices(Run& run) noexcept;
  [[nodiscard]] static bool is_published(Run& run) noexcept;
  void end(Run& run) noexcept;

  FarMemory& memory_;
  const size_t limit_bytes_;
  Counts& counts_;
  HeaderCache headers_;
  std::vector<HeaderCache::Entry*> planned_;  // The headers that the current request reads.
  Placements placements_;
  FarCalls calls_{memory_};
  uint64_t call_batch_ = 0;  // Of the last call.
  const std::byte* last_source_ = nullptr;
  Executor<Recorder> executor_{Recorder{this}};
  const Access* recording_ = nullptr;  // The current request, unless it is done on the spot.
  size_t piece_ = 0;                   // The piece of that request that was touched last.
  bool data_only_ =
      false;  // That request is a slice of an append, but not the last: it frames and publishes nothing.
  // Two runs take turns, so that no batch needs memory in order to begin or end.
  std::array<std::optional<Run>, 2> runs_;
  Run* open_ = &runs_[1].emplace();
  Run* in_flight_ = nullptr;
  bool notices_written_ = false;  // The batch in flight has ended, and its notices are on their way.
  // The number of the last batch that has ended.
  uint64_t ended_ = 0;
  // The last batch with steps in mapped memory, which nobody else may touch meanwhile.
  uint64_t mixed_batch_ = 0;
  size_t large_result_bytes_ = 0;
};

}  // namespace rdmo::worker
