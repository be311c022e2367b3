// SPDX-License-Identifier: BSD-2-Clause
// The target's main thread: it owns the memory, and follows the director's orders.
#include <unistd.h>

#include <cstring>

#include "harness/gpu.hpp"
#include "model/server.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::model {
namespace {

constexpr uint8_t kReused = 0xc5;

// Zeroed, and aligned for a log.
std::shared_ptr<uint8_t> allocate_memory(const Plan& plan, const Node& node, size_t bytes) {
  void* memory = nullptr;
  if (plan.route.allocator) {
    const fi_rdmo_mem_ops& ops = worker::memory_ops(node);
    check(ops.alloc(bytes, &memory));
    return {static_cast<uint8_t*>(memory), ops.free};
  }
  if (posix_memalign(&memory, FI_RDMO_LOG_ALIGN, bytes) != 0) fail("out of memory");
  return {static_cast<uint8_t*>(std::memset(memory, 0, bytes)), std::free};
}

class Arena {
 public:
  Arena(const Plan& plan, Server& server, uint64_t key)
      : bytes_(plan.arena_bytes), memory_(allocate_memory(plan, server.node(), bytes_)) {
    if (plan.has_device_arenas) device_alias_ = gpu::alias(data(), bytes_);
    void* address = device_alias_ ? device_alias_.get() : data();
    for (unsigned i = 0; i < kArenaKeys; ++i)
      regions_.push_back(server.open_region(address, bytes_, key + i));
  }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { close(); }

  [[nodiscard]] uint8_t* data() const { return memory_.get(); }
  // What the arena holds, or held when it was closed.
  [[nodiscard]] const uint8_t* content() const { return at_close_.empty() ? data() : at_close_.data(); }

  void close_and_reuse() {
    close();
    at_close_.assign(data(), data() + bytes_);
    std::memset(data(), kReused, bytes_);
  }

  void check_untouched() const {
    if (at_close_.empty()) return;
    if (const auto same = all_bytes(data(), bytes_, kReused); !same)
      fail(std::string("an arena was written after fi_close had returned 0: ") + same.message());
  }

 private:
  void close() {
    for (Owned<fid_mr>& region : std::exchange(regions_, {})) {
      fid* object = &region.release()->fid;
      int code = 0;
      note_wait();
      while ((code = fi_close(object)) == -FI_EBUSY) nap();
      EXPECT_EQ(code, 0);
    }
  }

  size_t bytes_;
  std::shared_ptr<uint8_t> memory_;
  std::shared_ptr<void> device_alias_;
  std::vector<Owned<fid_mr>> regions_;
  Bytes at_close_;
};

class TargetProcess {
 public:
  TargetProcess(const Plan& plan, Board& board, Options options, const Services& services)
      : plan_(plan), board_(board), arenas_(plan.streams()) {
    if (plan.target_sleeps) options.wait = FI_WAIT_FD;
    if (plan.route.counted) options.caps |= FI_RMA_EVENT;
    options.counters = plan.route.counted;
    for (unsigned i = 0; i < plan.domains; ++i) {
      servers_.emplace_back(plan, board, plan.named ? services[i].serving(options) : options,
                            owns_domain(i) ? nullptr : &servers_[0].node());
    }
    commons_ = allocate_memory(plan, servers_[0].node(), plan.commons_bytes);
    for (const LogShape& log : plan.held_logs) {
      check(fi_rdmo_log_init(reinterpret_cast<fi_rdmo_log*>(commons_.get() + log.offset),
                             fi_rdmo_log_size(log.capacity), log.flags));
    }
    watcher_.emplace(plan, board, commons_.get());
    for (unsigned i = 0; i < plan.domains; ++i) {
      if (owns_domain(i))
        commons_regions_.push_back(servers_[i].open_region(commons_.get(), plan.commons_bytes, kCommonsKey));
      board.target.addresses[i] = servers_[i].node().address();
      servers_[i].start(*watcher_);
    }
  }
  TargetProcess(const TargetProcess&) = delete;
  TargetProcess& operator=(const TargetProcess&) = delete;

  // The endpoints close first, since receives may still be posted in the arenas.
  ~TargetProcess() {
    for (Server& server : servers_) server.stop();
    for (Server& server : servers_) server.node().close_endpoint();
    // A domain closes after its regions, and after the other servers in it.
    watcher_.reset();
    arenas_.clear();
    commons_regions_.clear();
    while (!servers_.empty()) servers_.pop_back();
  }

  void run(size_t first) {
    for (size_t i = first; await(step_of(i, Phase::kPrepare)); ++i) {
      prepare(plan_.rounds[i]);
      board_.target.step_done = step_of(i, Phase::kPrepare);
      if (!await(step_of(i, Phase::kCollect))) break;
      collect();
      board_.target.step_done = step_of(i, Phase::kCollect);
    }
    if (board_.orders.target_ending == Ending::kExit)
      _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }

 private:
  [[nodiscard]] bool owns_domain(unsigned server) const { return server == 0 || !plan_.route.one_domain; }
  Server& server_of(unsigned stream) { return servers_[plan_.domain_of(plan_.initiator_of(stream))]; }

  // False if the target is to end.
  bool await(unsigned step) {
    note_wait();
    for (;; nap()) {
      const bool reached = board_.orders.step >= step && step < step_of(plan_.rounds.size(), Phase::kPrepare);
      if (board_.orders.target_ending != Ending::kNone) return false;
      for (unsigned i = 0; i < plan_.streams(); ++i) {
        if (board_.orders.close_arena[i].exchange(false)) arenas_[i]->close_and_reuse();
      }
      if (reached) return true;
    }
  }

  void prepare(const Round& round) {
    for (unsigned i = 0; i < plan_.streams(); ++i) {
      const StreamRound& stream = round.streams[i];
      if (stream.fresh_arena) arenas_[i].emplace(plan_, server_of(i), stream.arena_key);
      if (!stream.closes) watcher_->watch(i, stream, arenas_[i]->data());
      for (const Operation* operation : stream.operations) {
        if (operation->is_message() && !operation->extents.empty())
          server_of(i).expect(*operation, arenas_[i]->data());
      }
    }
  }

  void collect() {
    for (Server& server : servers_) server.end_round();
    watcher_->end_round();
    for (unsigned i = 0; i < plan_.streams(); ++i) {
      arenas_[i]->check_untouched();
      board_.target.arenas[i] = arenas_[i]->content();
    }
    board_.target.counter =
        __atomic_load_n(reinterpret_cast<uint64_t*>(commons_.get() + kCounterOffset), __ATOMIC_ACQUIRE);
  }

  const Plan& plan_;
  Board& board_;
  std::deque<Server> servers_;
  std::shared_ptr<uint8_t> commons_;
  std::vector<Owned<fid_mr>> commons_regions_;
  std::vector<std::optional<Arena>> arenas_;
  std::optional<Watcher> watcher_;
};

}  // namespace

void be_target(const Plan& plan, Board& board, size_t first, const Options& options,
               const Services& services) {
  TargetProcess(plan, board, options, services).run(first);
}

}  // namespace rdmo::test::model
