// Where a sender's large data lies.
#pragma once

#include "base/iov.hpp"
#include "wire/frames.hpp"

namespace rdmo {

class Sources {
 public:
  // The data and the compare operands of an atomic.
  static constexpr size_t kMax = 2 * kMaxBuffers;

  // False unless `bytes` is empty, or whole Sources that add up to `total`.
  [[nodiscard]] bool parse(Bytes bytes, uint64_t total) noexcept {
    count_ = 0;
    if (bytes.empty()) return true;
    while (count_ < kMax && take(bytes, list_[count_])) {
      if (list_[count_].length > total) return false;
      total -= list_[count_++].length;
    }
    return bytes.empty() && total == 0;
  }

  void add(const Source& source) noexcept { list_[count_++] = source; }
  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }
  [[nodiscard]] Bytes bytes() const noexcept { return std::as_bytes(std::span(list_.data(), count_)); }

  // The contiguous part from `offset`, which is below the total.
  [[nodiscard]] Source at(uint64_t offset) const noexcept {
    const Source* source = list_.data();
    while (offset >= source->length) offset -= (source++)->length;
    return {source->address + offset, source->length - offset, source->key};
  }

 private:
  std::array<Source, kMax> list_{};
  size_t count_ = 0;
};

}  // namespace rdmo
