// SPDX-License-Identifier: BSD-2-Clause
#include "faults/gauges.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace rdmo::test::faults {

size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

size_t shared_bytes() {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::ifstream maps("/proc/self/maps");
  size_t pages = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") == std::string::npos) continue;
    const uintptr_t start = std::stoull(line, nullptr, 16);
    const size_t bytes = std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - start;
    std::vector<unsigned char> resident(bytes / page);
    if (mincore(reinterpret_cast<void*>(start), bytes, resident.data()) != 0) fail("mincore failed");
    for (const unsigned char state : resident) pages += state & 1;
  }
  return pages * page;
}

size_t mapped_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

size_t once_settled(const std::function<size_t()>& measure, size_t bound, Where where) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  size_t value = 0;
  wait_until(
      [&] {
        value = measure();
        if (value <= bound) return true;
        usleep(50'000);
        return std::chrono::steady_clock::now() > patience;
      },
      where);
  return value;
}

ScopedLimit::ScopedLimit(int resource, rlim_t value) : resource_(resource) {
  getrlimit(resource, &before_);
  const rlimit wanted{std::min(value, before_.rlim_max), before_.rlim_max};
  if (setrlimit(resource, &wanted) != 0) fail("setrlimit failed");
}

DescriptorHog::DescriptorHog(size_t free, rlim_t limit) : limit_(RLIMIT_NOFILE, limit) {
  for (int fd = 0; (fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0;) held_.push_back(fd);
  if (held_.size() < free) fail("too many descriptors are open already");
  for (; free != 0; --free, held_.pop_back()) close(held_.back());
}

DescriptorHog::~DescriptorHog() { std::ranges::for_each(held_, close); }

std::vector<std::string> descriptor_names(pid_t process) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/fd")) {
    std::error_code closed;
    const std::string name = std::filesystem::read_symlink(entry, closed);
    if (!closed) names.push_back(name);
  }
  return names;
}

std::set<std::string> unix_socket_names(pid_t process) {
  const std::vector<std::string> held = descriptor_names(process);
  std::set<std::string> names;
  std::ifstream table("/proc/net/unix");
  for (std::string line; std::getline(table, line);) {
    std::istringstream fields(line);
    std::string inode;
    std::string name;
    for (int field = 0; field < 7; ++field) fields >> inode;
    if (fields >> name && std::ranges::count(held, "socket:[" + inode + "]") != 0) names.insert(name);
  }
  return names;
}

}  // namespace rdmo::test::faults
