// SPDX-License-Identifier: BSD-2-Clause
// Large data on its way in, for a message or a request alike.
#pragma once

#include <memory>

#include "base/flat_map.hpp"
#include "link/rdma.hpp"
#include "proto/core/connection.hpp"
#include "proto/transfer/copy_meter.hpp"
#include "proto/transfer/lent_pieces.hpp"
#include "proto/transfer/stream_watch.hpp"
#include "wire/sources.hpp"

namespace rdmo {

class FetchTable;
class Fetcher;

// The data of one operation of a peer's. Whoever derives from it cancels it before destroying it.
class Fetch : RdmaJob {
 public:
  // Where the data goes.
  struct Sink {
    Buffers buffers;                   // If the sender has more bytes, the rest is not fetched.
    const void* descriptor = nullptr;  // Of their region, if they lie in one.
    bool any_order = true;             // False if they may overlap.
    size_t skipped = 0;                // So many bytes at their start are neither fetched nor touched.
    device::Flow* flow = nullptr;      // If the buffers are on a device. Its owner looks for a failure.

    static Sink on_device(device::Flow& flow, size_t bytes, bool any_order) noexcept {
      return {.buffers = Buffers::on_device(bytes), .any_order = any_order, .flow = &flow};
    }
  };

  [[nodiscard]] bool is_fetching() const noexcept { return fetcher_ != nullptr; }
  [[nodiscard]] size_t missing_bytes() const noexcept { return back_ - front_; }
  // Does the sender still have to send some of it?
  [[nodiscard]] bool awaits_stream() const noexcept { return is_fetching() && !reading_; }

  // The sender's buffers that we may read by CMA or RDMA. Without any, the sender has to stream the data.
  void set_sources(const Sources& sources) noexcept { sources_ = sources; }
  [[nodiscard]] bool has_sources() const noexcept { return !sources_.empty(); }

 protected:
  Fetch(FetchTable& table, OpId id) noexcept : table_(table), id_(id) {}
  ~Fetch() = default;

  // The sink is full. The fetch may be destroyed in here.
  virtual void on_fetched() = 0;
  // As on_fetched, if the sender cannot read its data. It waits for an answer.
  virtual void on_aborted(Fault fault) = 0;

 private:
  friend class DirectReader;
  friend class Fetcher;
  friend class FetchTable;

  void on_end(End end) final;

  FetchTable& table_;
  const OpId id_;
  Sink sink_;
  Sources sources_;
  Fetcher* fetcher_ = nullptr;
  // [front_, back_) is missing. Frames and RDMA fill it from the front, and CMA from the back.
  size_t front_ = 0;
  size_t back_ = 0;
  Cursor cursor_;         // At front_.
  bool reading_ = false;  // The NIC has our job.
  bool takes_handles_ = false;
  std::shared_ptr<Pin> sink_pin_;
  std::unique_ptr<LentPieces> pieces_;  // While we read a source that is kLentInPieces.
  CopyMeter::Plan plan_;
  ListHook copying_hook_;
  ListHook asked_hook_;
  size_t asked_bytes_ = 0;
};

// The transfer role's part of a connection: the fetches under way on it.
class FetchTable : Immovable {
 public:
  explicit FetchTable(Connection& connection) noexcept : connection_(connection), meter_(connection) {}

  // This changes whenever streamed data or a lent piece arrives, even for a fetch that is over.
  [[nodiscard]] uint64_t arrivals() const noexcept { return arrivals_; }

 private:
  friend class DirectReader;
  friend class Fetcher;

  Connection& connection_;
  CopyMeter meter_;
  uint64_t offers_ = 0;  // How many the peer has made.
  FlatMap<OpId, Fetch> by_id_;
  Fetch* body_owner_ = nullptr;  // The fetch that the link's current body is for.
  uint64_t arrivals_ = 0;

  // The fetches that CMA helps with, oldest first.
  List<Fetch, &Fetch::copying_hook_> copying_;
  ListHook copying_hook_;
  uint64_t arrivals_seen_ = 0;  // In the last round.
  StreamWatch watch_;

  // DirectReader keeps these: the fetches whose streams it has asked for in this round, in that order.
  List<Fetch, &Fetch::asked_hook_> asked_;
  size_t asked_bytes_ = 0;
  ListHook asked_hook_;
};

}  // namespace rdmo
