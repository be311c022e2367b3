// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include <sys/mman.h>

#include <new>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo::device {

// Whole pages of host memory, which a driver can pin without pinning anything of the program's.
class StagingPages : Immovable {
 public:
  explicit StagingPages(size_t bytes) {
    if (bytes == 0) return;
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    // After a fork, copy-on-write would leave the device with the child's pages.
    madvise(start, bytes, MADV_DONTFORK);
    bytes_ = {static_cast<std::byte*>(start), bytes};
  }
  ~StagingPages() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  }

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }

 private:
  MutableBytes bytes_;
};

}  // namespace rdmo::device
