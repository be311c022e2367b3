// SPDX-License-Identifier: BSD-2-Clause
// A mapped file on stable storage, behind a region with FI_RMA_PMEM.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "base/bytes.hpp"
#include "os/fd.hpp"

namespace rdmo {

// The process has one for each file, for as long as any region lies in that. Any thread may call it.
class DurableFile {
 public:
  static std::shared_ptr<DurableFile> of(const struct stat& file);

  // Returns once this part of a mapping of the file is on storage. After one failure every call fails: the
  // kernel reports a lost page once, and then takes it for written.
  [[nodiscard]] bool sync(Bytes memory) noexcept;
  [[nodiscard]] bool has_failed() const noexcept { return failed_; }
  // A sync has failed in another process.
  void fail() noexcept { failed_ = true; }

 private:
  std::mutex syncing_;  // Of two syncs at once, only one would hear of an error.
  std::atomic<bool> failed_ = false;
};

// The one file that some memory is a shared mapping of.
struct MappedFile {
  // Throws unless there is one, and it can be made durable.
  static MappedFile behind(Bytes memory);

  // For a worker to map. It is the program's own descriptor if that has one, since closing another would drop
  // the program's locks. Throws.
  [[nodiscard]] Fd descriptor() const;

  std::string path;
  uint64_t offset = 0;  // Of the memory in the file.
  struct stat status {};
};

}  // namespace rdmo
