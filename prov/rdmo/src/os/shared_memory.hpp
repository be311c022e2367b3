// Memory that two processes share through a sealed memfd, so that nothing is left in a file system.
#pragma once

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "os/fd.hpp"

namespace rdmo {

// Returns a memfd that is zeroed, and sealed against resizing. Throws.
Fd create_shared_memory(size_t bytes);

// Frees the whole pages within part of a SharedMapping, for both processes. They then read as zeros.
void discard_pages(MutableBytes part) noexcept;

// A mapping of a memfd. A forked child does not inherit it.
class SharedMapping : Immovable {
 public:
  // Throws unless `memory` has that size and cannot shrink, which would turn our loads into SIGBUS.
  SharedMapping(const Fd& memory, size_t bytes);
  ~SharedMapping();

  [[nodiscard]] std::byte* data() const noexcept { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t bytes_;
};

}  // namespace rdmo
