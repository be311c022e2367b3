// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/status_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/error.hpp"
#include "os/log.hpp"
#include "os/per_process.hpp"
#include "os/shared_memory.hpp"

namespace rdmo {
namespace {

// A multiple of every size of the kernel's pages.
constexpr size_t kFirstStatusBytes = 64 * kKiB;
// So that a load which rises and falls by a few thousand operations makes no system call.
constexpr size_t kKeptEmptyPages = 32;

struct SharedStatusFile {
  std::mutex mutex;
  std::weak_ptr<StatusFile> file;
};

}  // namespace

std::shared_ptr<StatusFile> StatusFile::share() noexcept {
  try {
    auto& shared = per_process<SharedStatusFile>();
    const std::lock_guard lock(shared.mutex);
    std::shared_ptr<StatusFile> file = shared.file.lock();
    if (!file) shared.file = file = std::make_shared<StatusFile>();
    return file;
  } catch (const std::exception& error) {
    log_info("rdmo-info --pid will not see an endpoint: %s", error.what());
    return nullptr;
  }
}

StatusFile::StatusFile()
    : file_(Fd::open("memfd_create",
                     [] { return memfd_create(status::kFileName, MFD_CLOEXEC | MFD_ALLOW_SEALING); })) {
  // Whoever can open the file could otherwise turn our stores into SIGBUS.
  if (fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) throw_errno("sealing a memfd");
  if (fchmod(file_.get(), S_IRUSR) != 0) throw_errno("fchmod");
  grow();
  auto& header = *reinterpret_cast<status::FileHeader*>(take_page());
  header.version = status::kVersion;
  status::publish(header.magic, status::kMagic);
}

void StatusFile::Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

// Doubles the file. Records never move, so each part has a mapping of its own.
void StatusFile::grow() {
  const size_t bytes = std::max(file_bytes_, kFirstStatusBytes);
  // Passing RLIMIT_FSIZE would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < file_bytes_ + bytes)
    throw Error(ENOMEM, "the limit on file size (ulimit -f) is too low");
  mappings_.reserve(mappings_.size() + 1);
  returned_.reserve((file_bytes_ + bytes) / status::kPageBytes);
  if (ftruncate(file_.get(), static_cast<off_t>(file_bytes_ + bytes)) != 0) throw_errno("ftruncate");
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), static_cast<off_t>(file_bytes_));
  if (memory == MAP_FAILED) throw_errno("mmap");
  madvise(memory, bytes, MADV_DONTFORK);
  unused_ = {static_cast<std::byte*>(memory), bytes};
  mappings_.emplace_back(unused_.data(), Unmap{bytes});
  file_bytes_ += bytes;
}

std::byte* StatusFile::take_page() noexcept {
  const std::lock_guard lock(mutex_);
  if (!returned_.empty()) {
    std::byte* page = returned_.back();
    returned_.pop_back();
    return page;
  }
  try {
    if (unused_.empty()) grow();
  } catch (const std::exception&) {
    return nullptr;
  }
  return std::exchange(unused_, unused_.subspan(status::kPageBytes)).data();
}

void StatusFile::return_page(std::byte* page) noexcept {
  status::publish(*reinterpret_cast<status::PageHeader*>(page), {});
  // The kernel frees only whole pages of its own size.
  std::fill_n(page, status::kPageBytes, std::byte{0});
  discard_pages({page, status::kPageBytes});
  const std::lock_guard lock(mutex_);
  returned_.push_back(page);
}

void StatusFile::mark_incomplete() noexcept {
  const std::lock_guard lock(mutex_);
  status::publish(reinterpret_cast<status::FileHeader*>(mappings_.front().get())->incomplete, 1);
}

StatusSlots::~StatusSlots() {
  while (!with_room_.empty()) drop(with_room_.front());
}

StatusSlots::Slot StatusSlots::take() noexcept {
  if (with_room_.empty() && !add_page()) return {spare_.data(), nullptr};
  Page& page = with_room_.front();
  if (page.free_count == records_per_page()) --empty_pages_;
  const size_t place = page.free[--page.free_count];
  if (page.free_count == 0) page.hook.unlink();
  return {page.memory + place * record_bytes_, &page};
}

void StatusSlots::give_back(Slot slot) noexcept {
  if (slot.page == nullptr) return;
  Page& page = *slot.page;
  if (page.free_count == 0) with_room_.push_front(page);
  const auto offset = static_cast<size_t>(static_cast<std::byte*>(slot.record) - page.memory);
  page.free[page.free_count++] = static_cast<uint8_t>(offset / record_bytes_);
  if (page.free_count != records_per_page()) return;
  if (empty_pages_ == kKeptEmptyPages) return drop(page);
  ++empty_pages_;
}

bool StatusSlots::add_page() noexcept {
  if (file_ == nullptr) return false;
  std::unique_ptr<Page> page(new (std::nothrow) Page);
  if (page) page->memory = file_->take_page();
  if (!page || page->memory == nullptr) {
    file_->mark_incomplete();
    return false;
  }
  for (size_t place = records_per_page(); place != 0; --place)
    page->free[page->free_count++] = static_cast<uint8_t>(place);
  status::publish(*reinterpret_cast<status::PageHeader*>(page->memory), header_);
  with_room_.push_back(*page.release());
  ++empty_pages_;
  return true;
}

void StatusSlots::drop(Page& page) noexcept {
  const std::unique_ptr<Page> owned(&page);
  file_->return_page(page.memory);
}

}  // namespace rdmo
