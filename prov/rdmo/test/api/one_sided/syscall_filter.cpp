// SPDX-License-Identifier: BSD-2-Clause
#include "one_sided/syscall_filter.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <vector>

#include "harness/wait.hpp"

namespace rdmo::test {

void filter_syscalls(std::initializer_list<uint32_t> listed, uint32_t listed_action, uint32_t other_action) {
  std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t number : listed) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, listed_action));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, other_action));
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    fail("the kernel refuses a seccomp filter");
}

}  // namespace rdmo::test
