// SPDX-License-Identifier: BSD-2-Clause
// Fetches large data by whatever the link offers: RDMA reads, CMA, or a stream of frames.
//
// On shared memory the stream is often the faster, as both sides copy, but it needs the sender's progress. So
// whenever it is silent we read from the other end by CMA. An absent sender delays nothing.
#pragma once

#include "proto/core/context.hpp"
#include "proto/transfer/device_sharing.hpp"
#include "proto/transfer/fetch.hpp"
#include "proto/transfer/pins.hpp"

namespace rdmo {

class Fetcher : Immovable {
 public:
  Fetcher(Context& context, Pins& pins) : context_(context), pins_(pins) {}

  // These three return true if the sink is full already, and then on_fetched is not called.
  // The sender waits for us to take the data.
  [[nodiscard]] bool pull(Fetch& fetch, const Fetch::Sink& sink);
  // The sender has sent `first`, and sends the rest unasked.
  [[nodiscard]] bool expect(Fetch& fetch, const Fetch::Sink& sink, Bytes first);
  // The sender has made an offer of its sources, and sends the data unasked unless we take that now.
  [[nodiscard]] bool take_offer(Fetch& fetch, const Fetch::Sink& sink);

  // On return nothing writes to the sink. Harmless if the fetch is not under way.
  static void cancel(Fetch& fetch) noexcept;

  // Reads part of the sender's data now, by CMA. False if that cannot be done.
  [[nodiscard]] bool copy(const Fetch& fetch, size_t offset, MutableBytes to);

  // The peer's Data and Body frames, and the link's body behind the latter.
  void on_data(FetchTable& table, const DataHeader& header, Bytes data);
  static void on_body_header(FetchTable& table, const DataHeader& header);
  static MutableBytes body_space(FetchTable& table, size_t left) noexcept;
  void on_body(FetchTable& table, size_t bytes, bool last);

  void on_lent(FetchTable& table, const LendFrame& lent);
  void on_handles(FetchTable& table, const HandlesHeader& header, Bytes rest);
  static void on_abort(FetchTable& table, OpId id);

  DeviceSharing& sharing() noexcept { return sharing_; }

  [[nodiscard]] bool busy() const noexcept { return !copying_.empty(); }
  // Makes one CMA call for a fetch whose stream is silent.
  unsigned pump();

 private:
  friend class Fetch;

  [[nodiscard]] bool begin(Fetch& fetch, const Fetch::Sink& sink, size_t arrived);
  static void put(Fetch& fetch, size_t offset, Bytes data) noexcept;
  void pull_to_device(Fetch& fetch);
  [[nodiscard]] bool copy_back_to_device(Fetch& fetch, size_t bytes);
  [[nodiscard]] bool copy_whole(Fetch& fetch);
  void start_copying(Fetch& fetch) noexcept;
  static void stop_copying(Fetch& fetch) noexcept;
  [[nodiscard]] static std::optional<Source> next_piece(Fetch& fetch);
  void read_next(Fetch& fetch);
  void on_read(Fetch& fetch, RdmaJob::End end);
  static void ask_for_stream(Fetch& fetch);
  [[nodiscard]] bool copy_back(Fetch& fetch, size_t bytes);
  void advance(Fetch& fetch, size_t bytes);
  static void finish(Fetch& fetch);

  Context& context_;
  Pins& pins_;
  DeviceSharing sharing_;
  List<FetchTable, &FetchTable::copying_hook_> copying_;
};

}  // namespace rdmo
