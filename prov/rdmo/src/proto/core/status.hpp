// SPDX-License-Identifier: BSD-2-Clause
// What an endpoint, a peer and an operation show in the status file. Each change is stored as it happens,
// since the program may never call us again. The endpoint's lock covers all three.
#pragma once

#include "os/clock.hpp"
#include "proto/core/stats.hpp"
#include "proto/core/status_file.hpp"
#include "wire/address.hpp"
#include "wire/request.hpp"

namespace rdmo {

class EndpointStatus : Immovable {
 public:
  EndpointStatus();
  ~EndpointStatus();

  // Until this call the endpoint is not shown.
  void show(const Address& self, bool is_proxy) noexcept;
  void set_target_pid(pid_t pid) noexcept {
    status::publish(record_->target_pid, static_cast<uint32_t>(pid));
  }
  void on_worker(const ShownAddress& worker) noexcept {
    record_->worker = worker;
    status::publish(record_->has_worker, 1);
  }
  void on_no_worker() noexcept { status::publish(record_->has_worker, 0); }
  void set_unread(size_t entries, bool is_full) noexcept {
    status::publish(record_->unread, entries);
    status::publish(record_->queue_is_full, is_full ? 1 : 0);
  }
  void set_asleep(bool asleep) noexcept { status::publish(record_->asleep, asleep ? 1 : 0); }

  // These two are on the short paths, where an atomic store would cost twice as much.
  RDMO_INLINE void on_receive_begun() noexcept { ++record_->receives_begun; }
  RDMO_INLINE void on_receives_ended(size_t count) noexcept { record_->receives_ended += count; }

  // The endpoint has made progress. With `queues` null, they stay as they were last sampled.
  void on_progress(const Stats& stats, const status::Queues* queues) noexcept;
  // Has no receive or unexpected message come or gone since the queues were sampled?
  [[nodiscard]] bool has_current_queues() const noexcept { return sampled_changes_ == changes(); }
  // Reads the clock.
  status::Time time() noexcept {
    const auto time = static_cast<status::Time>(coarse_now().count());
    if (time != clock_) [[unlikely]]
      on_new_time(time);
    return time;
  }

 private:
  friend class OpStatus;
  friend class OpStatusPage;
  friend class PeerStatus;

  [[nodiscard]] std::array<uint64_t, 3> changes() const noexcept {
    return {record_->receives_begun, record_->receives_ended, record_->unexpected};
  }
  void on_new_time(status::Time time) noexcept;
  RDMO_INLINE status::Stamp odd_stamp() noexcept { return stamp_ += 2; }

  const std::shared_ptr<StatusFile> file_ = StatusFile::share();
  const uint32_t number_ = file_ ? file_->next_endpoint() : 0;
  std::unique_ptr<status::EndpointRecord> unseen_;  // Stands in if the file has no room.
  status::EndpointRecord* record_ = nullptr;
  status::Stamp stamp_ = 1;  // The latest one.
  status::Time clock_ = 0;
  bool is_proxy_ = false;
  size_t gaps_ = 0;
  uint64_t samples_ = 0;
  std::array<uint64_t, 3> sampled_changes_{};
  uint32_t peer_numbers_ = 0;
  StatusSlots peers_;
  StatusSlots operations_;
};

class PeerStatus : Immovable {
 public:
  PeerStatus(EndpointStatus& endpoint, const Address& address) noexcept;
  ~PeerStatus();

  [[nodiscard]] EndpointStatus& endpoint() const noexcept { return endpoint_; }
  [[nodiscard]] uint32_t number() const noexcept { return number_; }

  // Of the neighbour that the latest connection reached, or zero.
  [[nodiscard]] pid_t pid() const noexcept { return pid_; }

  void on_connecting(LinkKind link) noexcept {
    pid_ = 0;
    set({status::PeerState::kConnecting, code_of(link), {}, 0});
  }
  // `pid` is a neighbour's, or zero.
  void on_open(LinkKind link, pid_t pid) noexcept;
  void on_closed() noexcept { set({status::PeerState::kClosed, 0, {}, 0}); }
  void on_failed(Fault fault) noexcept { set({status::PeerState::kFailed, 0, fault.reason, 0}); }
  // A dial may be given up without having failed.
  void on_last_connection_ended() noexcept;
  // A call has returned -FI_EAGAIN.
  void on_refused(status::Wait lacking) noexcept;

