#pragma once

#include "abi/domain.hpp"
#include "abi/error_texts.hpp"
#include "completion/queue.hpp"

namespace rdmo {

struct Cq : fid_cq, Shared {
  using Handle = fid_cq;

  Cq(Domain& owner, bool can_sleep, size_t size)
      : fid_cq{}, domain(owner), queue(owner.threading, can_sleep, size) {}

  static constexpr size_t kErrorSourceAt = 80;  // Of fi_cq_err_entry's src_addr, since 1.20.

  int try_wait();

  const Use<Domain> domain;
  CompletionQueue queue;
  bool is_imported = false;  // It is an ImportedCq.
  // fi_cq_signal takes no lock, since it is how a program wakes a thread that it otherwise keeps apart.
  std::atomic<uint64_t> signals = 0;
  // The queue's lock covers these.
  uint64_t signals_answered = 0;
  std::array<std::byte, sizeof(Address)> error_data{};
  ErrorTexts error_texts;
};

int open_cq(fid_domain* domain, fi_cq_attr* attributes, fid_cq** cq, void* context) noexcept;

}  // namespace rdmo
