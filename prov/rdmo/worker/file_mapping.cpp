// SPDX-License-Identifier: BSD-2-Clause
#include "worker/file_mapping.hpp"

#include <sys/mman.h>

#include "os/error.hpp"

namespace rdmo::worker {

// Only the main thread touches a mapping, and it does not while it changes the list.
auto& FileMapping::all() noexcept {
  static List<FileMapping, &FileMapping::hook_> mappings;
  return mappings;
}

FileMapping::FileMapping(const Fd& file, const struct stat& status, size_t bytes)
    : file_(DurableFile::of(status)) {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
  bytes = std::max(bytes, static_cast<size_t>(status.st_size));
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) throw_errno("mapping a target's file");
  memory_ = {static_cast<std::byte*>(mapped), bytes};
  all().push_back(*this);
}

FileMapping::~FileMapping() { munmap(memory_.data(), memory_.size()); }

void FileMapping::on_bus_error(int signal, siginfo_t* fault, void* /*context*/) {
  for (FileMapping& each : all()) {
    const MutableBytes memory = each.memory_;
    if (address_of(fault->si_addr) - address_of(memory.data()) >= memory.size()) continue;
    each.is_lost_ = true;
    each.file_->fail();
    if (mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED)
      return;
  }
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

}  // namespace rdmo::worker
