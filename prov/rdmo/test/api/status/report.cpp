// SPDX-License-Identifier: BSD-2-Clause
#include "status/report.hpp"

#include <arpa/inet.h>

#include <filesystem>

#include "wire/address.hpp"

namespace rdmo::test::status {

std::string info_path() {
  if (const char* path = std::getenv("RDMO_TEST_INFO")) return path;
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../../tools/rdmo-info";
}

Report::Report(pid_t pid, bool json, Where where) {
  worker::Arguments arguments{"--pid", std::to_string(pid)};
  if (json) arguments.emplace_back("--json");
  worker::Program info(arguments, {}, info_path());
  status = info.wait(where);
  output = info.output();
  errors = info.errors();
}

testing::AssertionResult Report::at(const std::string& path, const std::string& condition) const {
  if (status != 0) return testing::AssertionFailure() << "rdmo-info ended with " << status << ": " << errors;
  worker::Program jq({"-n", "--argjson", "report", output, "$report | " + path + " | " + condition}, {},
                     "jq");
  if (jq.wait() == 0 && jq.output() == "true\n") return testing::AssertionSuccess();
  return testing::AssertionFailure() << jq.output() << jq.errors() << output;
}

testing::AssertionResult Report::says(const std::string& part) const {
  if ((output + errors).find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << output << errors;
}

void await_report(pid_t pid, const std::string& path, const std::string& condition, Where where) {
  const auto patience = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  for (;;) {
    const Report report(pid, true, where);
    const testing::AssertionResult result = report.at(path, condition);
    if (result) return;
    if (report.status != 0 || std::chrono::steady_clock::now() > patience) fail(result.message(), where);
  }
}

std::string host_and_port(const Address& address) {
  const NetAddress target = load<rdmo::Address>(address.bytes.data()).target;
  std::array<char, INET_ADDRSTRLEN> host{};
  inet_ntop(AF_INET, &target.ip[12], host.data(), host.size());
  return host.data() + (target.port != 0 ? ":" + std::to_string(target.port) : "#");
}

std::string without_fingerprints(std::string text) {
  for (size_t at = text.find('#'); at != std::string::npos; at = text.find('#', at + 1))
    text.erase(at + 1, 8);
  return text;
}

}  // namespace rdmo::test::status
