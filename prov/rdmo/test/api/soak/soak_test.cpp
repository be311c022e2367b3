// SPDX-License-Identifier: BSD-2-Clause
// Mixed traffic among processes that are killed and restarted, stopped and slow, for RDMO_TEST_SOAK seconds.
#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <filesystem>
#include <fstream>
#include <thread>

#include "one_sided/allocation_count.hpp"
#include "soak/member.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::soak {
namespace {

enum class Executor { kItself, kLastingWorker, kMortalWorker };

struct Role {
  const char* links;
  const char* cma;
  Executor executor;
};

constexpr std::array<Role, kSeats> kRoles{{{"shm,tcp", "yes", Executor::kItself},
                                           {"tcp", "yes", Executor::kItself},
                                           {"shm,tcp", "yes", Executor::kLastingWorker},
                                           {"shm,tcp", "no", Executor::kItself},
                                           {"tcp", "yes", Executor::kItself},
                                           {"tcp", "yes", Executor::kLastingWorker},
                                           {"shm,tcp", "yes", Executor::kMortalWorker}}};
constexpr size_t kMortalWorkersSeat = 6;

constexpr size_t kFewestKills = 16;
// Pools and heaps have grown to their load by a quarter of so many kills. In a shorter run memory is not
// judged.
constexpr size_t kKillsToJudgeMemory = 450;
constexpr size_t kMemorySlackKiB = 2048;

constexpr std::chrono::milliseconds kLongestStall{60'000};
// In a shorter stall, the rate is not judged.
constexpr std::chrono::milliseconds kStallToJudgeRate{10'000};
constexpr size_t kShare = 4096;
// Two shares for each flooded seat, and an operation with its completion takes less than 1 KiB.
constexpr size_t kStallSlackKiB = (kSeats - kLasting) * 2 * kShare + kMemorySlackKiB;

// FI_RDMO_UNEXPECTED_LIMIT, and a member's own buffers.
constexpr size_t kFloodedKiB = (256 + 32) * kKiB;

struct Holdings {
  explicit Holdings(pid_t pid) {
    const std::string process = "/proc/" + std::to_string(pid);
    descriptors = std::distance(std::filesystem::directory_iterator(process + "/fd"), {});
    std::ifstream maps(process + "/maps");
    // The status file gives back its pages, and keeps its mappings.
    for (std::string line; std::getline(maps, line);)
      mappings +=
          line.find("memfd:") != std::string::npos && line.find("rdmo-status") == std::string::npos ? 1 : 0;
    std::ifstream status(process + "/status");
    for (std::string word; status >> word;) {
      if (word == "RssAnon:") status >> memory_kib;
    }
  }

  size_t descriptors = 0;
  size_t mappings = 0;
  size_t memory_kib = 0;
};

struct Unmap {
  void operator()(Board* board) const { munmap(board, sizeof *board); }
};

Board* map_board() {
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("cannot map the board");
  return new (memory) Board{};
}

class Soak {
 public:
  explicit Soak(size_t seconds)
      : kills_wanted_(std::max(kFewestKills, seconds * 3 / 2)),
        period_(std::chrono::microseconds(seconds * 1'000'000 / kills_wanted_)),
        stall_(std::min(kLongestStall, std::chrono::milliseconds(seconds * 200))) {}

  void run() {
    for (size_t seat = 0; seat < kLasting; ++seat) start(seat);
    await("the first traffic", [&] { return has_done_everything(kLasting); });
    first_ = report("at the start");
    Clock::time_point began = Clock::now();
    for (size_t quarter = 1, strikes = 0; quarter <= 4; ++quarter) {
      for (size_t seat = kLasting; seat < kSeats; ++seat) start(seat);
      if (quarter % 2 == 1) began += stall(quarter / 2);
      for (; strikes < kills_wanted_ * quarter / 4; ++strikes) {
        strike(strikes == 0 ? kMortalWorkersSeat : kLasting + roll() % (kSeats - kLasting));
        std::this_thread::sleep_until(began + period_ * (strikes + 1));
      }
      if (quarter == 4) await("traffic among the last members", [&] { return has_done_everything(kSeats); });
      for (size_t seat = kLasting; seat < kSeats; ++seat) kill(seat);
      take_stock(quarter);
    }
    EXPECT_GT(lasting_worker_.counts().at("requests"), 0U);
    print_totals();
    for (Seat& seat : board_->seats) seat.doomed = UINT32_MAX;
    for (size_t seat = 0; seat < kLasting; ++seat) kill(seat);
  }

 private:
  uint64_t roll() { return mix(++dice_); }

  // False if it has not come about in the time that counts as a hang.
  static bool comes_about(const std::function<bool()>& done) {
    arm_watchdog("the soak", 2 * kHang.count());
    for (const Clock::time_point limit = Clock::now() + kHang; Clock::now() < limit; usleep(1000)) {
      Peer::check_all(Where::current());
      if (done()) return true;
    }
    return false;
  }

  static void await(const std::string& what, const std::function<bool()>& done) {
    if (!comes_about(done)) fail(what + " hangs");
  }

  // Has every kind of operation succeeded between each two of the first `seats`, in the initiator's present
  // life?
  [[nodiscard]] bool has_done_everything(size_t seats) const {
    for (size_t from = 0; from < seats; ++from) {
      for (size_t to = 0; to < seats; ++to) {
        if (from != to && board_->seats[from].deeds_done[to] != (1U << kDeeds) - 1) return false;
      }
    }
    return true;
  }

  void start(size_t seat) {
    const Role& role = kRoles[seat];
    Options options{.settings = {{"FI_RDMO_LINKS", role.links}, {"FI_RDMO_CMA", role.cma}}};
    if (role.executor == Executor::kLastingWorker) options = lasting_worker_.attaching(options);
    if (role.executor == Executor::kMortalWorker) {
      if (!mortal_worker_) mortal_worker_.emplace();
      options.settings.emplace_back("FI_RDMO_WORKER_REQUIRED", "no");
      options = mortal_worker_->attaching(options);
    }
    const Who who{seat, ++lives_[seat]};
    for (std::atomic<unsigned>& deeds : board_->seats[seat].deeds_done) deeds = 0;
    board_->seats[seat].life = who.life;
    members_[seat].emplace([&](Channel& /*parent*/) { run_member(*board_, who, options); });
  }

  void kill(size_t seat) {
    board_->seats[seat].doomed = std::max<uint32_t>(board_->seats[seat].doomed, lives_[seat]);
    members_[seat]->kill();
    members_[seat].reset();
    ++kills_;
    usleep(roll() % 5000);  // Others go on addressing the dead.
    board_->seats[seat].life = 0;
  }

  void strike(size_t seat) {
    const uint64_t successes = board_->seats[seat].successes + roll() % 200;
    board_->storm = seat;
    await("the traffic of seat " + std::to_string(seat),
          [&] { return board_->seats[seat].successes >= successes; });
    if (seat == kMortalWorkersSeat && mortal_worker_ && (worker_kills_ == 0 || roll() % 2 == 0)) {
      board_->seats[seat].lost_worker = lives_[seat];
      mortal_worker_.reset();
      ++worker_kills_;
      usleep(roll() % 5000);
    } else {
      kill(seat);
      // Some die while they open, attach or shake hands.
      for (start(seat); roll() % 8 == 0; start(seat)) {
        usleep(roll() % 10'000);
        kill(seat);
      }
    }
    board_->storm = kSeats;
  }

  // The lasting members' successes with each other, in a second.
  double rate_over(std::chrono::milliseconds time) const {
    const auto total = [&] {
      uint64_t sum = 0;
      for (size_t seat = 0; seat < kLasting; ++seat) sum += board_->seats[seat].successes_with_lasting;
      return sum;
    };
    const uint64_t before = total();
    const Clock::time_point began = Clock::now();
    await("the lasting members' traffic",
          [&] { return Clock::now() >= began + time && total() > before + 20; });
    return static_cast<double>(total() - before) /
           std::chrono::duration<double>(Clock::now() - began).count();
  }

  // Half of the mortal members stop, the others poll once a second, and all are flooded. Returns what that
  // took.
  Clock::duration stall(size_t parity) {
    const Clock::time_point began = Clock::now();
    await("traffic before a stall", [&] { return has_done_everything(kSeats); });
    const double usual = rate_over(stall_ / 4);
    const std::vector<Holdings> before = holdings();
    for (size_t seat = kLasting; seat < kSeats; ++seat) {
      if (seat % 2 == parity) members_[seat]->stop();
      board_->seats[seat].polls_seldom = board_->seats[seat].flooded = true;
    }
    const auto lasting = std::span(board_->seats).first(kLasting);
    await("a flood", [&] {
      return std::ranges::all_of(lasting, [](const Seat& seat) { return seat.ballast > 3 * kShare; });
    });
    const double stalled = rate_over(stall_);
    const std::vector<Holdings> during = report("in a stall");
    std::printf("%.0f operations a second among the others, and %.0f before\n", stalled, usual);
    if (stall_ >= kStallToJudgeRate && stalled < 0.9 * usual) fail("a stall has slowed the others");
    for (size_t i = 0; i < during.size() && !under_sanitizer(); ++i) {
      if (during[i].memory_kib > before[i].memory_kib + kStallSlackKiB)
        fail("a stall has cost too much memory");
    }
    for (size_t seat = kLasting; seat < kSeats; ++seat) {
      if (Holdings(members_[seat]->pid()).memory_kib > kFloodedKiB) fail("a flood has cost too much memory");
      board_->seats[seat].polls_seldom = board_->seats[seat].flooded = false;
      if (seat % 2 == parity) members_[seat]->resume();
    }
    await("the end of a flood",
          [&] { return std::ranges::all_of(lasting, [](const Seat& seat) { return seat.ballast == 0; }); });
    return Clock::now() - began;
  }

  // Of the lasting members, and then their worker.
  [[nodiscard]] std::vector<Holdings> holdings() const {
    std::vector<Holdings> all;
    for (size_t seat = 0; seat <= kLasting; ++seat)
      all.emplace_back(seat < kLasting ? members_[seat]->pid() : lasting_worker_.pid());
    return all;
  }

  std::vector<Holdings> report(const std::string& when) const {
    std::vector<Holdings> all = holdings();
    std::printf("%-18s", when.c_str());
    for (const Holdings& each : all)
      std::printf(" | %2zu fds %2zu maps %5zu KiB", each.descriptors, each.mappings, each.memory_kib);
    std::printf("\n");
    std::fflush(stdout);
    return all;
  }

  // Only the lasting members are left, as at the start.
  void take_stock(size_t quarter) {
    const auto forgot = [](const Seat& seat) { return seat.routes == kLasting - 1; };
    await("traffic to the dead",
          [&] { return std::all_of(&board_->seats[0], &board_->seats[kLasting], forgot); });
    const bool judges_memory = quarter > 1 && kills_wanted_ >= kKillsToJudgeMemory;
    const bool flat = comes_about([&] {
      return std::ranges::equal(holdings(), first_, [&](const Holdings& now, const Holdings& first) {
        return now.descriptors <= first.descriptors && now.mappings <= first.mappings &&
               (!judges_memory || now.memory_kib <= first.memory_kib + kMemorySlackKiB);
      });
    });
    const std::vector<Holdings> now = report("after " + std::to_string(kills_ + worker_kills_) + " kills");
    if (!flat) fail("a lasting process has grown");
    for (size_t i = 0; quarter == 1 && i < now.size(); ++i) first_[i].memory_kib = now[i].memory_kib;
  }

  void print_totals() const {
    const auto& done = board_->done;
    std::printf("%zu members and %zu workers killed; %" PRIu64 " sends, %" PRIu64 " writes, %" PRIu64
                " reads, %" PRIu64 " sums and %" PRIu64 " appends succeeded, and %" PRIu64
                " operations failed for a kill; %" PRIu64 " MiB checked; the slowest took %" PRId64 " ms\n",
                kills_, worker_kills_, done[kSend].load(), done[kWrite].load(), done[kRead].load(),
                done[kSum].load(), done[kAppend].load(), board_->failed.load(), board_->checked_bytes / kMiB,
                board_->slowest_ms.load());
  }

  const size_t kills_wanted_;
  const std::chrono::microseconds period_;
  const std::chrono::milliseconds stall_;
  uint64_t dice_ = static_cast<uint64_t>(getpid()) << 32;
  const std::unique_ptr<Board, Unmap> board_{map_board()};
  // It gives freed buffers back to the kernel, so that its size is not that of its busiest moment.
  worker::Daemon lasting_worker_{{.settings = {{"MALLOC_MMAP_THRESHOLD_", "16384"}}}};
  std::optional<worker::Daemon> mortal_worker_;
  std::array<std::optional<Peer>, kSeats> members_;
  std::array<uint32_t, kSeats> lives_{};
  std::vector<Holdings> first_;
  size_t kills_ = 0;
  size_t worker_kills_ = 0;
};

TEST_IF(std::getenv("RDMO_TEST_SOAK") != nullptr, Soak, NothingHangsNoByteIsWrongAndNothingGrows) {
  const char* setting = std::getenv("RDMO_TEST_SOAK");
  const size_t seconds = setting != nullptr ? std::strtoul(setting, nullptr, 10) : 0;
  if (seconds == 0 || seconds > 100'000'000) fail("RDMO_TEST_SOAK must be a positive number of seconds");
  Soak(seconds).run();
}

}  // namespace
}  // namespace rdmo::test::soak
