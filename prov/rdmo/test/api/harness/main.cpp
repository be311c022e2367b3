// SPDX-License-Identifier: BSD-2-Clause
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "harness/harness.hpp"

namespace rdmo::test {
namespace {

class Watchdog : public testing::EmptyTestEventListener {
 public:
  explicit Watchdog(unsigned seconds) : seconds_(seconds) {}

  void OnTestStart(const testing::TestInfo& test) override {
    name_ = std::string(test.test_suite_name()) + "." + test.name();
    arm_watchdog(name_.c_str(), seconds_);
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { disarm_watchdog(); }

 private:
  unsigned seconds_;
  std::string name_;
};

class FunctionTest : public testing::Test {
 public:
  FunctionTest(void (*body)(), const char* unmet_condition)
      : body_(body), unmet_condition_(unmet_condition) {}
  void TestBody() override {
    if (unmet_condition_ != nullptr) GTEST_SKIP() << "needs " << unmet_condition_;
    body_();
  }

 private:
  void (*body_)();
  const char* unmet_condition_;
};

}  // namespace

bool register_if(bool applies, const char* condition, const char* suite, const char* name, void (*body)(),
                 Where where) {
  // The factory's type is that of TEST, so that one suite can hold both kinds.
  testing::RegisterTest(
      suite, name, nullptr, nullptr, where.file_name(), static_cast<int>(where.line()),
      [=]() -> testing::Test* { return new FunctionTest(body, applies ? nullptr : condition); });
  return applies;
}

}  // namespace rdmo::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const char* deadline = std::getenv("RDMO_TEST_DEADLINE");
  char* rest = nullptr;
  const long seconds = std::strtol(deadline != nullptr ? deadline : "60", &rest, 10);
  if (*rest != '\0' || seconds < 1 || seconds > 86400) {
    std::fputs("RDMO_TEST_DEADLINE must be a number of seconds from 1 to 86400\n", stderr);
    return 2;
  }
  setenv("FI_RDMO_IFACE", "lo", 0);
  // Under Yama, children may use CMA on their parent only with its consent.
  prctl(PR_SET_PTRACER, getpid());
  // libfabric loads its providers once here, and not again in every child.
  fi_info* info = nullptr;
  if (fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, rdmo::test::make_hints().get(), &info) != 0 &&
      !GTEST_FLAG_GET(list_tests)) {
    std::fputs("libfabric does not offer rdmo: is the plugin's directory in FI_PROVIDER_PATH?\n", stderr);
    return 2;
  }
  fi_freeinfo(info);
  if (rdmo::test::on_device()) rdmo::test::prepare_device_run();
  testing::UnitTest::GetInstance()->listeners().Append(
      new rdmo::test::Watchdog(static_cast<unsigned>(seconds)));
  return RUN_ALL_TESTS();
}
