// SPDX-License-Identifier: BSD-2-Clause
#include "os/backing.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

namespace rdmo {
namespace {

constexpr size_t kPagesBeforeSearch = 128;

// A line of /proc/self/maps. Shared memory without a name has a file too, but on no file system that can
// fill.
bool maps_shared_file(std::string_view line) noexcept {
  const size_t path = line.find('/');
  if (path == std::string_view::npos || line[line.find(' ') + 4] != 's') return false;
  return std::ranges::none_of(std::array{"/memfd:", "/dev/zero ", "/SYSV"},
                              [&](const char* nameless) { return line.substr(path).starts_with(nameless); });
}

}  // namespace

void Backing::find_files(Bytes whole) noexcept {
  const std::atomic_ref search(search_);
  if (Search expected = Search::kNotBegun; !search.compare_exchange_strong(expected, Search::kUnderWay))
    return;
  std::atomic_ref(populated_pages_).store(0);
  search = read_maps(whole) ? Search::kDone : Search::kNotBegun;
}

bool Backing::read_maps(Bytes whole) noexcept {
  // With "c", no call on the stream is a cancellation point.
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "rce"), std::fclose);
  if (!maps) return false;
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  for (std::array<char, 5 * PATH_MAX> line; std::fgets(line.data(), line.size(), maps.get()) != nullptr;) {
    char* dash = nullptr;
    const uint64_t start = std::strtoull(line.data(), &dash, 16);
    const uint64_t end = std::strtoull(dash + 1, nullptr, 16);
    if (start >= address_of(whole.data()) + whole.size()) break;
    if (end <= address_of(whole.data()) || !maps_shared_file(line.data())) continue;
    first = std::min(first, start);
    last = end;
  }
  if (std::ferror(maps.get()) != 0) return false;
  std::atomic_ref(files_start_).store(first);
  std::atomic_ref(files_end_).store(last);
  if (last != 0) recent_.reset(new (std::nothrow) RecentPages());
  return true;
}

bool Backing::populate_file(Bytes whole, Bytes part, bool writes) noexcept {
  if (part.empty()) return true;
  const auto page_bytes = static_cast<size_t>(getpagesize());
  const uint64_t start = address_of(part.data()) & ~(page_bytes - 1);
  const uint64_t end = round_up(address_of(part.data()) + part.size(), page_bytes);
  const std::atomic_ref search(search_);
  const uint64_t pages = (end - start) / page_bytes;
  if (search == Search::kNotBegun &&
      std::atomic_ref(populated_pages_).fetch_add(pages) + pages > kPagesBeforeSearch) {
    find_files(whole);
    if (is_memory(part)) return true;
  }
  const uint64_t last_page = end - page_bytes;
  auto* recent = search == Search::kDone && recent_ ? &(*recent_)[mix(last_page) % recent_->size()] : nullptr;
  if (recent != nullptr && start == last_page && *recent == last_page) return true;
  // EFAULT stands for the SIGBUS that an access would get. Other errors say that the kernel cannot tell.
  if (madvise(pointer_at(start), end - start, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0 &&
      errno == EFAULT)
    return false;
  if (recent != nullptr && writes) recent->store(last_page, std::memory_order_release);
  return true;
}

}  // namespace rdmo
