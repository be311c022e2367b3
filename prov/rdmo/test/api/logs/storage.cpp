// SPDX-License-Identifier: BSD-2-Clause
#include "logs/storage.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <optional>

namespace rdmo::test::logs {
namespace {

std::mutex hook_mutex;
std::function<int()> sync_hook;

std::optional<int> hooked_sync() {
  const std::function<int()> hook = [] {
    const std::lock_guard lock(hook_mutex);
    return sync_hook;
  }();
  if (!hook) return std::nullopt;
  errno = hook();
  return errno != 0 ? -1 : 0;
}

}  // namespace

SyncHook::SyncHook(std::function<int()> instead) {
  const std::lock_guard lock(hook_mutex);
  sync_hook = std::move(instead);
}

SyncHook::~SyncHook() {
  const std::lock_guard lock(hook_mutex);
  sync_hook = nullptr;
}

}  // namespace rdmo::test::logs

extern "C" int msync(void* memory, size_t bytes, int flags) {
  const std::optional<int> result = flags == MS_SYNC ? rdmo::test::logs::hooked_sync() : std::nullopt;
  return result ? *result : static_cast<int>(syscall(SYS_msync, memory, bytes, flags));
}

extern "C" int fdatasync(int descriptor) {
  const std::optional<int> result = rdmo::test::logs::hooked_sync();
  return result ? *result : static_cast<int>(syscall(SYS_fdatasync, descriptor));
}
