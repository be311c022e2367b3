/* SPDX-License-Identifier: BSD-2-Clause */

/* mpi-test CASE...: an ordinary MPI program, which knows nothing of libfabric. */
#include <stdio.h>
#include <string.h>

#include "mpi_test.h"

static const struct named_case {
  const char* name;
  test_case* run;
} kCases[] = {
    {"sizes", test_sizes},         {"unexpected", test_unexpected},
    {"ssend", test_ssend},         {"probe", test_probe},
    {"mprobe", test_mprobe},       {"ssend-mprobe", test_ssend_mprobe},
    {"cancel", test_cancel},       {"truncate", test_truncate},
    {"types", test_types},         {"self", test_self},
    {"wildcard", test_wildcard},   {"halves", test_halves},
    {"backlog", test_backlog},     {"collectives", test_collectives},
    {"threads", test_threads},     {"threads-apart", test_threads_apart},
    {"put-get", test_put_get},     {"accumulate", test_accumulate},
    {"fetch-add", test_fetch_add}, {"swap", test_swap},
    {"swap-self", test_swap_self}, {"dynamic", test_dynamic},
    {"allocated", test_allocated}, {"allocated-swap", test_allocated_swap},
};

void fail(const char* file, int line, const char* condition) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  fprintf(stderr, "rank %d: %s:%d: expected %s\n", rank, file, line, condition);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  exit(EXIT_FAILURE);
}

void* allocate(size_t bytes) {
  void* memory = calloc(bytes + 1, 1);
  EXPECT(memory != NULL);
  return memory;
}

/* Differs from page to page too, so a misplaced segment shows. */
static unsigned char byte_at(size_t offset, int seed) {
  return (unsigned char)(((uint32_t)offset * 2654435761U >> 24) + (uint32_t)seed * 37 + 1);
}

void fill(void* memory, size_t bytes, int seed) {
  for (size_t i = 0; i < bytes; ++i) ((unsigned char*)memory)[i] = byte_at(i, seed);
}

bool holds(const void* memory, size_t bytes, int seed) {
  for (size_t i = 0; i < bytes; ++i) {
    if (((const unsigned char*)memory)[i] != byte_at(i, seed)) return false;
  }
  return true;
}

static test_case* find_case(const char* name) {
  for (size_t i = 0; i < COUNT(kCases); ++i) {
    if (strcmp(kCases[i].name, name) == 0) return kCases[i].run;
  }
  return NULL;
}

__attribute__((noreturn)) static void refuse_arguments(void) {
  fputs("usage: mpi-test CASE..., from:", stderr);
  for (size_t i = 0; i < COUNT(kCases); ++i) fprintf(stderr, " %s", kCases[i].name);
  fputc('\n', stderr);
  exit(2);
}

static struct world find_world(void) {
  struct world world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  EXPECT(world.size % 2 == 0);
  world.next = (world.rank + 1) % world.size;
  world.previous = (world.rank + world.size - 1) % world.size;
  world.partner = (world.rank + world.size / 2) % world.size;
  world.leads = world.rank < world.partner;
  return world;
}

int main(int argc, char** argv) {
  int wanted = MPI_THREAD_SINGLE;
  int provided = 0;
  if (argc < 2) refuse_arguments();
  for (int i = 1; i < argc; ++i) {
    if (!find_case(argv[i])) refuse_arguments();
    if (strstr(argv[i], "threads") == argv[i]) wanted = MPI_THREAD_MULTIPLE;
  }
  MPI_Init_thread(NULL, NULL, wanted, &provided);
  EXPECT(provided >= wanted);
  const struct world world = find_world();
  for (int i = 1; i < argc; ++i) {
    find_case(argv[i])(&world);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world.rank == 0) printf("ok %s\n", argv[i]);
    fflush(stdout);
  }
  MPI_Finalize();
  return EXIT_SUCCESS;
}
