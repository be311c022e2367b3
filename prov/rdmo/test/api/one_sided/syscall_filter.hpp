// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include <cstdint>
#include <initializer_list>

namespace rdmo::test {

// Gives the listed system calls one seccomp action, and all others another, for the rest of this process.
void filter_syscalls(std::initializer_list<uint32_t> listed, uint32_t listed_action, uint32_t other_action);

}  // namespace rdmo::test
