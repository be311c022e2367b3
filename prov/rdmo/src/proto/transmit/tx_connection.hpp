// SPDX-License-Identifier: BSD-2-Clause
// The transmit role's part of a connection: our operations on it, and what they may use.
#pragma once

#include "link/link_set.hpp"
#include "proto/transfer/remote_keys.hpp"
#include "proto/transfer/remote_mappings.hpp"
#include "proto/transmit/op.hpp"
#include "proto/transmit/send_window.hpp"
#include "proto/transmit/small_requests.hpp"

namespace rdmo {

class TxConnection : Immovable {
 public:
  TxConnection(Connection& connection, MappingQuota& quota) noexcept
      : shm_(connection.is_shm() ? &connection.shm() : nullptr),
        connection_(connection),
        mappings_(connection, quota) {}

  [[nodiscard]] Connection& connection() const noexcept { return connection_; }
  [[nodiscard]] Outbox& outbox() const noexcept { return connection_.outbox(); }
  // The channel, for the short paths. Null on any other link.
  [[nodiscard]] shm::ShmChannel* shm() const noexcept { return shm_; }
  // Counted from 1 among the endpoint's connections, once it is open.
  [[nodiscard]] uint64_t serial() const noexcept { return serial_; }

  SendWindow& window() noexcept { return window_; }
  // Null until a request has taken the short path.
  [[nodiscard]] SmallRequests* small_requests() const noexcept { return small_.get(); }
  RemoteKeys& keys() noexcept { return keys_; }
  RemoteMappings& mappings() noexcept { return mappings_; }

  // Could a request reach the peer's memory by the NIC or by a mapping, and so pass our frames?
  [[nodiscard]] bool has_direct_access() const noexcept { return !keys_.empty() || !mappings_.empty(); }
  // On shm: has the peer recalled us, revoked a mapping or closed, by a frame that we have yet to read?
  [[nodiscard]] RDMO_INLINE bool has_unread_revocation() const noexcept {
    return shm_->peers_revocations() != mappings_.revocations();
  }
  // Could a recall have come that we have yet to read? Elsewhere than on shm, a fresh one is overlooked,
  // since its sender waits for longer than this.
  [[nodiscard]] RDMO_INLINE bool may_be_recalled(const LinkSet& links) const noexcept {
    constexpr Instant kFresh = std::chrono::milliseconds(20);
    return shm_ != nullptr ? has_unread_revocation() : links.has_paused_for(kFresh);
  }
  // Does an operation wait for the peer or the NIC?
  [[nodiscard]] bool has_awaited() const noexcept {
    return !awaited_.empty() || (small_ && small_->in_flight() != 0);
  }

  // The operations that are Op::is_one_way.
  [[nodiscard]] size_t one_way_requests() const noexcept { return one_way_requests_; }

  // Does an operation still owe its caller an entry, or use a buffer of the caller's?
  [[nodiscard]] bool owes_caller() const noexcept {
    const auto owes = [](const Op& op) {
      return op.post.completion.entry == CompletionSpec::Entry::kAlways || op.state == Op::State::kWithNic ||
             op.post.data.bytes > kNeverPulledBytes || op.post.result.bytes != 0;
    };
    if (small_ && small_->owes_caller()) return true;
    return std::ranges::any_of(std::array{&awaited_, &sending_, &held_, &exposed_}, [&](const OpList* list) {
      return std::any_of(list->begin(), list->end(), owes);
    });
  }

  // If we sent `bytes` more and exited, could an answer that we have asked for destroy some of what we sent?
  [[nodiscard]] RDMO_INLINE bool is_exposed(size_t bytes) const noexcept {
    return connection_.traits().resets &&
           (has_awaited() || window_.awaits_frames() || has_queried_ || has_lease_) &&
           !connection_.channel().leaves_host_at_once(bytes);
  }

 private:
  friend class Operations;
  friend class Router;

  shm::ShmChannel* const shm_;
  std::unique_ptr<SmallRequests> small_;  // Operations keeps this.
  SendWindow window_;
  Connection& connection_;
  RemoteMappings mappings_;
  RemoteKeys keys_;

  // Operations keeps these: a list for each Op::State, with kWithNic among the awaited.
  OpList awaited_;
  OpList sending_;
  OpList held_;
  OpList exposed_;
  size_t one_way_requests_ = 0;
  ListHook exposed_hook_;
  Op* body_owner_ = nullptr;  // The operation whose result the link's current body is.

  // Router keeps these.
  TxPeer* peer_ = nullptr;
  uint64_t serial_ = 0;
  bool has_queried_ = false;  // Our ServerQuery has had no answer.
  bool has_lease_ = false;    // The peer is a stand-in, and we have not confirmed a recall.
  ListHook draining_hook_;
};

}  // namespace rdmo
