// SPDX-License-Identifier: BSD-2-Clause
// What one peer has told us of its regions, so that our NIC can reach them without the peer's CPU.
//
// A NIC answers a bad access by breaking its queue pair. So a request goes to it only once the target has
// described the region, and the request has been checked against that here.
#pragma once

#include <unordered_map>

#include "proto/core/outbox.hpp"
#include "wire/request.hpp"

namespace rdmo {

// A target that has a worker allows only bulk access: large reads, and large writes that its executor then
// hears of. A KeyReply has these bits for that, in place of the PinAccess bits.
constexpr unsigned as_bulk(unsigned access) noexcept { return access << 4; }

class RemoteKeys : Immovable {
 public:
  // Has the peer been asked about any region, or about this one?
  [[nodiscard]] bool empty() const noexcept { return regions_.empty(); }
  [[nodiscard]] bool has_asked(uint64_t key) const noexcept { return regions_.contains(key); }

  enum class Answer : uint8_t { kAllowed, kAllowedOnDevice, kDenied, kPending };
  // May the NIC make this access, which needs these PinAccess or bulk bits? If so, `range` is set to what the
  // NIC names. The first call for a region asks the peer.
  Answer aim(RemoteRange& range, const Piece& piece, size_t bytes, unsigned access, Outbox& outbox);

  void on_reply(const KeyReplyFrame& reply);
  void forget(uint64_t key) noexcept { regions_.erase(key); }

 private:
  struct Known {
    KeyReplyFrame reply;
    bool answered = false;
    unsigned denials_left = 0;  // Until we ask about a denied region again.
  };

  std::unordered_map<uint64_t, Known> regions_;
};

}  // namespace rdmo
