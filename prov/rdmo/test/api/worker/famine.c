/* SPDX-License-Identifier: BSD-2-Clause */
/* Preloaded into a worker, so that a test can fail its allocations. */
#include "famine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void* libc_malloc(size_t) __asm__("__libc_malloc");
void* libc_memalign(size_t, size_t) __asm__("__libc_memalign");

static volatile struct famine* shared;

__attribute__((constructor)) static void map_famine(void) {
  const char* path = getenv("RDMO_TEST_FAMINE");
  const int fd = path != NULL ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (fd < 0) return;
  void* memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory != MAP_FAILED) shared = memory;
  close(fd);
}

static int starves(void) {
  if (shared == NULL) return 0;
  const uint64_t number = shared->count++;
  if (number < shared->first || number >= shared->end) return 0;
  errno = ENOMEM;
  return 1;
}

void* malloc(size_t size) { return starves() ? NULL : libc_malloc(size); }
void* aligned_alloc(size_t alignment, size_t size) {
  return starves() ? NULL : libc_memalign(alignment, size);
}
