#include "proto/receive/unexpected_queue.hpp"

namespace rdmo {
namespace {

bool accepts(const Pattern& pattern, const Unexpected& message) {
  return pattern.matches(message.envelope.header.tag, &message.sender->as_sender());
}

BucketKey key_in(const Shape& shape, const Unexpected& message) {
  return shape.key(message.envelope.header.tag, &message.sender->as_sender());
}

}  // namespace

Unexpected* UnexpectedQueue::find(const Pattern& pattern) {
  const Shape shape = Shape::of(pattern);
  const bool indexed =
      std::ranges::any_of(indexes_, [&](const Index& each) { return each.last && each.shape == shape; });
  if (!indexed) {
    auto next = entries_.begin();
    for (size_t passed = 0; next != entries_.end() && passed <= kEntriesScanned; ++next, ++passed) {
      if (accepts(pattern, *next)) return &*next;
    }
    if (next == entries_.end()) return nullptr;
  }
  Index& index = index_for(shape);
  if (Unexpected* found = index.buckets.first(shape.key(pattern.tag, pattern.source))) return found;
  auto next = index.last != nullptr ? std::next(entries_.iterator_to(*index.last)) : entries_.begin();
  for (; next != entries_.end(); ++next) {
    if (accepts(pattern, *next)) return &*next;
    index.buckets.push(key_in(shape, *next), *next, links_in(index));
    index.last = &*next;
    index.last_order = next->order;
  }
  return nullptr;
}

UnexpectedQueue::Index& UnexpectedQueue::index_for(const Shape& shape) noexcept {
  Index* index = std::ranges::find(indexes_, shape, &Index::shape);
  if (index == indexes_.end()) {
    index = std::ranges::min_element(indexes_, {}, &Index::searched);
    index->shape = shape;
    index->last = nullptr;
    index->last_order = 0;
    index->buckets.clear();
  }
  index->searched = ++searches_;
  return *index;
}

void UnexpectedQueue::remove(Unexpected& message) noexcept {
  for (Index& index : indexes_) {
    if (message.order > index.last_order) continue;
    index.buckets.remove(key_in(index.shape, message), message, links_in(index));
    if (index.last != &message) continue;
    const auto place = entries_.iterator_to(message);
    index.last = place != entries_.begin() ? &*std::prev(place) : nullptr;
    index.last_order = index.last != nullptr ? index.last->order : 0;
  }
  message.hook.unlink();
}

}  // namespace rdmo
