#include "link/ucx/bounce_buffer.hpp"

namespace rdmo::ucx {
namespace {

constexpr size_t kSpareParcels = 128;

}  // namespace

Completion& BounceBuffer::begin() noexcept {
  ++operations_;
  ++pool_.operations_;
  if (in_place) ++pool_.operations_in_place_;
  return *this;
}

void BounceBuffer::on_complete(bool succeeded) noexcept {
  --pool_.operations_;
  if (in_place) --pool_.operations_in_place_;
  failed = failed || !succeeded;
  if (--operations_ != 0) return;
  if (channel != nullptr) channel->schedule();
  if (pool_hook.is_linked()) pool_.take_back(*this);
}

BouncePool::~BouncePool() {
  spare_.splice(spare_.end(), abandoned_);
  spare_.clear_and_dispose(std::default_delete<BounceBuffer>());
}

BouncePool::Loan BouncePool::lend(size_t bytes) {
  if (spare_.empty()) {
    spare_.push_front(*new BounceBuffer(*this));
    ++spare_count_;
  }
  BounceBuffer& bounce = spare_.front();
  if (bounce.capacity_ < bytes) {
    const size_t capacity = std::bit_ceil(bytes);
    bounce.block_ = allocate_block(capacity);
    bounce.capacity_ = capacity;
  }
  spare_.pop_front();
  --spare_count_;
  bounce.size_ = bytes;
  bounce.failed = bounce.in_place = false;
  return Loan(&bounce);
}

void BouncePool::drop_keys() noexcept {
  for (BounceBuffer& bounce : abandoned_) bounce.key.reset();
}

void BouncePool::take_back(BounceBuffer& bounce) noexcept {
  bounce.channel = nullptr;
  bounce.pool_hook.unlink();
  if (bounce.is_busy()) {
    abandoned_.push_back(bounce);
  } else if (spare_count_ < kSpareParcels) {
    bounce.key.reset();
    spare_.push_front(bounce);
    ++spare_count_;
  } else {
    delete &bounce;
  }
}

}  // namespace rdmo::ucx
