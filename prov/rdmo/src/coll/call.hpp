// SPDX-License-Identifier: BSD-2-Clause
// A collective that the program has posted, until its completion.
#pragma once

#include "base/pool.hpp"
#include "completion/reporter.hpp"
#include "wire/collective.hpp"

namespace rdmo::coll {

// Its arguments have been checked.
struct CollectivePost {
  CompletionSpec completion{};
  Signature signature{};
  Bytes input{};  // Empty for a broadcast, whose root has its data in `result`.
  MutableBytes result{};
  bool inject = false;  // What the collective only reads lasts only for the call.
};

struct CollectiveCall : CollectivePost, Immovable {
  explicit CollectiveCall(const CollectivePost& post) noexcept : CollectivePost(post) {}

  Payload injected;
  ListHook hook;
};

// An endpoint's calls. Each has room for its entry from the start, so that ending it cannot fail.
class CollectiveCalls : Immovable {
 public:
  explicit CollectiveCalls(const Reporter& reporter) : reporter_(reporter) {}

  [[nodiscard]] bool is_full() const noexcept { return outstanding_ == kMaxOperations; }

  // `is_root` is for a broadcast. Throws std::bad_alloc.
  CollectiveCall& begin(const CollectivePost& post, bool is_root) {
    const bool reads_result = post.signature.collective == FI_BROADCAST && is_root;
    Payload copy;
    if (post.inject) copy.assign(reads_result ? post.result : post.input);
    reporter_.transmit->make_room();
    CollectiveCall& call = pool_.make(post);
    reporter_.transmit->reserve();
    ++outstanding_;
    call.injected.take(copy);
    if (post.inject && reads_result) call.result = call.injected.span();
    if (post.inject && !reads_result) call.input = call.injected.span();
    return call;
  }

  void end(CollectiveCall& call, Fault fault, const std::optional<PeerName>& peer) noexcept {
    reporter_.transmit->release();
    fault ? reporter_.fail(call.completion, fault, 0, peer) : reporter_.succeed(call.completion);
    --outstanding_;
    pool_.destroy(call);
  }

 private:
  const Reporter& reporter_;
  Pool<CollectiveCall> pool_;
  size_t outstanding_ = 0;
};

}  // namespace rdmo::coll
