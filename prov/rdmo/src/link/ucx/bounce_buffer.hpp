// The bounce buffers that UCX works on. UCX cannot cancel an operation, so small data is copied through
// these. An empty one stands for an operation on a caller's own buffer.
#pragma once

#include "base/block.hpp"
#include "link/ucx/module.hpp"

namespace rdmo::ucx {

class Schedulable {
 public:
  // Asks the link's next progress to run the channel.
  virtual void schedule() noexcept = 0;

 protected:
  ~Schedulable() = default;
};

class BouncePool;

class BounceBuffer final : Completion, Immovable {
 public:
  explicit BounceBuffer(BouncePool& pool) : pool_(pool) {}

  [[nodiscard]] MutableBytes bytes() const noexcept { return {block_.get(), size_}; }

  // Counts one more UCX operation on the buffer, and returns the completion to pass with it.
  [[nodiscard]] Completion& begin() noexcept;
  [[nodiscard]] bool is_busy() const noexcept { return operations_ != 0; }

  Schedulable* channel = nullptr;  // Is scheduled when the buffer stops being busy.
  std::shared_ptr<RemoteKey> key;  // Kept alive for the buffer's operations.
  bool failed = false;
  bool in_place = false;  // The operations use a caller's buffer. It is set before the first.
  ListHook pool_hook;

 private:
  friend class BouncePool;

  void on_complete(bool succeeded) noexcept override;

  BouncePool& pool_;
  Block block_;
  size_t capacity_ = 0;
  size_t size_ = 0;
  unsigned operations_ = 0;
};

// The pool outlives the UCX worker.
class BouncePool : Immovable {
 public:
  // A busy buffer may be given back too. The pool keeps it until UCX is done.
  struct GiveBack {
    void operator()(BounceBuffer* bounce) const noexcept { bounce->pool_.take_back(*bounce); }
  };
  using Loan = std::unique_ptr<BounceBuffer, GiveBack>;

  BouncePool() = default;
  ~BouncePool();

  [[nodiscard]] Loan lend(size_t bytes);
  [[nodiscard]] bool is_busy() const noexcept { return operations_ != 0; }
  [[nodiscard]] bool is_busy_in_place() const noexcept { return operations_in_place_ != 0; }
  // Releases the remote keys of busy buffers, which must not outlive the UCX worker.
  void drop_keys() noexcept;

 private:
  friend class BounceBuffer;

  void take_back(BounceBuffer& bounce) noexcept;

  List<BounceBuffer, &BounceBuffer::pool_hook> spare_;
  List<BounceBuffer, &BounceBuffer::pool_hook> abandoned_;
  size_t spare_count_ = 0;
  size_t operations_ = 0;
  size_t operations_in_place_ = 0;
};

}  // namespace rdmo::ucx
