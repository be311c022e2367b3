// SPDX-License-Identifier: BSD-2-Clause
#include "process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace rdmo::test::cuda {
namespace {

std::mutex driver_lock;
// Never destroyed, since a program may call the driver while it exits.
Process* process = nullptr;
bool is_forked = false;
Board own_board;
std::atomic<Board*> board_in_use{&own_board};

[[gnu::constructor]] void load() {
  pthread_atfork([] { driver_lock.lock(); }, [] { driver_lock.unlock(); },
                 [] {
                   is_forked = process != nullptr && process->devices.is_initialized();
                   driver_lock.unlock();
                 });
  const char* path = std::getenv("RDMO_TEST_CUDA_BOARD");
  if (path == nullptr || *path == '\0') return;
  const int file = open(path, O_RDWR | O_CLOEXEC);
  void* memory = MAP_FAILED;
  if (file >= 0 && ftruncate(file, sizeof(Board)) == 0)
    memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) {
    std::perror(path);
    std::abort();
  }
  close(file);
  board_in_use = static_cast<Board*>(memory);
}

bool take_one(std::atomic<uint64_t>& count) {
  uint64_t left = count;
  while (left != 0 && !count.compare_exchange_weak(left, left - 1)) {
  }
  return left != 0;
}

}  // namespace

Board& board() { return *board_in_use; }

void use_board(Board& board) { board_in_use = &board; }

void report_misuse(const char* what) {
  ++board().misuses;
  std::fprintf(stderr, "CUDA stand-in, process %d: %s\n", getpid(), what);
}

bool strikes(Fault& fault) { return fault.times != 0 && !take_one(fault.after) && take_one(fault.times); }

bool lacks(std::string_view feature) {
  const char* list = std::getenv("RDMO_TEST_CUDA_LACKS");
  for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    if (word == feature) return true;
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));
  }
  return false;
}

void Devices::initialize() {
  if (is_initialized()) return;
  require(!lacks("device"), kNoDevice);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  for (const char letter : std::string_view(list != nullptr ? list : "0,1")) {
    if (letter == ',') continue;
    if ((letter != '0' && letter != '1') || ordinal_of(letter - '0') >= 0) break;
    visible_.push_back(letter - '0');
  }
  require(is_initialized(), kNoDevice);
}

int Devices::physical(int ordinal) const {
  require(ordinal >= 0 && ordinal < count(), kInvalidDevice);
  return visible_[ordinal];
}

int Devices::ordinal_of(int physical) const {
  const auto found = std::ranges::find(visible_, physical);
  return found != visible_.end() ? static_cast<int>(found - visible_.begin()) : -1;
}

Handle Devices::retain(int ordinal) {
  ++references_[physical(ordinal)];
  ++board().context_references;
  return ordinal + 1;
}

bool Devices::release(int ordinal) {
  require(is_active(ordinal), kInvalidContext);
  --board().context_references;
  return --references_[physical(ordinal)] == 0;
}

bool Devices::is_active(int ordinal) const { return references_[physical(ordinal)] != 0; }

std::vector<Handle>& Devices::stack() {
  thread_local std::vector<Handle> contexts;
  return contexts;
}

int Devices::current() const {
  require(!stack().empty(), kInvalidContext);
  const int ordinal = static_cast<int>(stack().back()) - 1;
  require(is_active(ordinal), kContextIsDestroyed);
  return ordinal;
}

Result enter(Needs needs, const std::function<void(Process&)>& body) noexcept {
  const std::lock_guard held(driver_lock);
  ++board().calls;
  try {
    if (process == nullptr) process = new Process;
    require(!is_forked && (needs == Needs::kNothing || process->devices.is_initialized()), kNotInitialized);
    if (needs == Needs::kContext) static_cast<void>(process->devices.current());
    body(*process);
    return kSuccess;
  } catch (Result result) {
    return result;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

void block_until(const std::function<bool()>& done) {
  while (!done()) {
    driver_lock.unlock();
    sched_yield();
    driver_lock.lock();
  }
}

void forget_parent() {
  const std::lock_guard held(driver_lock);
  if (!is_forked) return;
  delete std::exchange(process, nullptr);
  is_forked = false;
  Devices::stack().clear();
}

}  // namespace rdmo::test::cuda
