// Tells the application how operations ended, through whatever it bound to the endpoint.
#pragma once

#include "completion/counter.hpp"
#include "completion/ring.hpp"

namespace rdmo {

enum class CounterKind : uint8_t { kSend, kReceive, kRead, kWrite, kRemoteRead, kRemoteWrite, kNothing };

// What an operation that we started owes its caller.
struct CompletionSpec {
  enum class Entry : uint8_t { kNone, kOnFailure, kAlways };

  void* context;
  uint64_t flags;  // Of its entry.
  CounterKind counter_kind;
  Entry entry;
};

struct Reporter {
  CompletionRing* transmit = nullptr;
  CompletionRing* receive = nullptr;
  std::array<Counter*, static_cast<size_t>(CounterKind::kNothing) + 1> counters{};

  [[nodiscard]] Counter* counter(CounterKind counter_kind) const noexcept {
    return counters[static_cast<size_t>(counter_kind)];
  }

  RDMO_INLINE void count(CounterKind counter_kind, bool succeeded) const noexcept {
    if (Counter* bound = counter(counter_kind)) [[unlikely]]
      bound->count(succeeded);
  }

  RDMO_INLINE void count_successes(CounterKind counter_kind, size_t successes) const noexcept {
    if (Counter* bound = counter(counter_kind)) [[unlikely]]
      bound->add(successes);
  }

  RDMO_INLINE void succeed(const CompletionSpec& completion) const {
    if (completion.entry == CompletionSpec::Entry::kAlways) {
      Completion& pushed = transmit->push();
      pushed.entry = {completion.context, completion.flags, 0, nullptr, 0, 0};
      pushed.source = FI_ADDR_NOTAVAIL;
    }
    count(completion.counter_kind, true);
  }

  [[nodiscard]] RDMO_INLINE bool has_room(const CompletionSpec& completion) const noexcept {
    return completion.entry != CompletionSpec::Entry::kAlways || transmit->has_room();
  }
  // Does a success take no call? It has room, and neither a counter nor a sleeper has to hear of it.
  [[nodiscard]] RDMO_INLINE bool is_quiet(const CompletionSpec& completion) const noexcept {
    return counter(completion.counter_kind) == nullptr &&
           (completion.entry != CompletionSpec::Entry::kAlways ||
            (transmit->has_room() && !transmit->is_watched()));
  }
  RDMO_INLINE void succeed_quietly(const CompletionSpec& completion) const noexcept {
    if (completion.entry == CompletionSpec::Entry::kAlways)
      transmit->push_unwatched({completion.context, completion.flags, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL);
  }
  RDMO_INLINE void succeed_in_room(const CompletionSpec& completion) const noexcept {
    if (completion.entry == CompletionSpec::Entry::kAlways)
      transmit->push_in_room({completion.context, completion.flags, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL);
    count(completion.counter_kind, true);
  }

  void fail(const CompletionSpec& completion, Fault fault, uint64_t data = 0,
            std::optional<PeerName> peer = {}) const {
    if (completion.entry != CompletionSpec::Entry::kNone) {
      transmit->push_failure({completion.context, completion.flags, 0, nullptr, data, 0}, FI_ADDR_NOTAVAIL,
                             {.fault = fault, .peer = peer});
    }
    count(completion.counter_kind, false);
  }
};

}  // namespace rdmo
