// SPDX-License-Identifier: BSD-2-Clause
// The process's status file (wire/status.hpp): its pages, and the places for records in them.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "os/fd.hpp"
#include "wire/status.hpp"

namespace rdmo {

// Any thread may call it. Nothing fails for lack of the file: it then shows less, and says so if it can.
class StatusFile : Immovable {
 public:
  // The file lasts while somebody holds it. Null if it cannot be made.
  static std::shared_ptr<StatusFile> share() noexcept;

  StatusFile();

  // A page of zeros, or null.
  [[nodiscard]] std::byte* take_page() noexcept;
  void return_page(std::byte* page) noexcept;
  void mark_incomplete() noexcept;
  [[nodiscard]] uint32_t next_endpoint() noexcept { return ++endpoints_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const noexcept;
  };

  void grow();

  std::atomic<uint32_t> endpoints_ = 0;
  std::mutex mutex_;
  Fd file_;
  size_t file_bytes_ = 0;
  std::vector<std::unique_ptr<std::byte, Unmap>> mappings_;  // The first begins with the FileHeader.
  MutableBytes unused_;
  std::vector<std::byte*> returned_;
};

// One endpoint's pages of one kind of record. The endpoint's lock covers it.
class StatusSlots : Immovable {
  struct Page;

 public:
  // The place of one record. If there was no room it is a spare one, which nobody reads.
  struct Slot {
    void* record;
    Page* page;
  };

  // `file` may be null.
  StatusSlots(StatusFile* file, status::PageHeader header, size_t record_bytes) noexcept
      : file_(file), header_(header), record_bytes_(record_bytes) {}
  ~StatusSlots();

  [[nodiscard]] Slot take() noexcept;
  // The record has been marked free.
  void give_back(Slot slot) noexcept;

 private:
  struct Page {
    ListHook hook;
    std::byte* memory = nullptr;
    size_t free_count = 0;
    std::array<uint8_t, status::kPageBytes / sizeof(status::OpRecord)> free{};
  };

  [[nodiscard]] size_t records_per_page() const noexcept { return status::kPageBytes / record_bytes_ - 1; }
  [[nodiscard]] bool add_page() noexcept;
  void drop(Page& page) noexcept;

  StatusFile* const file_;
  const status::PageHeader header_;
  const size_t record_bytes_;
  List<Page, &Page::hook> with_room_;  // Ours. A full page is in no list, and its slots lead to it.
  size_t empty_pages_ = 0;
  alignas(8) std::array<std::byte, sizeof(status::PeerRecord)> spare_{};
};

}  // namespace rdmo
