// SPDX-License-Identifier: BSD-2-Clause
// Logs in files of a test's own.
#pragma once

#include "logs/remote_log.hpp"

namespace rdmo::test::logs {

// `options`, with FI_RMA_PMEM.
Options durable(Options options = {});

// A new directory on stable storage, which goes with this object.
class Directory {
 public:
  Directory();
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// An open log, registered under a key of its own.
class LogFile {
 public:
  LogFile(Node& node, const std::string& path, size_t capacity = 0, uint32_t flags = 0,
          uint64_t access = kRemoteAccess);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  [[nodiscard]] fi_rdmo_log* get() const { return file_.log; }
  [[nodiscard]] const fi_rdmo_log_file& file() const { return file_; }
  [[nodiscard]] Remote remote() const { return {0, fi_mr_key(mr_.get())}; }
  // Returns as fi_rdmo_log_close.
  int close();

 private:
  fi_rdmo_log_file file_{};
  Owned<fid_mr> mr_;
};

// Returns as fi_mr_reg.
int register_memory(Node& node, void* memory, size_t bytes, uint64_t flags, Owned<fid_mr>& mr,
                    uint64_t access = kRemoteAccess);

}  // namespace rdmo::test::logs
