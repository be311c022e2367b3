// Runs the unit tests, each under a deadline.
#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

namespace {

constexpr unsigned kDeadlineSeconds = 120;

class Deadline : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { alarm(kDeadlineSeconds); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { alarm(0); }
};

void on_deadline(int /*signal*/) {
  constexpr std::string_view kText = "[  FAILED  ] the test above ran past its deadline\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  _exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  (void)std::signal(SIGALRM, on_deadline);
  testing::UnitTest::GetInstance()->listeners().Append(new Deadline);
  return RUN_ALL_TESTS();
}
