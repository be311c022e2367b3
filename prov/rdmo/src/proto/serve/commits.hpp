// SPDX-License-Identifier: BSD-2-Clause
// Holds back the success of requests until their data is on stable storage.
//
// A request is applied like any other. It then waits for a sync of each of its regions that begins
// afterwards. A region has one sync at a time, which all who came during the one before it share.
#pragma once

#include "exec/log_keeper.hpp"
#include "os/syncer.hpp"
#include "proto/core/context.hpp"
#include "proto/serve/target_connection.hpp"

namespace rdmo {

class Commits : Immovable {
 public:
  explicit Commits(Context& context) : context_(context), syncer_(context.links().poller()) {}

  [[nodiscard]] RDMO_INLINE static bool may_commit(const RequestHeader& header) noexcept {
    return header.has(kCommit) || header.verb == Verb::kLogCommand;
  }
  // Such a request has arrived. It gets a fault if it cannot be made durable.
  void expect(TargetConnection& from, Access& access);
  void on_applied(TargetConnection& from, const ExpectedCommit& expected) noexcept;
  // The request cannot go on until its logs' files have been synced.
  void sync_for(const Access& access);

  // Fails the requests that wait for the region.
  void on_closing(const Region& region) noexcept;

  [[nodiscard]] bool busy() const noexcept { return !active_.empty(); }
  // Only while we are the executor may a log's header change.
  unsigned pump(bool executes);

 private:
  class Waiting;
  using WaitingList = std::vector<std::shared_ptr<Waiting>>;

  // A durable region that this endpoint has had to sync.
  struct Volume : Immovable {
    explicit Volume(Region& its_region) noexcept : region(its_region), keeper(its_region) {
      region.count_user(1);
    }
    ~Volume() { region.count_user(-1); }

    Region& region;
    LogKeeper keeper;
    std::shared_ptr<const Syncer::Job> sync;
    WaitingList for_this_sync;
    WaitingList for_next_sync;
    bool wants_sync = false;  // Even if no request waits for one.
    ListHook hook;
  };

  Volume& volume_of(Region& region) { return volumes_.try_emplace(region.serial, region).first->second; }
  void activate(Volume& volume) noexcept;
  [[nodiscard]] bool begin_sync(Volume& volume, bool executes);
  void end_sync(Volume& volume, bool executes);
  static void answer(WaitingList& list, Reason failure) noexcept;

  Context& context_;
  Syncer syncer_;
  std::unordered_map<uint64_t, Volume> volumes_;
  List<Volume, &Volume::hook> active_;
};

}  // namespace rdmo
