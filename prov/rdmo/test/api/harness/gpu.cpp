// SPDX-License-Identifier: BSD-2-Clause
#include "harness/gpu.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

namespace rdmo::test::gpu {
namespace {

void* stand_in = nullptr;

std::string stand_in_directory() {
  if (const char* path = std::getenv("RDMO_TEST_CUDA")) return path;
  std::array<char, PATH_MAX> self{};
  if (readlink("/proc/self/exe", self.data(), self.size() - 1) < 0) fail("cannot find this program");
  const std::string path = self.data();
  return path.substr(0, path.rfind('/')) + "/../cuda/.libs";
}

}  // namespace

// The provider's dlopen then finds it by its name, before any real driver.
void load() {
  if (is_loaded()) return;
  const std::string directory = stand_in_directory();
  const char* others = std::getenv("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH", (others != nullptr ? directory + ":" + others : directory).c_str(), 1);
  const int file = memfd_create("cuda-board", MFD_CLOEXEC);
  setenv("RDMO_TEST_CUDA_BOARD",
         ("/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file)).c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  stand_in = dlopen((directory + "/libcuda.so.1").c_str(), RTLD_NOW);
  if (stand_in == nullptr) fail(dlerror() + std::string(": build it, or set RDMO_TEST_CUDA"));
}

bool is_loaded() { return stand_in != nullptr; }

void forget_parent() {
  if (is_loaded()) control().forget_parent();
}

void* symbol(const char* name) {
  void* found = is_loaded() ? dlsym(stand_in, name) : nullptr;
  if (found == nullptr) fail(std::string("the stand-in is not loaded, or lacks ") + name);
  return found;
}

const cuda::Control& control() { return *static_cast<const cuda::Control*>(symbol("cuda_stand_in")); }

// The context is never released, since that would free its memory.
InContext::InContext(int device) {
  void* context = nullptr;
  call("cuInit", 0U);
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxPushCurrent_v2", context);
}

InContext::~InContext() { EXPECT_EQ(try_call("cuCtxPopCurrent_v2", static_cast<void**>(nullptr)), 0); }

std::shared_ptr<void> alias(void* contents, size_t bytes) {
  const InContext inside;
  const uint64_t address = control().alias(contents, bytes);
  if (address == 0) fail("the stand-in has no room for an alias");
  return {reinterpret_cast<void*>(address), [](void* allocation) {
            const InContext again;
            EXPECT_EQ(try_call("cuMemFree_v2", allocation), 0);
          }};
}

}  // namespace rdmo::test::gpu
