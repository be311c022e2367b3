// SPDX-License-Identifier: BSD-2-Clause
#include "os/backing.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>

#include "os/mappings.hpp"

namespace rdmo {
namespace {

constexpr size_t kPagesBeforeSearch = 128;

// Shared memory without a name has a file too, but on no file system that can fill.
bool maps_shared_file(const MappedRange& range) noexcept {
  if (range.path.empty() || !range.shared) return false;
  return std::ranges::none_of(std::array{"/memfd:", "/dev/zero ", "/SYSV"},
                              [&](const char* nameless) { return range.path.starts_with(nameless); });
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
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  const bool complete = for_each_mapping(whole, [&](const MappedRange& range) {
    if (!maps_shared_file(range)) return;
    first = std::min(first, range.start);
    last = range.end;
  });
  if (!complete) return false;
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
