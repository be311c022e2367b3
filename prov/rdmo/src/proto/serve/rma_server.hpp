// SPDX-License-Identifier: BSD-2-Clause
// Serves writes and reads, scatters and gathers. Large ones move straight between the link and the region.
#pragma once

#include <map>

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
    if (access.on_device) [[unlikely]]
      return write_device(from, access, data);
    executor_.write(access, data);
    if (access.header.signals()) [[unlikely]]
      (void)signal(access);
    backend_.notify(from, access);
    from.reply(access.header.id, {});
  }
  // A write whose data we have to fetch.
  void pull(TargetConnection& from, const Access& access, const Sources& sources);
  void read(TargetConnection& from, const Access& access);

  // The initiator has answered the Handles of a read.
  void on_copied(const TargetConnection& from, const DeviceFrame& frame);
  // Fails the large reads and writes that use the region.
  void on_closing(const Region& region);

 private:
  struct Transfer;
  // The reads whose initiators have yet to answer their Handles.
  using Offers = std::map<std::pair<const TargetConnection*, OpId>, Transfer*>;

  // A large read or write. It owns itself.
  struct Transfer final : PendingRequest, Fetch {
    Transfer(RmaServer& owner, TargetConnection& from, const Access& request);
    ~Transfer();
    using PendingRequest::reply;
    using PendingRequest::stream_from_device;
    void on_fetched() override;
    void on_aborted(Fault fault) override { abandon(fault); }
    void on_part_sent() override { on_fetched(); }
    void on_replied() override;
    void abandon(Fault fault) override;

    RmaServer& server;
    HeldAccess access;
    ListHook hook;
    std::unique_ptr<device::Flow> flow;  // If a piece is on a device.
    std::optional<Offers::iterator> offer;
  };

  [[nodiscard]] Transfer& begin(TargetConnection& from, const Access& access);
  Fault signal(const Access& access);
  void write_device(TargetConnection& from, const Access& access, Bytes data);
  void read_device(TargetConnection& from, const Access& access);

  Context& context_;
  Backend& backend_;
  Fetcher& fetcher_;
  Executor<LocalMemory>& executor_;
  List<Transfer, &Transfer::hook> transfers_;
  Offers offers_;
};

}  // namespace rdmo
