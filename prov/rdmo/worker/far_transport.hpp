// Reaches a target's far memory, each region by its AccessMethod: CMA, one-sided operations, a device's
// copies, or a relay through the target.
#pragma once

#include <deque>
#include <list>

#include "device/stager.hpp"
#include "proto/core/outbox.hpp"
#include "worker/far_memory.hpp"

namespace rdmo::worker {

class FarTransport final : public FarMemory, Immovable {
 public:
  FarTransport(Outbox& to_target, Counts& counts) : to_target_(to_target), counts_(counts) {}

  void start(Transfer& transfer) noexcept override;

  // Takes the target's answer to a relayed access. False if it answers nothing that we asked.
  [[nodiscard]] bool on_relayed(Bytes frame);
  // The channel has been destroyed. Every transfer fails.
  void on_lost() noexcept;

 private:
  struct Job final : RdmaJob {
    Job(FarTransport& memory, Transfer& whole) : owner(memory), transfer(whole), move(whole.next_move) {}
    void on_end(End end) override;

    FarTransport& owner;
    Transfer& transfer;
    size_t move;
    std::list<Job>::iterator position;
  };

  struct Relayed {
    Transfer* transfer;
    Transfer::Move move;
    bool follows;
  };

  void advance(Transfer& transfer) noexcept;
  // Each of these starts as many of the next moves as its access method keeps in order.
  void copy(Transfer& transfer);
  void copy_on_device(Transfer& transfer);
  void start_jobs(Transfer& transfer);
  void relay(Transfer& transfer, size_t end);
  void send_relays();

  Outbox& to_target_;
  Counts& counts_;
  std::vector<iovec> local_;
  std::vector<iovec> remote_;
  device::Stager stager_;
  std::list<Job> jobs_;
  std::deque<Relayed> relayed_;
  size_t relays_sent_ = 0;  // How many of relayed_, from its front, have been sent.
};

}  // namespace rdmo::worker
