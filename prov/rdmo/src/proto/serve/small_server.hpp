// SPDX-License-Identifier: BSD-2-Clause
// The short path of Target::on_request, for requests of one piece whose data came in their frames, on any
// link.
//
// A run of them with one form, one region and ids in a row shares its checks, its lock, one look at a log's
// header, one store of the tail, and one answer.
#pragma once

#include "proto/core/short_paths.hpp"
#include "proto/serve/grants.hpp"
#include "proto/serve/update_server.hpp"

namespace rdmo {

class SmallServer : Immovable {
 public:
  SmallServer(Context& context, Backend& backend, const Grants& grants, const UpdateServer& updates,
              Executor<LocalMemory>& executor, AccessChecker& checker) noexcept
      : context_(context),
        backend_(backend),
        grants_(grants),
        updates_(updates),
        executor_(executor),
        checker_(checker) {}

  // The run stands at a Request.
  [[nodiscard]] RunEnd serve(TargetConnection& from, FrameRun& run);

 private:
  // A longer result is worth sending from where it lies.
  static constexpr size_t kLongestResult = 8 * kKiB;

  class RegionView;
  // The requests that are served together.
  struct Batch {
    TargetConnection& from;
    FrameRun& run;
    RequestHeader header;  // Of the first.
    Piece piece;
    Region* region;
    size_t result_bytes;  // Of each.
    uint32_t served;
    bool exhausted;
  };

  [[nodiscard]] bool may_serve(const TargetConnection& from, const RequestHeader& header,
                               const Region* region, uint64_t address, size_t result_bytes) const noexcept;
  template <bool Notifies, bool Fetches>
  void serve_as(Batch& batch, Verb verb) noexcept;
  template <bool Notifies, bool Fetches>
  void serve_while(Batch& batch, auto apply) noexcept;
  template <bool Notifies>
  void write(Batch& batch) noexcept;
  void read(Batch& batch) noexcept;
  template <bool Notifies, bool Fetches>
  void append(Batch& batch) noexcept;
  template <bool Notifies, bool Fetches>
  void append_admitted(Batch& batch) noexcept;
  template <bool Notifies, bool Fetches, Verb Kind>
  void update(Batch& batch) noexcept;

  Context& context_;
  Backend& backend_;
  const Grants& grants_;
  const UpdateServer& updates_;
  Executor<LocalMemory>& executor_;
  AccessChecker& checker_;
  alignas(kCacheLine) std::array<std::byte, 2 * kLongestResult> results_;
};

}  // namespace rdmo
