// SPDX-License-Identifier: BSD-2-Clause
#include "model/board.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace rdmo::test::model {

std::shared_ptr<void> map_shared(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("out of memory");
  return {memory, [bytes](void* start) { munmap(start, bytes); }};
}

// An emulated machine would spend all of its time on short sleeps.
void nap() { usleep(on_nic() ? 1000 : 40); }

}  // namespace rdmo::test::model
