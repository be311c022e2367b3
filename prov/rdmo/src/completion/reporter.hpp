// Tells the application how operations ended, through whatever it bound to the endpoint.
#pragma once

#include "completion/counter.hpp"
#include "completion/queue.hpp"

namespace rdmo {

enum class Tally : uint8_t { kSend, kReceive, kRead, kWrite, kRemoteRead, kRemoteWrite, kNothing };

// What an operation that we started owes its caller.
struct Receipt {
  enum class Entry : uint8_t { kNone, kOnFailure, kAlways };

  void* context;
  uint64_t flags;  // Of its entry.
  Tally tally;
  Entry entry;
};

struct Reporter {
  CompletionQueue* transmit = nullptr;
  CompletionQueue* receive = nullptr;
  std::array<Counter*, static_cast<size_t>(Tally::kNothing) + 1> counters{};

  [[nodiscard]] Counter* counter(Tally tally) const noexcept { return counters[static_cast<size_t>(tally)]; }

  RDMO_INLINE void count(Tally tally, bool succeeded) const noexcept {
    if (Counter* bound = counter(tally)) [[unlikely]]
      bound->count(succeeded);
  }

  RDMO_INLINE void succeed(const Receipt& receipt) const {
    if (receipt.entry == Receipt::Entry::kAlways) {
      Completion& completion = transmit->push();
      completion.entry = {receipt.context, receipt.flags, 0, nullptr, 0, 0};
      completion.source = FI_ADDR_NOTAVAIL;
    }
    count(receipt.tally, true);
  }

  [[nodiscard]] RDMO_INLINE bool has_room(const Receipt& receipt) const noexcept {
    return receipt.entry != Receipt::Entry::kAlways || transmit->has_room();
  }
  RDMO_INLINE void succeed_in_room(const Receipt& receipt) const noexcept {
    if (receipt.entry == Receipt::Entry::kAlways)
      transmit->push_in_room({receipt.context, receipt.flags, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL);
    count(receipt.tally, true);
  }

  void fail(const Receipt& receipt, Fault fault) const {
    if (receipt.entry != Receipt::Entry::kNone) {
      transmit->push_failure({receipt.context, receipt.flags, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL, {fault});
    }
    count(receipt.tally, false);
  }
};

}  // namespace rdmo
