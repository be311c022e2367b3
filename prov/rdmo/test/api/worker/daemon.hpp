// SPDX-License-Identifier: BSD-2-Clause
// An rdmo-worker of a test's own. RDMO_TEST_WORKER names the program; the default is the build tree's.
#pragma once

#include "one_sided/caller.hpp"

namespace rdmo::test::worker {

// For tests that the link makes no difference to. Starting a worker takes seconds in an emulated machine.
inline bool once_only() { return on_link("shm"); }

using Arguments = std::vector<std::string>;

// A file that has a path, and leaves nothing behind.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content = {});
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::string text() const;

 private:
  int fd_;
};

// One run of the program. It ends with this object, or with this process.
class Program {
 public:
  explicit Program(const Arguments& arguments, const Settings& settings = {});
  // Another program than the worker. It is looked for as by a shell.
  Program(const Arguments& arguments, const Settings& settings, std::string path);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string output() const { return output_.text(); }
  [[nodiscard]] std::string errors() const { return errors_.text(); }

  void signal(int number) const;
  // These two return once the signal has taken effect.
  void stop() const;
  void kill();
  void resume() const;

  bool ended();
  // Drives progress until it has ended. The status is as a shell gives it.
  int wait(Where where = Where::current());

 private:
  MemoryFile output_;
  MemoryFile errors_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

// A unix: address that nothing listens on yet.
std::string unused_address();

struct Launch {
  Arguments flags{};
  // In force for the worker, and for its targets.
  Settings settings{};
  std::string listen = unused_address();
  std::string secret_file{};
};

// A worker that has said that it is ready.
class Daemon : public Program {
 public:
  explicit Daemon(const Launch& launch = {}, Where where = Where::current());

  // `options`, changed so that a Node attaches here or fails. Their own settings win.
  [[nodiscard]] Options attaching(Options options = {}) const;
  // What it prints on SIGUSR1.
  Stats counts(Where where = Where::current());

 private:
  Settings targets_settings_;
};

// FI_OPT_RDMO_WORKER.
bool has_worker(const Node& node);

size_t lines_in(const std::string& text);

// A worker, and in this process its target and an initiator.
struct Trio {
  explicit Trio(const Options& options = {}, const Launch& launch = {})
      : worker(launch), target(worker.attaching(options)), self(target.address(), options) {}

  Daemon worker;
  Node target;
  Initiator self;
};

}  // namespace rdmo::test::worker
