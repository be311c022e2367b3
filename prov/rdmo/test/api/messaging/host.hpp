// SPDX-License-Identifier: BSD-2-Clause
// What tests ask of the host: ports, threads, descriptors, CPU time, and libfabric's log.
#pragma once

#include <rdma/fi_ext.h>
#include <sys/socket.h>

#include <atomic>
#include <set>
#include <string>
#include <thread>

#include "harness/harness.hpp"

namespace rdmo::test::messaging {

// A free port of this host. While this lives the kernel gives it to nobody else, and a connection to it is
// refused unless an endpoint listens there.
class Service {
 public:
  // With AF_INET, on the interface that FI_RDMO_IFACE names; with AF_INET6, on ::1.
  explicit Service(int family = AF_INET);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  [[nodiscard]] const char* node() const { return node_.c_str(); }
  [[nodiscard]] const char* port() const { return port_.c_str(); }
  [[nodiscard]] const Address& socket_address() const { return socket_address_; }

  // fi_getinfo with this node and service: FI_SOURCE for a server, 0 for its clients.
  [[nodiscard]] Info resolve(uint64_t flags, const Options& options = {}) const;
  // `options`, changed so that a Node listens here.
  [[nodiscard]] Options serving(Options options = {}) const;
  // By fi_av_insertsvc.
  fi_addr_t insert_into(Node& client) const;

 private:
  int socket_ = -1;
  Address socket_address_;
  std::string node_;
  std::string port_;
};

bool has_ipv6_loopback();

// A thread whose exception fails the test.
std::jthread start_thread(std::function<void()> body);

// A thread that is about to block in the provider.
class Sleeper {
 public:
  // Returns once the thread sleeps.
  explicit Sleeper(std::function<void()> body, Where where = Where::current());

  // Drives progress until the body has returned.
  void join(Where where = Where::current());
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  std::atomic<pid_t> id_{0};
  std::atomic<bool> finished_{false};
  std::jthread thread_;
};

// Drives progress until that process's main thread is blocked in the kernel.
void await_sleep(pid_t process, Where where = Where::current());

// The share of one core that a process, with all its threads, uses from now on. It watches for longer while
// the share is over `limit`, so that what it costs to fall asleep does not count as a cost of sleeping.
double cpu_share(pid_t process, double limit);

// The numbers in a directory such as /proc/self/task.
std::set<int> numbers_in(const char* directory);
std::set<int> open_descriptors();

// What rdmo logs up to `level` while this lives, whatever FI_LOG_LEVEL says. One at a time.
class LogCapture {
 public:
  explicit LogCapture(fi_log_level level);
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] testing::AssertionResult mentions(const std::string& word) const;

 private:
  fi_log_level level_;
  std::string text_;
  fi_ops_log ops_{};
  fid_logging logging_{};
};

}  // namespace rdmo::test::messaging
