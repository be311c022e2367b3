/* SPDX-License-Identifier: BSD-2-Clause */
/* What a test shares with famine.so, through the file that RDMO_TEST_FAMINE names. */
#pragma once

#include <stdint.h>

struct famine {
  /* Allocations so far. Those from `first` up to `end` get no memory. */
  uint64_t count;
  uint64_t first;
  uint64_t end;
};
