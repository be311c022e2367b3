#include "proto/receive/posted_queue.hpp"

namespace rdmo {
namespace {

// Empty indexes are kept up to this many, as their shapes come back.
constexpr size_t kIndexesKept = 8;

}  // namespace

bool Receive::carve(Receive& part, size_t length) noexcept {
  part.context = context;
  part.bytes = std::min(length, bytes);
  part.count = count;
  part.list[0] = {list[0].iov_base, part.bytes};
  part.descriptor = descriptor;
  part.tagged = false;
  part.reports = reports;
  part.whole = this;
  ++parts;
  list[0].iov_base = static_cast<std::byte*>(list[0].iov_base) + part.bytes;
  bytes -= part.bytes;
  return bytes >= minimum && bytes != 0;
}

Receive* PostedQueue::search_fresh(auto accepts) {
  Receive* oldest = nullptr;
  size_t passed = 0;
  for (Receive& receive : fresh_) {
    if (accepts(receive)) {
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

Receive* PostedQueue::search(uint64_t tag, const Sender* source) {
  Receive* oldest = nullptr;
  if (indexed_ != 0) {
    for (const Index& each : indexes_) {
      Receive* first = each.buckets.first(each.shape.key(tag, source));
      if (first != nullptr) __builtin_prefetch(first->list.data());
      if (first != nullptr && (oldest == nullptr || first->order < oldest->order)) oldest = first;
    }
    if (oldest != nullptr) return oldest;
  }
  return search_fresh([&](const Receive& receive) { return receive.pattern().matches(tag, source); });
}

Receive* PostedQueue::find_context(const void* context) {
  if (indexed_ != 0 && by_context_.empty()) index_contexts();
  if (Receive* oldest = by_context_.first(context_key(context))) return oldest;
  return search_fresh([&](const Receive& receive) { return receive.context == context; });
}

void PostedQueue::index_contexts() {
  std::vector<std::pair<uint64_t, Receive*>> by_age;
  by_age.reserve(indexed_);
  for (const Index& each : indexes_)
    each.buckets.for_each(links_of, [&](Receive& receive) { by_age.emplace_back(receive.order, &receive); });
  std::ranges::sort(by_age);
  Buckets<Receive> built;
  for (const auto& entry : by_age)
    built.push(context_key(entry.second->context), *entry.second, context_links_of);
  by_context_ = std::move(built);
}

bool PostedQueue::may_trim() const noexcept {
  return by_context_.may_trim() ||
         std::ranges::any_of(indexes_, [](const Index& each) { return each.buckets.may_trim(); });
}

void PostedQueue::trim() noexcept {
  by_context_.trim();
  for (Index& each : indexes_) each.buckets.trim();
}

const Receive* PostedQueue::oldest(uint64_t time) noexcept {
  for (auto next = fresh_.rbegin(); next != fresh_.rend() && next->seen_at == 0; ++next) next->seen_at = time;
  if (indexed_ == 0) return first();
  const Receive* found = nullptr;
  for (const Index& each : indexes_) {
    each.buckets.for_each(links_of, [&](Receive& receive) {
      if (receive.seen_at == 0) receive.seen_at = time;
      if (found == nullptr || receive.order < found->order) found = &receive;
    });
  }
  return found;
}

ReceiveList PostedQueue::take_directed(const Sender& source) noexcept {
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
  if (by_context_.empty()) return;
  try {
    by_context_.push(context_key(receive.context), receive, context_links_of);
  } catch (const std::bad_alloc&) {
    by_context_.clear();
  }
}

void PostedQueue::unindex(Receive& receive) noexcept {
  const Shape shape = Shape::of(receive.pattern());
  const auto found = std::ranges::find(indexes_, shape, &Index::shape);
  found->buckets.remove(shape.key(receive.tag, receive.source.get()), receive, links_of);
  if (!by_context_.empty()) by_context_.remove(context_key(receive.context), receive, context_links_of);
  receive.order = 0;
  --indexed_;
  if (found->buckets.empty() && indexes_.size() > kIndexesKept) indexes_.erase(found);
}

}  // namespace rdmo
