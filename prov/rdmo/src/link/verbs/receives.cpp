// SPDX-License-Identifier: BSD-2-Clause
#include "link/verbs/receives.hpp"

#include <algorithm>

namespace rdmo::verbs {
namespace {

constexpr uint32_t kEarlyPeers = 2;
// The busy peers share about as many buffers as UCX and rxm post, until each is down to the least window.
constexpr uint32_t kBusyBuffers = 4096;

}  // namespace

bool ReceiveBuffers::grow_to(ReceiveTarget& queue, uint32_t count) noexcept {
  if (count <= size()) return true;
  const uint32_t added = count - size();
  try {
    buffers_.reserve(std::bit_ceil(count));
    idle_.reserve(buffers_.capacity());
    arenas_.push_back(std::make_unique<Arena>(adapter_, Zone::kFrames, added * kFragmentBytes));
  } catch (const std::exception&) {
    return false;
  }
  for (size_t i = 0; i < added; ++i) {
    idle_.push_back(size());
    buffers_.push_back(
        {address_of(arenas_.back()->data() + i * kFragmentBytes), kFragmentBytes, arenas_.back()->key()});
  }
  repost(queue);
  return true;
}

void ReceiveBuffers::repost(ReceiveTarget& queue) noexcept {
  while (!idle_.empty()) {
    std::array<ibv_recv_wr, kBatch> chain{};
    const size_t count = std::min(idle_.size(), chain.size());
    for (size_t i = 0; i < count; ++i) {
      const uint32_t index = idle_[idle_.size() - 1 - i];
      chain[i] = {std::bit_cast<uint64_t>(RequestId{serial_ | RequestId::kReceive, index}),
                  i + 1 < count ? &chain[i + 1] : nullptr, &buffers_[index], 1};
    }
    const size_t taken = queue.post_receives(std::span(chain).first(count));
    idle_.resize(idle_.size() - taken);
    if (taken < count) return;
  }
}

SharedWindows::Standing SharedWindows::join() noexcept {
  const Standing standing = peers_of(Standing::kEarly) < kEarlyPeers ? Standing::kEarly : Standing::kQuiet;
  ++peers_of(standing);
  return standing;
}

SharedWindows::Standing SharedWindows::widen(Standing standing) noexcept {
  if (standing != Standing::kQuiet) return standing;
  --peers_of(standing);
  ++peers_of(Standing::kBusy);
  return Standing::kBusy;
}

uint32_t SharedWindows::busy_window_in(uint32_t buffers) const noexcept {
  const uint32_t each = buffers / std::max(busy(), 1U);
  return std::clamp(each, kLeastWindow + kUncountedSends, kMostWindow + kUncountedSends) - kUncountedSends;
}

uint32_t SharedWindows::wanted_buffers() const noexcept {
  return buffers_of_others() + busy() * (busy_window_in(kBusyBuffers) + kUncountedSends);
}

void SharedWindows::set_buffers(uint32_t posted) noexcept {
  busy_window_ = busy_window_in(posted - std::min(posted, buffers_of_others()));
}

}  // namespace rdmo::verbs
