// SPDX-License-Identifier: BSD-2-Clause
// Both ends of the tests of checked logs.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "fabric_port.hpp"
#include "rma_loops.hpp"

namespace bench {

// What a record takes in a checked log.
constexpr size_t checked_bytes(size_t size) { return 24 + (size + 7) / 8 * 8; }

// A checked ring in a file that loses its name as soon as it is registered.
class LogFile {
 public:
  explicit LogFile(size_t capacity) {
    const char* directory = std::getenv("TMPDIR");
    directory_ = std::string(directory != nullptr ? directory : "/var/tmp") + "/rdmo-bench-XXXXXX";
    if (mkdtemp(directory_.data()) == nullptr) throw std::runtime_error("cannot make " + directory_);
    const int error = fi_rdmo_log_open(path().c_str(), capacity, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT, &file_);
    if (error == 0) return;
    remove();
    throw std::runtime_error(std::string("fi_rdmo_log_open: ") + fi_strerror(-error));
  }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile() {
    if (port_ != nullptr) port_->end_sharing();
    fi_rdmo_log_close(&file_);
    remove();
  }

  [[nodiscard]] fi_rdmo_log* log() const { return file_.log; }

  Remote share(FabricPort& port) {
    port_ = &port;
    if (file_.mr_flags == 0) throw std::runtime_error("TMPDIR lives in memory, where nothing is durable");
    const Remote remote = port.share(reinterpret_cast<std::byte*>(file_.log), file_.bytes, file_.mr_flags);
    remove();
    return remote;
  }

 private:
  [[nodiscard]] std::string path() const { return directory_ + "/log"; }
  void remove() const {
    unlink(path().c_str());
    rmdir(directory_.c_str());
  }

  std::string directory_;
  fi_rdmo_log_file file_{};
  FabricPort* port_ = nullptr;
};

// Claims a log, and appends records of one size under that epoch, each at the tail that it expects.
class LogHolder {
 public:
  LogHolder(FabricPort& port, Remote log, size_t size, size_t window)
      : port_(port),
        log_(log),
        size_(size),
        window_(window),
        records_(port.allocate(window * whole_lines(size))) {
    claim();
  }

  void claim() {
    const uint64_t last = state_.epoch;
    port_.claim(data_id(0), log_, &state_);
    port_.wait(data_id(0));
    check_total("the epoch", state_.epoch, last + 1);
  }

  // `flags` are as for fi_rdmo_append_if.
  void append(const Round& round, uint64_t flags) {
    const auto post = [this, flags, &port = port_, size = size_, log = log_](
                          size_t slot, const std::byte* data, uint64_t) {
      port.append_if(data_id(slot), data, size, log, {state_.epoch, state_.tail}, flags);
      state_.tail = fi_rdmo_tail_after(&state_, state_.tail, size);
    };
    keep_in_flight(port_, round, window_, with_payload(records_, size_, round, post));
  }

 private:
  FabricPort& port_;
  Remote log_;
  size_t size_;
  size_t window_;
  std::byte* records_;
  fi_rdmo_log_state state_{};
};

}  // namespace bench
