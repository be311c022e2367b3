// SPDX-License-Identifier: BSD-2-Clause
// Waiting that drives progress, yields the core, and leaves a trace for the watchdog.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <source_location>
#include <string>

namespace rdmo::test {

using Where = std::source_location;

// Ends the test, or the child process, by an exception.
[[noreturn]] void fail(const std::string& what, Where where = Where::current());

// Fails on a negative libfabric result, and returns any other.
ssize_t check(ssize_t result, Where where = Where::current());

// Drives, once, every Node that this thread opened and that is not paused.
void progress();

// Drives progress until `done`. Fails if a child process fails meanwhile.
void wait_until(const std::function<bool()>& done, Where where = Where::current());

// Gives what must not happen the chance to. Never a way to wait for what must.
void progress_for(std::chrono::milliseconds time, Where where = Where::current());

// Repeats a call, with progress, for as long as it returns -FI_EAGAIN.
ssize_t try_post(const std::function<ssize_t()>& call, Where where = Where::current());
// The same, and fails unless the call succeeds.
void post(const std::function<ssize_t()>& call, Where where = Where::current());

// Notes the place that the watchdog will name, before a call that blocks by itself.
void note_wait(Where where = Where::current());

// Past the deadline, every process says where it waits, and the program ends.
void arm_watchdog(const char* test_name, unsigned seconds);
void disarm_watchdog();

}  // namespace rdmo::test

// POST(fi_send(...)) is post() around that call.
#define POST(...) ::rdmo::test::post([&]() -> ssize_t { return __VA_ARGS__; })
#define TRY_POST(...) ::rdmo::test::try_post([&]() -> ssize_t { return __VA_ARGS__; })
