// SPDX-License-Identifier: BSD-2-Clause
// The stand-in for the CUDA driver, as a program with a GPU would use it. RDMO_TEST_CUDA names its directory;
// the default is the build tree's.
#pragma once

#include <memory>

#include "../../cuda/control.hpp"
#include "harness/wait.hpp"

namespace rdmo::test::gpu {

// Makes it the driver of this process, and of those that it starts. They all share one board.
void load();
[[nodiscard]] bool is_loaded();
// For a new child process, which may then use the driver like a new program.
void forget_parent();

const cuda::Control& control();
inline cuda::Board& board() { return control().board(); }
void* symbol(const char* name);

// Returns the driver's result.
template <class... Arguments>
int try_call(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...);
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int result = try_call(name, arguments...)) fail(name + (" returned " + std::to_string(result)));
}

// Makes a device's primary context current. Outside its life a thread has none, so the provider has to see to
// its own.
class InContext {
 public:
  explicit InContext(int device = 0);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();
};

// A device address of the same bytes, for as long as it is held.
std::shared_ptr<void> alias(void* contents, size_t bytes);

}  // namespace rdmo::test::gpu
