// SPDX-License-Identifier: BSD-2-Clause
#include "device/stager.hpp"

#include "device/flow.hpp"
#include "os/log.hpp"

namespace rdmo::device {

bool Stager::open(Backend& backend) noexcept {
  if (queue_) return true;
  try {
    inbound_.reserve(kMostBatches);
    queue_ = backend.open_queue((kInboundSlots + kOutboundSlots) * kSlotBytes);
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true)) log_warn("device memory cannot be copied: %s", error.what());
  }
  return queue_ != nullptr;
}

// ---- To the device

MutableBytes Stager::room(size_t wanted) noexcept {
  if (inbound_.empty() && open_batch_.empty()) filled_ = 0;
  if (filled_ == kSlotBytes) {
    launch();
    slot_ = (slot_ + 1) % kInboundSlots;
    filled_ = 0;
    while (!inbound_.empty() && inbound_.front().slot == slot_) await_oldest();
  }
  return slot(slot_).subspan(filled_, std::min(wanted, kSlotBytes - filled_));
}

void Stager::add(Flow& flow, const Copy& copy) {
  if (open_flow_ != &flow) launch();
  open_flow_ = &flow;
  Copy* last = open_batch_.empty() ? nullptr : &open_batch_.back();
  if (last != nullptr && last->to + last->bytes == copy.to && last->from + last->bytes == copy.from) {
    last->bytes += copy.bytes;
  } else {
    open_batch_.push_back(copy);
  }
}

void Stager::launch() noexcept {
  Flow* flow = std::exchange(open_flow_, nullptr);
  if (open_batch_.empty()) return;
  if (inbound_.size() == kMostBatches) await_oldest();
  inbound_.push_back({flow, queue_->start(open_batch_), slot_});
  ++flow->batches_;
  open_batch_.clear();
}

void Stager::await_oldest() noexcept {
  const Inbound oldest = inbound_.front();
  inbound_.erase(inbound_.begin());
  if (!queue_->wait(oldest.ticket)) oldest.flow->failed_ = true;
  --oldest.flow->batches_;
}

void Stager::drain(const Flow& flow) noexcept {
  if (open_flow_ == &flow) launch();
  while (flow.batches_ != 0) await_oldest();
}

// ---- From the device

Bytes Stager::window(Flow& flow, size_t offset, size_t end) {
  Outbound& current = load(flow, offset, end);
  const size_t next = current.begin + current.bytes;
  if (next < end) load(flow, next, end);
  settle(current);
  return slot(kInboundSlots + static_cast<size_t>(&current - outbound_.data()))
      .subspan(offset - current.begin, next - offset);
}

Stager::Outbound& Stager::load(Flow& flow, size_t offset, size_t end) {
  auto* found =
      std::ranges::find_if(outbound_, [&](const Outbound& each) { return each.holds(flow, offset); });
  if (found == outbound_.end()) {
    found = std::ranges::min_element(outbound_, {}, &Outbound::used);
    settle(*found);
    *found = {};
    const size_t bytes = std::min(kSlotBytes, end - offset);
    std::byte* staging = slot(kInboundSlots + static_cast<size_t>(found - outbound_.data())).data();
    loads_.clear();
    flow.extents_.for_each(offset, bytes, [&](Extent part, size_t at) {
      std::byte* to = staging + (at - offset);
      if (!part.at.is_on_device()) return copy_bytes(to, pointer_at(part.at.address), part.bytes);
      loads_.push_back({Place::on_host(to), part.at, part.bytes});
    });
    *found = {&flow, offset, bytes, loads_.empty() ? std::nullopt : std::optional(queue_->start(loads_))};
  }
  found->used = ++uses_;
  return *found;
}

void Stager::settle(Outbound& outbound) noexcept {
  if (const auto ticket = std::exchange(outbound.ticket, std::nullopt); ticket && !queue_->wait(*ticket))
    outbound.flow->failed_ = true;
}

void Stager::forget(const Flow& flow) noexcept {
  for (Outbound& each : outbound_) {
    if (each.flow != &flow) continue;
    settle(each);
    each = {};
  }
}

}  // namespace rdmo::device
