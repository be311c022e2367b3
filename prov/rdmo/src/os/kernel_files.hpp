// SPDX-License-Identifier: BSD-2-Clause
// Reading the small files of /proc and /sys. What is missing or unreadable is empty.
#pragma once

#include <string>
#include <vector>

namespace rdmo {

// Up to `limit_bytes` of the file, less white space at the end.
std::string read_kernel_file(const std::string& path, size_t limit_bytes = 4096);
// The names in a directory, sorted.
std::vector<std::string> list_directory(const std::string& path);

}  // namespace rdmo
