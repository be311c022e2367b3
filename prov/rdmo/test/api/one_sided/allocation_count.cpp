// SPDX-License-Identifier: BSD-2-Clause
// Defines the allocation functions for the whole program: each counts, and calls the one that it hides.
#include "one_sided/allocation_count.hpp"

#include <cerrno>
#include <cstdlib>

extern "C" {
void* libc_malloc(size_t) noexcept __asm__("__libc_malloc");
void* libc_calloc(size_t, size_t) noexcept __asm__("__libc_calloc");
void* libc_realloc(void*, size_t) noexcept __asm__("__libc_realloc");
void* libc_memalign(size_t, size_t) noexcept __asm__("__libc_memalign");
[[gnu::weak]] void* sanitizer_malloc(size_t) noexcept __asm__("__interceptor_malloc");
[[gnu::weak]] void* sanitizer_calloc(size_t, size_t) noexcept __asm__("__interceptor_calloc");
[[gnu::weak]] void* sanitizer_realloc(void*, size_t) noexcept __asm__("__interceptor_realloc");
[[gnu::weak]] void* sanitizer_memalign(size_t, size_t) noexcept __asm__("__interceptor_memalign");
}

namespace rdmo::test {
namespace {

thread_local size_t allocations = 0;
thread_local size_t first_to_fail = 1;
thread_local size_t last_to_fail = 0;

template <class... Arguments>
void* counted(void* (*of_sanitizer)(Arguments...) noexcept, void* (*of_libc)(Arguments...) noexcept,
              Arguments... arguments) noexcept {
  const size_t number = allocations++;
  if (number >= first_to_fail && number <= last_to_fail) {
    errno = ENOMEM;
    return nullptr;
  }
  return (of_sanitizer != nullptr ? of_sanitizer : of_libc)(arguments...);
}

}  // namespace

size_t allocation_count() { return allocations; }

void fail_allocations(size_t first, size_t last) {
  first_to_fail = first;
  last_to_fail = last;
}

bool under_sanitizer() { return sanitizer_malloc != nullptr; }

}  // namespace rdmo::test

extern "C" {
void* malloc(size_t size) noexcept { return rdmo::test::counted(sanitizer_malloc, libc_malloc, size); }
void* calloc(size_t nmemb, size_t size) noexcept {
  return rdmo::test::counted(sanitizer_calloc, libc_calloc, nmemb, size);
}
void* realloc(void* ptr, size_t size) noexcept {
  return rdmo::test::counted(sanitizer_realloc, libc_realloc, ptr, size);
}
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return rdmo::test::counted(sanitizer_memalign, libc_memalign, alignment, size);
}
}
