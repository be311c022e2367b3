// SPDX-License-Identifier: BSD-2-Clause
// Everything that a test of the public API needs. pair.hpp shows a whole test.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_rdmo.h>
#include <rdma/fi_tagged.h>

#include "harness/environment.hpp"
#include "harness/node.hpp"
#include "harness/pair.hpp"
#include "harness/pattern.hpp"
#include "harness/process.hpp"
#include "harness/wait.hpp"

namespace rdmo::test {

bool register_if(bool applies, const char* condition, const char* suite, const char* name, void (*body)(),
                 Where where = Where::current());

}  // namespace rdmo::test

// As TEST, but the test is skipped unless `condition` holds when the program starts. Some lane has to meet
// it.
#define TEST_IF(condition, Suite, Name)                                                       \
  void Suite##_##Name##_body();                                                               \
  [[maybe_unused]] const bool Suite##_##Name##_exists =                                       \
      ::rdmo::test::register_if(condition, #condition, #Suite, #Name, Suite##_##Name##_body); \
  void Suite##_##Name##_body()
