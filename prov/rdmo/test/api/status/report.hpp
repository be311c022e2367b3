// SPDX-License-Identifier: BSD-2-Clause
// One run of `rdmo-info --pid`. RDMO_TEST_INFO names the program; the default is the build tree's.
#pragma once

#include "worker/daemon.hpp"

namespace rdmo::test::status {

struct Report {
  // Drives progress meanwhile.
  explicit Report(pid_t pid, bool json = true, Where where = Where::current());

  // Is jq's `condition` true of the JSON's part at `path`?
  [[nodiscard]] testing::AssertionResult at(const std::string& path, const std::string& condition) const;
  [[nodiscard]] testing::AssertionResult says(const std::string& part) const;

  int status;
  std::string output;
  std::string errors;
};

// Asks until the condition holds.
void await_report(pid_t pid, const std::string& path, const std::string& condition,
                  Where where = Where::current());

// "127.0.0.1:4000", or "127.0.0.1#" if a fingerprint stands for the port.
std::string host_and_port(const Address& address);
// Drops the digits of each fingerprint.
std::string without_fingerprints(std::string text);

// The program.
std::string info_path();

}  // namespace rdmo::test::status
