// SPDX-License-Identifier: BSD-2-Clause
#include "os/durable_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <system_error>

#include "os/error.hpp"
#include "os/kernel_files.hpp"
#include "os/log.hpp"
#include "os/mappings.hpp"
#include "os/per_process.hpp"
#include "os/volatile_file_system.h"

namespace rdmo {
namespace {

struct DurableFiles {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<DurableFile>> by_inode;
};

}  // namespace

std::shared_ptr<DurableFile> DurableFile::of(const struct stat& file) {
  auto& files = per_process<DurableFiles>();
  const std::lock_guard lock(files.mutex);
  if (std::has_single_bit(files.by_inode.size()))
    std::erase_if(files.by_inode, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<DurableFile>& known = files.by_inode[{file.st_dev, file.st_ino}];
  std::shared_ptr<DurableFile> found = known.lock();
  if (!found) known = found = std::make_shared<DurableFile>();
  return found;
}

bool DurableFile::sync(Bytes memory) noexcept {
  const std::lock_guard lock(syncing_);
  const uint64_t skipped = address_of(memory.data()) % static_cast<uint64_t>(getpagesize());
  if (failed_) return false;
  if (msync(pointer_at(address_of(memory.data()) - skipped), skipped + memory.size(), MS_SYNC) == 0)
    return true;
  // The region has closed meanwhile, and its memory is unmapped.
  if (errno == ENOMEM &&
      msync(pointer_at(address_of(memory.data()) - skipped), skipped + memory.size(), MS_ASYNC) != 0)
    return false;
  log_warn("a sync has failed (errno %d): nothing in that file becomes durable until it is opened again",
           errno);
  failed_ = true;
  return false;
}

MappedFile MappedFile::behind(Bytes memory) {
  MappedFile file;
  const uint64_t start = address_of(memory.data());
  uint64_t covered = start;
  const bool complete = for_each_mapping(memory, [&](const MappedRange& range) {
    if (covered == start) file = {std::string(range.path), range.offset + (start - range.start)};
    if (range.shared && range.start <= covered && range.path == file.path &&
        range.offset - range.start == file.offset - start)
      covered = range.end;
  });
  if (!complete) throw_errno("reading /proc/self/maps");
  struct statfs system {};
  if (covered < start + memory.size() || stat(file.path.c_str(), &file.status) != 0 ||
      !S_ISREG(file.status.st_mode) || statfs(file.path.c_str(), &system) != 0)
    throw Error(EOPNOTSUPP, "FI_RMA_PMEM needs a shared mapping of one file that has a name");
  if (rdmo_is_volatile(&system))
    throw Error(EOPNOTSUPP,
                "FI_RMA_PMEM needs a file on stable storage, and this file system lives in memory");
  return file;
}

Fd MappedFile::descriptor() const {
  for (const std::string& name : list_directory("/proc/self/fd")) {
    const int fd = std::stoi(name);
    struct stat other {};
    if (fstat(fd, &other) == 0 && other.st_dev == status.st_dev && other.st_ino == status.st_ino &&
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR)
      return Fd::borrow(fd);
  }
  return Fd::open("opening a region's file", [&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); });
}

}  // namespace rdmo
