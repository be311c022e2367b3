/* SPDX-License-Identifier: BSD-2-Clause */

/* What the cases of mpi-test share. Every case runs on all ranks, of which there is an even number. */
#ifndef MPI_TEST_H
#define MPI_TEST_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* MPI's own errors are fatal already. */
#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fail(const char* file, int line, const char* condition);

struct world {
  int rank;
  int size;
  int next; /* around the ring of all ranks */
  int previous;
  int partner; /* in the other half of the ranks */
  bool leads;  /* true for one of each two partners */
};

/* Zeroed. */
void* allocate(size_t bytes);
void fill(void* memory, size_t bytes, int seed);
bool holds(const void* memory, size_t bytes, int seed);

typedef void test_case(const struct world* world);

/* messages.c */
test_case test_sizes, test_unexpected, test_ssend, test_probe, test_mprobe, test_ssend_mprobe, test_cancel,
    test_truncate, test_types, test_self, test_wildcard, test_halves, test_backlog;

/* collectives.c */
test_case test_collectives;

/* threads.c */
test_case test_threads, test_threads_apart;

/* windows.c */
test_case test_put_get, test_accumulate, test_fetch_add, test_swap, test_swap_self, test_dynamic,
    test_allocated, test_allocated_swap;

#endif /* MPI_TEST_H */
