// SPDX-License-Identifier: BSD-2-Clause
// Child processes, and the side channel that tests talk to them over.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <type_traits>

#include "harness/wait.hpp"

namespace rdmo::test {

// One end of a socket pair. Every wait on it drives progress, and fails if the other end is gone.
class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  template <class Value>
  void send(const Value& value, Where where = Where::current()) {
    static_assert(std::is_trivially_copyable_v<Value>);
    send_bytes(&value, sizeof value, where);
  }

  template <class Value>
  Value receive(Where where = Where::current()) {
    static_assert(std::is_trivially_copyable_v<Value>);
    Value value{};
    receive_bytes(&value, sizeof value, where);
    return value;
  }

  void send_bytes(const void* data, size_t len, Where where = Where::current());
  void receive_bytes(void* data, size_t len, Where where = Where::current());

  // The two halves of a barrier.
  void notify(Where where = Where::current());
  void await(Where where = Where::current());
  void barrier(Where where = Where::current());

  // Has the other end sent something, or gone?
  [[nodiscard]] bool ready() const;
  // Waits for that without progress, and without using a core.
  void sleep_until_ready(Where where = Where::current()) const;

 protected:
  int fd_;
};

// A forked process that runs `body`; a failed expectation or an exception there fails the test.
// Start peers before opening a Node, so that they inherit none of its descriptors.
class Peer : public Channel {
 public:
  explicit Peer(const std::function<void(Channel& parent)>& body, Where where = Where::current());
  // Joins, or kills if the test has failed.
  ~Peer();

  // Drives progress until the body has returned.
  void join(Where where = Where::current());
  // These return once the signal has taken effect.
  void kill();
  void stop();
  void resume();

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Fails if one of this thread's peers has ended badly.
  static void check_all(Where where);
  // For the watchdog: has each peer say where it waits, then ends it.
  static void abandon_all();

 private:
  [[noreturn]] static void run(const std::function<void(Channel&)>& body, int fd, pid_t parent);
  bool reap(int options);
  void check_status(Where where) const;

  Where started_;
  pid_t pid_ = -1;
  int status_ = 0;
  bool running_ = true;
};

}  // namespace rdmo::test