  void set_index(uint64_t index) noexcept { status::publish(record().index, index); }
  void set_works_for(const PeerStatus& target) noexcept {
    status::publish(record().works_for, target.number_);
  }
  void on_unexpected(size_t cost) noexcept {
    ++endpoint_.record_->unexpected;
    record().held += cost;
  }
  void on_unexpected_gone(size_t cost) noexcept {
    --endpoint_.record_->unexpected;
    record().held -= cost;
  }
  void on_withheld() noexcept { ++record().withheld; }
  void on_answered(size_t withheld) noexcept { record().withheld -= withheld; }
  // The send window of the peer's route stores here.
  [[nodiscard]] uint64_t& credit() noexcept { return record().credit; }

 private:
  static uint8_t code_of(LinkKind link) noexcept { return static_cast<uint8_t>(link); }
  status::PeerRecord& record() noexcept { return *static_cast<status::PeerRecord*>(slot_.record); }
  void set(status::PeerRecord::State state) noexcept;

  const uint32_t number_;
  pid_t pid_ = 0;
  EndpointStatus& endpoint_;
  const StatusSlots::Slot slot_;
};

// It shows one operation at a time, from begin to end.
class OpStatus : Immovable {
 public:
  explicit OpStatus(EndpointStatus& endpoint) noexcept
      : slot_(endpoint.operations_.take()), endpoint_(endpoint) {}
  ~OpStatus() {
    end();
    endpoint_.operations_.give_back(slot_);
  }

  RDMO_INLINE static status::OpKind kind_of(const RequestHeader& header, bool incoming) noexcept {
    using enum status::OpKind;
    if (header.is_append()) return incoming ? kIncomingAppend : kAppend;
    switch (header.verb) {
      case Verb::kWrite:
        return incoming ? kIncomingWrite : kWrite;
      case Verb::kRead:
        return incoming ? kIncomingRead : kRead;
      case Verb::kFlush:
        return incoming ? kIncomingFlush : kFlush;
      default:
        if (header.is_call()) return incoming ? kIncomingCall : kCall;
        return incoming ? kIncomingAtomic : kAtomic;
    }
  }

  void begin(const PeerStatus& peer, status::OpRecord::State state, uint64_t bytes,
             uint64_t tag = 0) noexcept {
    (void)endpoint_.time();
    record().tag = tag;
    show(peer, state, bytes, endpoint_.odd_stamp() - 1);
  }
  void wait_for(status::Wait wait) noexcept { record().state.wait = wait; }
  RDMO_INLINE void end() noexcept { record().state = {}; }

 private:
  RDMO_INLINE status::OpRecord& record() noexcept { return *static_cast<status::OpRecord*>(slot_.record); }
  RDMO_INLINE void show(const PeerStatus& peer, status::OpRecord::State state, uint64_t bytes,
                        status::Stamp stamp) noexcept {
    status::OpRecord& shown = record();
    shown.peer = peer.number();
    shown.began = stamp;
    shown.bytes = bytes;
    status::publish(shown.state, state);
  }

  const StatusSlots::Slot slot_;
  EndpointStatus& endpoint_;
};

// A page of records for operations of the short path, which keeps its own state in them. The first is the
// page's header, and looks taken.
class OpStatusPage : Immovable {
 public:
  explicit OpStatusPage(EndpointStatus& endpoint);
  ~OpStatusPage();

  // Aligned to their size in all.
  [[nodiscard]] status::OpRecord* records() const noexcept { return records_; }
  // `endpoint` is ours, passed in because the caller has its address without a load.
  RDMO_INLINE static status::Stamp stamp(EndpointStatus& endpoint) noexcept { return endpoint.odd_stamp(); }

 private:
  struct alignas(status::kPageBytes) Unseen {
    std::array<std::byte, status::kPageBytes> bytes{};
  };

  EndpointStatus& endpoint_;
  std::unique_ptr<Unseen> unseen_;  // Stands in if the file has no room.
  status::OpRecord* records_ = nullptr;
};

}  // namespace rdmo
