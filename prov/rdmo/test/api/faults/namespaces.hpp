// SPDX-License-Identifier: BSD-2-Clause
// Namespaces of a test's own, for a child process.
#pragma once

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

namespace rdmo::test::faults {

// False if this user may not make them.
inline bool enter_namespaces(int flags) {
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  if (unshare(CLONE_NEWUSER | flags) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/gid_map") << "0 " + group + " 1";
  if (!(std::ofstream("/proc/self/uid_map") << "0 " + user + " 1" << std::flush)) return false;
  // Its one inode is the directory's.
  return (flags & CLONE_NEWNS) == 0 || (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                                        mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k,nr_inodes=1") == 0);
}

}  // namespace rdmo::test::faults
