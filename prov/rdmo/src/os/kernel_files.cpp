// SPDX-License-Identifier: BSD-2-Clause
#include "os/kernel_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "os/fd.hpp"

namespace rdmo {

std::string read_kernel_file(const std::string& path, size_t limit_bytes) {
  const Fd file = Fd::adopt([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string text;
  std::array<char, 4096> block{};
  while (file && text.size() < limit_bytes) {
    const ssize_t count = read(file.get(), block.data(), std::min(block.size(), limit_bytes - text.size()));
    if (count <= 0) break;
    text.append(block.data(), static_cast<size_t>(count));
  }
  text.resize(text.find_last_not_of(" \n") + 1);
  return text;
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace rdmo
