// SPDX-License-Identifier: BSD-2-Clause
#include "worker/daemon.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <sstream>

namespace rdmo::test::worker {
namespace {

constexpr useconds_t kLookAgainUs = 200;

std::string program_path() {
  if (const char* path = std::getenv("RDMO_TEST_WORKER")) return path;
  std::array<char, PATH_MAX> self{};
  if (readlink("/proc/self/exe", self.data(), self.size() - 1) < 0) fail("cannot find this program");
  const std::string path = self.data();
  return path.substr(0, path.rfind('/')) + "/../../worker/rdmo-worker";
}

Arguments arguments_of(const Launch& launch) {
  Arguments arguments = launch.flags;
  arguments.insert(arguments.end(), {"--listen", launch.listen});
  if (!launch.secret_file.empty()) arguments.insert(arguments.end(), {"--secret-file", launch.secret_file});
  return arguments;
}

// The rest of the first whole line that has `prefix`.
std::optional<std::string> after(const std::string& prefix, const std::string& text) {
  const size_t start = text.find(prefix);
  const size_t end = text.find('\n', start);
  if (end == std::string::npos) return std::nullopt;
  return text.substr(start + prefix.size(), end - start - prefix.size());
}

std::string await_line(Program& program, const std::function<std::optional<std::string>()>& find,
                       Where where) {
  std::optional<std::string> line;
  wait_until(
      [&] {
        if (program.ended()) fail("the worker has ended: " + program.errors(), where);
        line = find();
        if (!line) usleep(kLookAgainUs);
        return line.has_value();
      },
      where);
  return line.value_or("");
}

// A worker that has to relay its target's heap relays the device memory that stands for it too.
Settings workers_settings(const Launch& launch) {
  Settings settings = launch.settings;
  if (on_device() && std::ranges::count(settings, Settings::value_type("FI_RDMO_CMA", "no")) != 0)
    settings.emplace_back("FI_RDMO_HMEM", "none");
  return settings;
}

}  // namespace

MemoryFile::MemoryFile(std::string_view content) : fd_(memfd_create("rdmo-test", MFD_CLOEXEC)) {
  if (fd_ < 0 || (!content.empty() && write(fd_, content.data(), content.size()) != std::ssize(content)))
    fail("cannot make a file");
}

MemoryFile::~MemoryFile() { close(fd_); }

std::string MemoryFile::path() const {
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd_);
}

std::string MemoryFile::text() const {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = pread(fd_, block.data(), block.size(), std::ssize(text))) > 0;)
    text.append(block.data(), static_cast<size_t>(got));
  return text;
}

Program::Program(const Arguments& arguments, const Settings& settings)
    : Program(arguments, settings, program_path()) {}

Program::Program(const Arguments& arguments, const Settings& settings, std::string path) {
  const ScopedSettings in_force(settings);
  if (path.find('/') != std::string::npos && access(path.c_str(), X_OK) != 0)
    fail(path + " is missing: build it, or set RDMO_TEST_WORKER and RDMO_TEST_INFO");
  Arguments copies = arguments;
  std::vector<char*> words{path.data()};
  for (std::string& word : copies) words.push_back(word.data());
  words.push_back(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail("fork failed");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output_.fd(), STDOUT_FILENO);
  dup2(errors_.fd(), STDERR_FILENO);
  if (getppid() == parent) execvp(path.c_str(), words.data());
  _exit(127);
}

Program::~Program() {
  if (testing::Test::HasFailure() || std::uncaught_exceptions() != 0) std::fputs(errors().c_str(), stderr);
  kill();
}

void Program::signal(int number) const {
  if (status_ || ::kill(pid_, number) != 0) fail("the worker has ended: " + errors());
}

void Program::stop() const {
  signal(SIGSTOP);
  siginfo_t event{};
  if (waitid(P_PID, pid_, &event, WSTOPPED | WEXITED | WNOWAIT) != 0 || event.si_code != CLD_STOPPED)
    fail("the worker ended before it could be stopped");
}

void Program::resume() const { signal(SIGCONT); }

void Program::kill() {
  if (status_) return;
  int status = 0;
  ::kill(pid_, SIGKILL);
  waitpid(pid_, &status, 0);
  status_ = status;
  EXPECT_EQ(status, SIGKILL) << "the worker had ended by itself: " << errors();
}

bool Program::ended() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_.has_value();
}

int Program::wait(Where where) {
  wait_until([&] { return usleep(kLookAgainUs) == 0 && ended(); }, where);
  const int status = status_.value_or(0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string unused_address() {
  uint64_t unique = 0;
  if (getrandom(&unique, sizeof unique, 0) != sizeof unique) fail("getrandom failed");
  return "unix:test-" + std::to_string(unique);
}

Daemon::Daemon(const Launch& launch, Where where)
    : Program(arguments_of(launch), workers_settings(launch)), targets_settings_(launch.settings) {
  const std::string address = await_line(
      *this, [&] { return after("rdmo-worker ready on ", output()); }, where);
  targets_settings_.insert(targets_settings_.end(), {{"FI_RDMO_WORKER", address},
                                                     {"FI_RDMO_WORKER_SECRET_FILE", launch.secret_file},
                                                     {"FI_RDMO_WORKER_REQUIRED", "yes"}});
}

Options Daemon::attaching(Options options) const {
  options.settings.insert(options.settings.begin(), targets_settings_.begin(), targets_settings_.end());
  return options;
}

Stats Daemon::counts(Where where) {
  const size_t old = errors().size();
  signal(SIGUSR1);
  std::istringstream fields(await_line(
      *this, [&] { return after("rdmo-worker stats: ", errors().substr(old)); }, where));
  Stats counts;
  for (std::string name; std::getline(fields >> std::ws, name, '=');) fields >> counts[name];
  if (on_device()) {
    // Device memory stands for the heap, and the worker's way to it for CMA or RDMA.
    const char* lacks = std::getenv("RDMO_TEST_CUDA_LACKS");
    const bool maps = lacks == nullptr || std::string_view(lacks).find("ipc") == std::string_view::npos;
    counts["cma_bytes"] += counts[maps ? "device_bytes" : "relay_bytes"];
    if (on_nic()) counts["rdma_bytes"] += counts["relay_bytes"];
  }
  return counts;
}

bool has_worker(const Node& node) {
  uint32_t value = UINT32_MAX;
  size_t size = sizeof value;
  check(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_RDMO_WORKER, &value, &size));
  EXPECT_LE(value, 1U);
  return value == 1;
}

size_t lines_in(const std::string& text) { return static_cast<size_t>(std::ranges::count(text, '\n')); }

}  // namespace rdmo::test::worker
