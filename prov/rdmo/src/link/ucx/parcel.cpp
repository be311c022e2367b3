#include "link/ucx/parcel.hpp"

namespace rdmo::ucx {
namespace {

constexpr size_t kSpareParcels = 128;

}  // namespace

Completion& Parcel::begin() noexcept {
  ++operations_;
  ++pool_.operations_;
  return *this;
}

void Parcel::on_complete(bool succeeded) noexcept {
  --pool_.operations_;
  failed = failed || !succeeded;
  if (--operations_ != 0) return;
  if (attendant != nullptr) attendant->attend();
  if (pool_hook.is_linked()) pool_.take_back(*this);
}

ParcelPool::~ParcelPool() {
  spare_.splice(spare_.end(), abandoned_);
  spare_.clear_and_dispose(std::default_delete<Parcel>());
}

ParcelPool::Loan ParcelPool::lend(size_t bytes) {
  if (spare_.empty()) {
    spare_.push_front(*new Parcel(*this));
    ++spare_count_;
  }
  Parcel& parcel = spare_.front();
  if (parcel.capacity_ < bytes) {
    const size_t capacity = std::bit_ceil(bytes);
    parcel.block_ = allocate_block(capacity);
    parcel.capacity_ = capacity;
  }
  spare_.pop_front();
  --spare_count_;
  parcel.size_ = bytes;
  parcel.failed = false;
  return Loan(&parcel);
}

void ParcelPool::drop_keys() noexcept {
  for (Parcel& parcel : abandoned_) parcel.key.reset();
}

void ParcelPool::take_back(Parcel& parcel) noexcept {
  parcel.attendant = nullptr;
  parcel.pool_hook.unlink();
  if (parcel.is_busy()) {
    abandoned_.push_back(parcel);
  } else if (spare_count_ < kSpareParcels) {
    parcel.key.reset();
    spare_.push_front(parcel);
    ++spare_count_;
  } else {
    delete &parcel;
  }
}

}  // namespace rdmo::ucx
