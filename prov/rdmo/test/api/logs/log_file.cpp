// SPDX-License-Identifier: BSD-2-Clause
#include "logs/log_file.hpp"

#include <filesystem>

namespace rdmo::test::logs {

Options durable(Options options) {
  options.caps |= FI_RMA_PMEM;
  return options;
}

// On many hosts /tmp lives in memory.
Directory::Directory() : path_("/var/tmp/rdmo-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail("cannot make a directory in /var/tmp");
}

Directory::~Directory() { std::filesystem::remove_all(path_); }

int register_memory(Node& node, void* memory, size_t bytes, uint64_t flags, Owned<fid_mr>& mr,
                    uint64_t access) {
  static uint64_t last_key = uint64_t{1} << 40;
  fid_mr* made = nullptr;
  const int error = fi_mr_reg(node.domain, memory, bytes, access, 0, ++last_key, flags, &made, nullptr);
  if (error == 0) mr.reset(made);
  return error;
}

LogFile::LogFile(Node& node, const std::string& path, size_t capacity, uint32_t flags, uint64_t access) {
  check(fi_rdmo_log_open(path.c_str(), capacity, flags, &file_));
  check(register_memory(node, file_.log, file_.bytes, FI_RMA_PMEM, mr_, access));
}

LogFile::~LogFile() {
  if (file_.log == nullptr) return;
  EXPECT_EQ(close(), 0);
}

int LogFile::close() {
  mr_.reset();
  return fi_rdmo_log_close(&file_);
}

}  // namespace rdmo::test::logs
