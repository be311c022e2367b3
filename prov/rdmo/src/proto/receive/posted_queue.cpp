#include "proto/receive/posted_queue.hpp"

namespace rdmo {
namespace {

// Empty indexes are kept up to this many, as their shapes come back.
constexpr size_t kIndexesKept = 8;

}  // namespace

Receive* PostedQueue::search(uint64_t tag, const Peer* source) {
  Receive* oldest = nullptr;
  if (indexed_ != 0) {
    for (const Index& each : indexes_) {
      Receive* first = each.buckets.first(each.shape.key(tag, source));
      if (first != nullptr) __builtin_prefetch(first->list.data());
      if (first != nullptr && (oldest == nullptr || first->order < oldest->order)) oldest = first;
    }
    if (oldest != nullptr) return oldest;
  }
  size_t passed = 0;
  for (Receive& receive : fresh_) {
    if (receive.pattern().matches(tag, source)) {
      oldest = &receive;
      break;
    }
    ++passed;
  }
  if (passed > kEntriesScanned) {
    for (; passed != 0; --passed) index(fresh_.front());
  }
  return oldest;
}

ReceiveList PostedQueue::take_directed(const Peer& source) noexcept {
  ReceiveList taken;
  for (const Index& each : indexes_) {
    each.buckets.for_each(links_of, [&](Receive& receive) {
      if (receive.source.get() == &source) taken.push_back(receive);
    });
  }
  taken.sort([](const Receive& a, const Receive& b) { return a.order < b.order; });
  for (Receive& receive : taken) unindex(receive);
  fresh_.remove_and_dispose_if([&](const Receive& receive) { return receive.source.get() == &source; },
                               [&](Receive* receive) { taken.push_back(*receive); });
  return taken;
}

void PostedQueue::index(Receive& receive) {
  const Shape shape = Shape::of(receive.pattern());
  auto found = std::ranges::find(indexes_, shape, &Index::shape);
  if (found == indexes_.end()) found = indexes_.insert(found, Index{shape, {}});
  found->buckets.push(shape.key(receive.tag, receive.source.get()), receive, links_of);
  receive.order = ++orders_;
  receive.hook.unlink();
  ++indexed_;
}

void PostedQueue::unindex(Receive& receive) noexcept {
  const Shape shape = Shape::of(receive.pattern());
  const auto found = std::ranges::find(indexes_, shape, &Index::shape);
  found->buckets.remove(shape.key(receive.tag, receive.source.get()), receive, links_of);
  receive.order = 0;
  --indexed_;
  if (found->buckets.empty() && indexes_.size() > kIndexesKept) indexes_.erase(found);
}

}  // namespace rdmo
