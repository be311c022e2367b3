// Runs the provider's executor for one target process whose memory answers later.
//
// A request is executed at once against cached headers, into the open batch. One batch is in flight at a
// time, which orders its writes after the last one's, and makes each word's atomics atomic. Requests are
// answered when it ends.
#pragma once

#include "proto/connection.hpp"
#include "proto/offload.hpp"
#include "worker/batch.hpp"
#include "worker/header_cache.hpp"

namespace rdmo::worker {

class FarExecutor : Immovable {
 public:
  // Hears how each submitted request ended, whether or not its initiator is still there.
  class Client {
   public:
    virtual void on_ended(const Address& initiator, const Access& access, bool applied) = 0;

   protected:
    ~Client() = default;
  };

  FarExecutor(FarMemory& memory, size_t limit_bytes, Counts& counts);
  // It is idle, and its connections have ended.
  ~FarExecutor() = default;

  // As Offload's.
  std::optional<Verdict> plan(const Access& access, StoppedLogs& stopped, uint64_t& asked);
  void submit(Client& client, Connection& connection, const Access& access, Bytes data);

  // Moves the batches on, and counts what happened.
  unsigned pump();

  // A mark of all that has been submitted so far, and whether that has ended.
  [[nodiscard]] uint64_t mark() const noexcept {
    return open_->tickets.empty() ? open_->number - 1 : open_->number;
  }
  [[nodiscard]] bool passed(uint64_t mark) const noexcept { return ended_ >= mark; }
  [[nodiscard]] bool reads_from(const LentRegion* region) const noexcept {
    return headers_.reads_from(region);
  }
  [[nodiscard]] bool idle() const noexcept { return passed(mark()) && !reads_from(nullptr); }

 private:
  class Ticket;

  struct Run {
    uint64_t number = 0;
    Batch batch;
    std::vector<Ticket*> tickets;
  };

  // The executor's view of memory. A mapped region's part of a request is done on the spot.
  struct Recorder {
    uint64_t load_word(std::byte* at) const noexcept;
    void publish_word(std::byte* at, uint64_t value) const;
    void write(std::byte* at, Bytes bytes) const;
    void atomic(unsigned datatype, unsigned op, std::byte* at, const std::byte* operand,
                const std::byte* compare, std::byte* old, size_t count) const;

    FarExecutor* owner;
  };

  [[nodiscard]] bool has_room(const Access& access) const noexcept;
  [[nodiscard]] bool gather_headers(const Access& access);
  std::optional<Verdict> judge(const Access& access, Verdict verdict, uint64_t& asked);
  void execute(const Access& access, Bytes data, MutableBytes result);
  void end(Run& run);

  FarMemory& memory_;
  const size_t limit_bytes_;
  Counts& counts_;
  HeaderCache headers_;
  std::vector<HeaderCache::Entry*> planned_;  // The headers of the request in hand.
  Executor<Recorder> executor_{Recorder{this}};
  std::unique_ptr<Run> open_;
  std::unique_ptr<Run> in_flight_;
  uint64_t ended_ = 0;
  size_t result_bytes_ = 0;
};

}  // namespace rdmo::worker
