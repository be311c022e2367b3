// SPDX-License-Identifier: BSD-2-Clause
// Brings a neighbour's data into place within one call, for a record that goes straight into a log.
//
// The neighbour streams the data, and we take its frames ahead of the link's delivery. What is late we
// read by CMA, so we can always finish alone. No stream lasts beyond a round, after which another appender
// may have the tail.
#pragma once

#include "proto/transfer/fetcher.hpp"

namespace rdmo {

class DirectReader : Immovable {
 public:
  DirectReader(Context& context, Fetcher& fetcher) : context_(context), fetcher_(fetcher) {}

  // Should the caller name the fetches that it will read next from this connection, with ask_ahead?
  [[nodiscard]] bool wants_more(const FetchTable& table) const noexcept;
  // Has the sender stream the data, if that is the better way. False once enough has been asked for.
  bool ask_ahead(Fetch& fetch, size_t bytes);

  // Reads one fetch's data, a run at a time and in order.
  class Runs : Immovable {
   public:
    Runs(DirectReader& reader, Fetch& fetch, size_t bytes) noexcept;
    ~Runs();
    // False if CMA has failed.
    bool operator()(std::byte* at, size_t bytes);

   private:
    [[nodiscard]] bool next_segment();
    [[nodiscard]] bool copy(size_t from, size_t to, std::byte* at);

    DirectReader& reader_;
    Fetch& fetch_;
    FetchTable& table_;
    Channel& channel_;
    CopyMeter::Plan plan_;
    size_t offset_ = 0;  // Of the next run.
    bool streams_;
    size_t frames_left_;  // So that no sender keeps us here with frames that bring nothing.
    // The link's next frame, unless this is empty.
    Bytes segment_;
    size_t segment_offset_ = 0;
  };

  // Delivers the frames that were passed over. It ends the streams, and no update lock may be held.
  void end_round();

 private:
  Context& context_;
  Fetcher& fetcher_;
  List<FetchTable, &FetchTable::asked_hook_> tables_;
};

}  // namespace rdmo
