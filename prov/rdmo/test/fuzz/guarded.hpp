// Zeroed memory between guard bytes. They are poisoned too, which catches a load.
#pragma once

#include <sanitizer/asan_interface.h>

#include "base/block.hpp"
#include "test/fuzz/script.hpp"

namespace rdmo::test::fuzz {

class Guarded : Immovable {
 public:
  explicit Guarded(size_t bytes)
      : block_(allocate_block(bytes + 2 * kGuardBytes)), bytes_(block_.get() + kGuardBytes, bytes) {
    std::memset(bytes_.data(), 0, bytes);
    for (std::byte* guard : guards()) {
      std::memcpy(guard, filler(kGuardBytes).data(), kGuardBytes);
      __asan_poison_memory_region(guard, kGuardBytes);
    }
  }

  ~Guarded() {
    __asan_unpoison_memory_region(block_.get(), bytes_.size() + 2 * kGuardBytes);
    for (const std::byte* guard : guards())
      expect(same({guard, kGuardBytes}, filler(kGuardBytes)), "guard bytes stay as they are");
  }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

  void forbid() const { __asan_poison_memory_region(bytes_.data(), bytes_.size()); }
  void allow() const { __asan_unpoison_memory_region(bytes_.data(), bytes_.size()); }

 private:
  static constexpr size_t kGuardBytes = 4 * kCacheLine;

  [[nodiscard]] std::array<std::byte*, 2> guards() const {
    return {block_.get(), bytes_.data() + bytes_.size()};
  }

  Block block_;
  MutableBytes bytes_;
};

inline bool holds(Bytes whole, Bytes part) {
  const uint64_t offset = address_of(part.data()) - address_of(whole.data());
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

}  // namespace rdmo::test::fuzz
