// SPDX-License-Identifier: BSD-2-Clause
#include "proto/status_sampler.hpp"

namespace rdmo {
namespace {

// The search of a deep queue for its oldest receive takes at most one part in this many of the time.
constexpr int kTimePerSearch = 200;

}  // namespace

Instant StatusSampler::sample() noexcept {
  context_.peers().show_indexes();
  if (const CompletionRing* queue = context_.reporter.receive)
    context_.status().set_unread(queue->size(), queue->is_full());
  Receives& receives = inbox_.receives();
  const bool searches = receives.queue_of(false).has_indexed() || receives.queue_of(true).has_indexed();
  const Instant began = searches ? now() : Instant{};
  if (searches && began < next_search_) {
    context_.status().on_progress(context_.stats(), nullptr);
    return context_.status().has_current_queues() ? kNever : next_search_;
  }
  const status::Queues sampled = queues();
  if (searches) next_search_ = began + kTimePerSearch * (now() - began);
  context_.status().on_progress(context_.stats(), &sampled);
  return kNever;
}

status::Queues StatusSampler::queues() noexcept {
  const status::Time time = context_.status().time();
  status::Queues sampled{};
  for (const bool tagged : {false, true}) {
    if (const Receive* receive = inbox_.receives().queue_of(tagged).oldest(time)) {
      sampled.receives[tagged ? 1 : 0] = {receive->seen_at, receive->tag, receive->ignore, receive->bytes,
                                          receive->source ? receive->peer()->status().number() : 0};
    }
    if (const Unexpected* message = inbox_.oldest_unexpected(tagged)) {
      sampled.unexpected[tagged ? 1 : 0] = {status::long_time(message->arrived_ms, time),
                                            message->envelope.header.tag, 0, message->envelope.length,
                                            message->sender->status().number()};
    }
  }
  return sampled;
}

}  // namespace rdmo
