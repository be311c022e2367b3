// SPDX-License-Identifier: BSD-2-Clause
// What the status file costs and holds, and what `rdmo-info --pid` makes of a wrong one.
#include <sys/mman.h>
#include <sys/prctl.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "faults/gauges.hpp"
#include "one_sided/log.hpp"
#include "status/report.hpp"
#include "wire/address.hpp"
#include "wire/status.hpp"

namespace rdmo::test::status {
namespace {

namespace layout = rdmo::status;

bool tests_the_file() { return on_link("shm") && !with_worker(); }

std::vector<std::string> status_files() {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (std::filesystem::read_symlink(entry, closed).string().starts_with("/memfd:rdmo-status"))
      paths.push_back(entry.path());
  }
  return paths;
}

std::string content_of_status_file() {
  const std::vector<std::string> paths = status_files();
  if (paths.size() != 1) fail(std::to_string(paths.size()) + " status files");
  std::ifstream file(paths[0]);
  return {std::istreambuf_iterator<char>(file), {}};
}

// Stands in for the status file of this process.
class ForgedFile {
 public:
  explicit ForgedFile(const std::string& content) : fd_(memfd_create(layout::kFileName, MFD_CLOEXEC)) {
    if (write(fd_, content.data(), content.size()) != std::ssize(content)) fail("cannot make a file");
  }
  ForgedFile(const ForgedFile&) = delete;
  ForgedFile& operator=(const ForgedFile&) = delete;
  ~ForgedFile() { close(fd_); }

  void resize(off_t bytes) const { check(ftruncate(fd_, bytes)); }

 private:
  int fd_;
};

std::string status_of_a_waiting_append() {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kWaitingRing);
  const Bytes record = pattern(2000, 1);
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(rig.self.run(Verb::kAppend, record, {{log.remote(), record.size()}}), 0);
  rig.self.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  return content_of_status_file();
}

TEST_IF(tests_the_file(), StatusFile, IsOneDescriptorWhileAnyEndpointIsOpen) {
  {
    const Node first;
    const Node second;
    EXPECT_EQ(status_files().size(), 1U);
  }
  EXPECT_EQ(status_files().size(), 0U);
  const Report report(getpid());
  EXPECT_EQ(report.status, 1);
  EXPECT_TRUE(report.says("no enabled rdmo endpoint"));
}

TEST_IF(tests_the_file(), StatusFile, AForkedChildShowsOnlyItsOwnEndpoints) {
  const Rig rig;
  Peer child([](Channel& parent) {
    const Node own;
    parent.barrier();
    parent.await();
  });
  child.barrier();
  EXPECT_TRUE(Report(child.pid()).at(".endpoints", "length == 1"));
  EXPECT_TRUE(Report(getpid()).at(".endpoints", "length == 2"));
  child.notify();
}

TEST_IF(tests_the_file(), StatusFile, HoldsNoSecret) {
  Rig rig;
  const Log log(rig.target, 4 * kKiB, kFramed);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 1), 0);
  const std::string content = content_of_status_file();
  for (const Address& address : {rig.target.address(), rig.self.address()}) {
    const Secret secret = load<rdmo::Address>(address.bytes.data()).secret;
    for (size_t at = 0; at < secret.size(); at += 8)
      EXPECT_EQ(content.find(reinterpret_cast<const char*>(&secret[at]), 0, 8), std::string::npos);
  }
}

TEST_IF(tests_the_file(), StatusFile, OperationsGoOnWhenItCannotGrow) {
  constexpr size_t kSends = 4000;
  Rig rig;
  const uint64_t word = 1;
  rig.self.paused = rig.target.paused = true;
  for (size_t i = 0; i < kSends; ++i) {
    // The first send makes the connection's shared memory.
    const faults::ScopedLimit limit(RLIMIT_FSIZE, i == 0 ? RLIM_INFINITY : 64 * kKiB);
    check(fi_send(rig.self.ep, &word, sizeof word, nullptr, rig.self.peer, nullptr));
  }
  EXPECT_TRUE(Report(getpid()).at(".", "(.complete | not) and .endpoints[1].peers[0].outgoing.queued > 0"));
  rig.self.paused = rig.target.paused = false;
  rig.self.tx_ok(kSends);
}

TEST_IF(tests_the_file(), StatusFile, DamageGivesAnErrorOrSoundJson) {
  const std::string sound = status_of_a_waiting_append();
  {
    const ForgedFile vast(sound);
    vast.resize(off_t{1} << 40);
    EXPECT_TRUE(Report(getpid()).at(".endpoints[1].peers[0].outgoing", ".started == 1"));
  }
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  std::array<size_t, 2> endings{};
  for (size_t round = 0; round < 6; ++round) {
    std::string damaged = sound;
    // Each page's first bytes are the ones in use.
    for (size_t left = size_t{4} << (round * 3 / 2); left != 0; --left)
      damaged[(1 + random() % 7) * layout::kPageBytes + 8 + random() % 256] = static_cast<char>(random());
    if (round % 3 == 2) damaged.resize(random() % (8 * layout::kPageBytes));
    const ForgedFile file(damaged);
    const Report report(getpid());
    ASSERT_LE(report.status, 1) << report.errors;
    ++endings[static_cast<size_t>(report.status)];
    EXPECT_TRUE(report.status == 0 ? report.at(".endpoints", "length <= 2") : report.says("is damaged"));
  }
  EXPECT_NE(endings[0], 0U);
  EXPECT_NE(endings[1], 0U);
}

TEST_IF(tests_the_file(), StatusFile, AnotherVersionIsRefused) {
  std::string content = status_of_a_waiting_append();
  ++content[offsetof(layout::FileHeader, version)];
  const ForgedFile file(content);
  const Report report(getpid());
  EXPECT_EQ(report.status, 1);
  EXPECT_TRUE(report.says("another version"));
}

TEST_IF(tests_the_file(), StatusFile, ACommandsNameStaysText) {
  Peer child([](Channel& parent) {
    prctl(PR_SET_NAME, "a) T \"\\\n\x1b[2J\xff");
    const Node node;
    parent.barrier();
    parent.await();
  });
  child.barrier();
  EXPECT_TRUE(Report(child.pid()).at(".", R"(.command == "a) T \"\\??[2J?" and (.stopped | not))"));
  EXPECT_TRUE(Report(child.pid(), false).says("(a) T \"\\??[2J?)\n"));
  child.notify();
}

}  // namespace
}  // namespace rdmo::test::status
