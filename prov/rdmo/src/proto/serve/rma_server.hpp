// SPDX-License-Identifier: BSD-2-Clause
// Serves writes and reads, scatters and gathers. Large ones move straight between the link and the region.
#pragma once

#include "proto/serve/backend.hpp"
#include "proto/serve/held_access.hpp"
#include "proto/transfer/fetcher.hpp"

namespace rdmo {

// Every request that it is given has passed its checks.
class RmaServer : Immovable {
 public:
  RmaServer(Context& context, Backend& backend, Fetcher& fetcher, Executor<LocalMemory>& executor)
      : context_(context), backend_(backend), fetcher_(fetcher), executor_(executor) {}

  // A write whose data has come with it.
  RDMO_INLINE void write(TargetConnection& from, const Access& access, Bytes data) {
    executor_.write(access, data);
    if (access.header.signals()) [[unlikely]]
      signal(access);
    backend_.notify(from, access);
    from.reply(access.header.id, {});
  }
  // A write whose data we have to fetch.
  void pull(TargetConnection& from, const Access& access, const Sources& sources);
  void read(TargetConnection& from, const Access& access);

  // Fails the large reads and writes that use the region.
  void on_closing(const Region& region);

 private:
  // A large read or write. It owns itself.
  struct Transfer final : PendingRequest, Fetch {
    Transfer(RmaServer& owner, TargetConnection& from, const Access& request);
    ~Transfer();
    using PendingRequest::reply;
    void on_fetched() override;
    void on_replied() override;
    void abandon(Fault fault) override;

    RmaServer& server;
    HeldAccess access;
    ListHook hook;
  };

  void signal(const Access& access);

  Context& context_;
  Backend& backend_;
  Fetcher& fetcher_;
  Executor<LocalMemory>& executor_;
  List<Transfer, &Transfer::hook> transfers_;
};

}  // namespace rdmo
