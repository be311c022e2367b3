// SPDX-License-Identifier: BSD-2-Clause
// Collects the warnings that the provider logs during its life.
#pragma once

#include <gtest/gtest.h>

#include "os/log.hpp"

namespace rdmo::test {

class Warnings {
 public:
  Warnings() {
    log_to_stderr("warning");
    testing::internal::CaptureStderr();
  }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() {
    testing::internal::GetCapturedStderr();
    log_to_stderr(nullptr);
  }

  // The lines since the last call.
  std::vector<std::string> take() {
    std::istringstream text(testing::internal::GetCapturedStderr());
    testing::internal::CaptureStderr();
    std::vector<std::string> lines;
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }
};

}  // namespace rdmo::test
