// How the executor reaches the target's memory.
#pragma once

#include <atomic>
#include <concepts>

#include "base/bytes.hpp"
#include "exec/atomics.hpp"

namespace rdmo {

// The pointers that these calls take are the target's, and have been checked.
template <class M>
concept LogMemory = requires(M memory, std::byte* at, Bytes bytes, uint64_t word) {
  // Loads an aligned word that the target may be changing, with acquire order.
  { memory.load_word(at) } -> std::same_as<uint64_t>;
  // Stores an aligned word. Whoever sees it sees every write before it.
  memory.publish_word(at, word);
  memory.write(at, bytes);
  // Where the bytes of the last write, which went to `at`, can be read.
  { memory.last_written(at) } -> std::same_as<const std::byte*>;
  // A checked log's next append will load the two words that have just been written there.
  memory.remember_words(at, word, word);
};
template <class M>
concept TargetMemory = LogMemory<M> && requires(M memory, std::byte* at, unsigned code, size_t count) {
  memory.atomic(code, code, at, at, at, at, count);
};

// The target is this process.
struct LocalMemory {
  // Pairs with the release in fi_rdmo_log_release and fi_rdmo_log_init.
  static uint64_t load_word(std::byte* at) noexcept { return word(at).load(std::memory_order_acquire); }
  // Pairs with the acquire in fi_rdmo_log_tail.
  static void publish_word(std::byte* at, uint64_t value) noexcept {
    word(at).store(value, std::memory_order_release);
  }

  static void write(std::byte* at, Bytes bytes) noexcept { copy_bytes(at, bytes.data(), bytes.size()); }
  static const std::byte* last_written(const std::byte* at) noexcept { return at; }
  static void remember_words(const std::byte* /*at*/, uint64_t /*first*/, uint64_t /*second*/) noexcept {}

  static void atomic(unsigned datatype, unsigned op, std::byte* at, const std::byte* operand,
                     const std::byte* compare, std::byte* old, size_t count) noexcept {
    apply_atomic(datatype, op, at, operand, compare, old, count);
  }

 private:
  static std::atomic_ref<uint64_t> word(std::byte* at) noexcept {
    return std::atomic_ref<uint64_t>(*reinterpret_cast<uint64_t*>(at));
  }
};
static_assert(TargetMemory<LocalMemory>);

}  // namespace rdmo
