// SPDX-License-Identifier: BSD-2-Clause
// A target's file, which the worker maps and syncs itself.
//
// Unlike a sealed memfd, a file can shrink under the mapping, and its disk can fail. The SIGBUS would end the
// worker for all of its targets. So the handler puts blank memory in the file's place, and that target is
// dropped.
#pragma once

#include <csignal>

#include "base/list.hpp"
#include "os/durable_file.hpp"

namespace rdmo::worker {

class FileMapping : Immovable {
 public:
  // Maps at least `bytes` of the file. The mapping keeps the descriptor's locks. Throws.
  FileMapping(const Fd& file, const struct stat& status, size_t bytes);
  ~FileMapping();

  [[nodiscard]] MutableBytes memory() const noexcept { return memory_; }
  [[nodiscard]] const std::shared_ptr<DurableFile>& file() const noexcept { return file_; }
  [[nodiscard]] bool is_lost() const noexcept { return is_lost_; }

 private:
  static auto& all() noexcept;
  static void on_bus_error(int signal, siginfo_t* fault, void* context);

  std::shared_ptr<DurableFile> file_;
  MutableBytes memory_;
  std::atomic<bool> is_lost_ = false;
  ListHook hook_;
};

}  // namespace rdmo::worker
