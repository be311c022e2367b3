// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/fences.hpp"

namespace rdmo {

// It owns itself.
struct Fences::Held final : PendingRequest {
  Held(TargetConnection& initiator, const Access& access, Frame its_frame) noexcept
      : PendingRequest(initiator, access, status::Wait::kFence),
        cost(fence_window_cost(its_frame.size())),
        is_fence(access.header.has(kFenced)),
        needs_initiator(!outlives_initiator(access)),
        frame(std::move(its_frame)) {}
  ~Held();

  void abandon(Fault /*fault*/) override { delete this; }
  void wind_down(Fault /*fault*/) override {}  // Fences::on_lost has kept it.
  void on_replied() override {}

  const size_t cost;
  const bool is_fence;
  const bool needs_initiator;
  Frame frame;
  ListHook hook;
};

// A connection's held requests. The last of them destroys it.
struct FenceQueue {
  FenceQueue(Fences& fences, TargetConnection& from) noexcept : owner(fences), stirred{from, {}} {}

  Fences& owner;
  Fences::Stirred stirred;
  List<Fences::Held, &Fences::Held::hook> held;
  size_t count = 0;
  size_t cost = 0;
};

Fences::Held::~Held() {
  FenceQueue*& queue = from().fence_queue_;
  hook.unlink();
  queue->cost -= cost;
  queue->owner.context_.heap().remove(cost);
  if (--queue->count == 0) delete std::exchange(queue, nullptr);
}

size_t Fences::running(const TargetConnection& from) noexcept {
  return from.pending_count_ - from.withheld_.size() - (from.is_fenced() ? from.fence_queue_->count : 0);
}

bool Fences::hold(TargetConnection& from, const Access& access, Frame frame) {
  auto first = from.is_fenced() ? nullptr : std::make_unique<FenceQueue>(*this, from);
  FenceQueue& queue = first ? *first : *from.fence_queue_;
  if (queue.cost + fence_window_cost(frame.size()) > kFenceWindowBytes) return false;
  auto& request = *new Held(from, access, std::move(frame));
  if (first) from.fence_queue_ = first.release();
  queue.held.push_back(request);
  ++queue.count;
  queue.cost += request.cost;
  context_.heap().add(request.cost);
  return true;
}

Fences::Frame Fences::release(TargetConnection& from) noexcept {
  if (!from.is_fenced() || (from.fence_queue_->held.front().is_fence && running(from) != 0)) return {};
  const std::unique_ptr<Held> first(&from.fence_queue_->held.front());
  return std::move(first->frame);
}

void Fences::on_ended(TargetConnection& from) noexcept {
  FenceQueue& queue = *from.fence_queue_;
  if (queue.stirred.hook.is_linked()) return;
  queue.owner.stirred_.push_back(queue.stirred);
  queue.owner.context_.pending().schedule();
}

TargetConnection& Fences::take_stirred() noexcept {
  TargetConnection& from = stirred_.front().from;
  stirred_.pop_front();
  return from;
}

void Fences::on_lost(TargetConnection& from) noexcept {
  if (!from.is_fenced()) return;
  auto& held = from.fence_queue_->held;
  const auto first_lost =
      std::find_if(held.begin(), held.end(), [](const Held& each) { return each.needs_initiator; });
  for (auto lost = std::distance(first_lost, held.end()); lost != 0; --lost)
    delete &from.fence_queue_->held.back();
  if (from.pending_count_ != from.pending_injects_) drop_all(from);
  if (from.is_fenced()) on_ended(from);  // Nothing was released while the connection was closing.
}

void Fences::drop_all(TargetConnection& from) noexcept {
  while (from.is_fenced()) delete &from.fence_queue_->held.front();
}

}  // namespace rdmo
