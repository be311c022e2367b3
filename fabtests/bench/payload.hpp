// SPDX-License-Identifier: BSD-2-Clause
// Buffers, and contents that tell which operation they belong to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace bench {

inline constexpr size_t kCacheLineBytes = 64;

constexpr size_t whole_lines(size_t bytes) {
  return (bytes + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
}

// Ordinary heap: page-aligned, zeroed, and so already faulted in.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes) : data_(static_cast<std::byte*>(::operator new(bytes, kAlignment))) {
    std::memset(data_.get(), 0, bytes);
  }
  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{4096};
  struct Free {
    void operator()(std::byte* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<std::byte, Free> data_;
};

// The first word of a payload is its number plus one, so that zeroed memory never passes for one. Unless it
// is `whole`, only that word is written and checked.
class Payload {
 public:
  Payload(size_t size, bool whole, bool on_device = false)
      : extent_((whole || size < kWord ? size : kWord) | (on_device ? kOnDevice : 0)) {}

  void write(std::byte* data, uint64_t number) const {
    const uint64_t stamp = number + 1;
    if (extent_ == kWord) [[likely]] {
      std::memcpy(data, &stamp, kWord);
    } else {
      write_extent(data, extent_, stamp);
    }
  }

  // Throws unless `data` holds what write() wrote.
  void check(const std::byte* data, uint64_t number) const {
    if (extent_ != kWord || number_of(data) != number) [[unlikely]] {
      check_extent(data, extent_, number + 1);
    }
  }

  // Of a payload of at least one word.
  static uint64_t number_of(const std::byte* data) {
    uint64_t stamp = 0;
    std::memcpy(&stamp, data, kWord);
    return stamp - 1;
  }

 private:
  static constexpr size_t kWord = sizeof(uint64_t);
  static constexpr size_t kOnDevice = size_t{1} << 63;
  static void write_extent(std::byte* data, size_t extent, uint64_t stamp);
  static void check_extent(const std::byte* data, size_t extent, uint64_t stamp);
  static void write_words(std::byte* data, size_t size, uint64_t word);
  static void check_words(const std::byte* data, size_t size, uint64_t stamp);

  size_t extent_;  // The bytes, and kOnDevice: one word, so that the measured loops make one test.
};

// SplitMix64's finaliser: both ends derive the same random choices from an operation's number.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// 0 to count - 1, in a random order that is the same in every process and with every standard library.
std::vector<uint32_t> shuffled(size_t count);

}  // namespace bench
