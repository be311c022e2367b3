// SPDX-License-Identifier: BSD-2-Clause
// Once warm, traffic over shared memory allocates nothing and makes no system call.
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "one_sided/allocation_count.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"
#include "one_sided/syscall_filter.hpp"

namespace rdmo::test {
namespace {

// A worker sleeps when it is idle, and waking it takes a system call.
bool has_hot_path() { return on_link("shm") && !under_sanitizer() && !with_worker(); }

// Both ends in one thread. It avoids the harness's waits, which allocate and yield.
class HotTraffic {
 public:
  HotTraffic() {
    check(-rig_.self.flush());
    fi_rdmo_chain_init(&chain_);
    fi_rdmo_chain_write(&chain_, fi_rdmo_at(0, 0, 0), fi_rdmo_input(0), fi_rdmo_reg(1));
    fi_rdmo_chain_load(&chain_, 2, fi_rdmo_at(0, 0, 0), 8);
    check(fi_rdmo_chain_end(&chain_));
    // Long enough to pass through every ring and pool.
    run(2000);
  }

  void run(size_t rounds) {
    for (size_t i = 0; i < rounds; ++i) {
      for (const size_t len : {size_t{8}, size_t{64}, 4 * kKiB}) {
        messages(len);
        one_sided(len);
      }
    }
  }

 private:
  static void complete(ssize_t posted, fid_cq* cq) {
    check(posted);
    fi_cq_tagged_entry entry{};
    for (ssize_t count = 0; count != 1;) {
      progress();
      count = fi_cq_read(cq, &entry, 1);
      if (count != -FI_EAGAIN) check(count);
    }
  }

  // One unexpected and one expected. An unexpected message of more than 64 bytes is kept on the heap.
  void messages(size_t len) {
    fid_ep* target = rig_.target.ep;
    check(fi_recv(target, region_.data(), len, nullptr, FI_ADDR_UNSPEC, nullptr));
    check(fi_tinject(rig_.self.ep, buffer_.data(), std::min<size_t>(len, 64), rig_.self.peer, ++tag_));
    complete(fi_send(rig_.self.ep, buffer_.data(), len, nullptr, rig_.self.peer, nullptr), rig_.self.tx_cq);
    complete(0, rig_.target.rx_cq);
    complete(fi_trecv(target, region_.data(), len, nullptr, FI_ADDR_UNSPEC, tag_, 0, nullptr),
             rig_.target.rx_cq);
  }

  void one_sided(size_t len) {
    fid_ep* ep = rig_.self.ep;
    fid_cq* cq = rig_.self.tx_cq;
    const fi_addr_t peer = rig_.self.peer;
    const auto [addr, key] = region_.remote();
    uint8_t* data = buffer_.data();
    uint64_t fetched = 0;
    complete(fi_write(ep, data, len, nullptr, peer, addr, key, nullptr), cq);
    complete(fi_read(ep, data, len, nullptr, peer, addr, key, nullptr), cq);
    complete(
        fi_fetch_atomic(ep, data, 1, nullptr, &fetched, nullptr, peer, addr, key, FI_UINT64, FI_SUM, nullptr),
        cq);
    complete(fi_rdmo_append(ep, data, len, nullptr, peer, log_.remote().addr, log_.remote().key, nullptr),
             cq);
    fi_rdmo_log_release(log_.get(), len);
    std::array<fi_rma_iov, 8> pieces{};
    pieces.fill({addr, len / pieces.size(), key});
    const iovec local{data, len};
    const fi_msg_rma scatter{&local, nullptr, 1, peer, pieces.data(), pieces.size(), nullptr, 0};
    complete(fi_writemsg(ep, &scatter, FI_COMPLETION), cq);
    fi_rdmo_chain_result result;
    const fi_rdmo_chain_call call{{key}, {addr, len}, data, len, &result, sizeof result, 0};
    complete(fi_rdmo_run_chain(ep, &chain_, &call, peer, nullptr, 0), cq);
    complete(fi_rdmo_flush(ep, peer, nullptr), cq);
  }

  Rig rig_;
  Region region_{rig_.target, 4 * kKiB, kRemoteAccess | FI_RDMO_CHAIN};
  Log log_{rig_.target, 64 * kKiB, kFramedRing};
  Bytes buffer_ = Bytes(4 * kKiB);
  fi_rdmo_chain chain_{};
  uint64_t tag_ = 0;
};

TEST_IF(has_hot_path(), HotPath, AllocatesNothing) {
  const size_t at_start = allocation_count();
  const Info probe(fi_allocinfo());
  ASSERT_GT(allocation_count(), at_start) << "allocations in libraries are not counted";
  HotTraffic traffic;
  const size_t when_warm = allocation_count();
  traffic.run(5000);
  EXPECT_EQ(allocation_count() - when_warm, 0U);
}

// In memory shared with the parent, as the child can no longer write to anything else.
struct SyscallTally {
  long polls = 0;
  long others = 0;
  long last_other = -1;
  long ticks = -1;
};
SyscallTally* syscall_tally = nullptr;

// Counts a trapped call and makes it return 0, which for a poll means that nothing has happened.
void on_trapped_syscall(int /*signal*/, siginfo_t* info, void* context) {
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  const bool is_poll = info->si_syscall == SYS_epoll_wait;
  machine.gregs[REG_RAX] = 0;
#else
  const bool is_poll = info->si_syscall == SYS_epoll_pwait;
  machine.regs[0] = 0;
#endif
  ++(is_poll ? syscall_tally->polls : syscall_tally->others);
  if (!is_poll) syscall_tally->last_other = info->si_syscall;
}

long coarse_nanoseconds(int (*query)(clockid_t, timespec*)) {
  timespec time{};
  query(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void run_with_syscalls_trapped(Channel& /*parent*/) {
  HotTraffic traffic;
  struct sigaction action {};
  action.sa_sigaction = on_trapped_syscall;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
  const long tick = coarse_nanoseconds(clock_getres);
  const long start = coarse_nanoseconds(clock_gettime);
  filter_syscalls({SYS_rt_sigreturn, SYS_exit_group}, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP);
  traffic.run(5000);
  syscall_tally->ticks = (coarse_nanoseconds(clock_gettime) - start) / tick;
  // One call of our own shows that the trap works.
  if (syscall_tally->others == 0) getppid();
  _exit(EXIT_SUCCESS);
}

TEST_IF(has_hot_path(), HotPath, MakesNoSystemCallButOnePollPerClockTick) {
  void* shared =
      mmap(nullptr, sizeof(SyscallTally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  syscall_tally = new (shared) SyscallTally;
  Peer child(run_with_syscalls_trapped);
  child.join();
  EXPECT_EQ(syscall_tally->others, 1);
  EXPECT_EQ(syscall_tally->last_other, SYS_getppid);
  // Two endpoints, and a part of a tick at either end.
  EXPECT_LE(syscall_tally->polls, 2 * (syscall_tally->ticks + 2));
  munmap(shared, sizeof(SyscallTally));
}

}  // namespace
}  // namespace rdmo::test
