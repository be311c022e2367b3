// SPDX-License-Identifier: BSD-2-Clause
// mpi-bench SECONDS: ping-pong, message rate and allreduce on two ranks, each timed for about that long. Rank
// 0 prints a line for each: test, bytes, unit and figure. Every operation carries its number, which is
// checked.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kWindow = 64, kBufferWords = 1 << 17 };

static int rank;
static uint64_t out[kBufferWords] __attribute__((aligned(4096)));
static uint64_t in[kBufferWords] __attribute__((aligned(4096)));

static void expect(uint64_t found, uint64_t expected) {
  if (found == expected) return;
  fprintf(stderr, "mpi-bench: wrong data arrived at rank %d\n", rank);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void ping_pong(int words, uint64_t number) {
  out[0] = number;
  if (rank == 0) MPI_Send(out, words, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(in, words, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, words, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD);
  expect(in[0], number);
}

// The receiver says when it has posted a window, so no message is unexpected.
static void send_window(int words, uint64_t number) {
  MPI_Request requests[kWindow];
  MPI_Status statuses[kWindow];
  const size_t stride = words < 8 ? 8 : words;  // A cache line each.
  if (rank == 0) {
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < kWindow; i++) {
      out[i * stride] = number * kWindow + i;
      MPI_Isend(&out[i * stride], words, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD, &requests[i]);
    }
  } else {
    for (int i = 0; i < kWindow; i++) {
      MPI_Irecv(&in[i * stride], words, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
  }
  MPI_Waitall(kWindow, requests, statuses);
  for (int i = 0; rank == 1 && i < kWindow; i++) expect(in[i * stride], number * kWindow + i);
}

static void allreduce(int words, uint64_t number) {
  out[0] = number + rank;
  MPI_Allreduce(out, in, words, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  expect(in[0], 2 * number + 1);
}

// Seconds a call, from the first round that lasts half of `seconds`. The shorter rounds before it warm up.
static double time_calls(void (*call)(int, uint64_t), int words, double seconds) {
  static uint64_t number = 1;
  for (uint64_t count = 1;; count *= 2) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (uint64_t i = 0; i < count; i++) call(words, number++);
    MPI_Barrier(MPI_COMM_WORLD);
    double taken = MPI_Wtime() - start;
    MPI_Bcast(&taken, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    // The first rounds may be slow only because they connect, or grow a pool.
    if (taken >= seconds / 2 && count >= 16) return taken / (double)count;
  }
}

static void report(const char* test, int bytes, const char* unit, double figure) {
  if (rank == 0) printf("result %s %d %s %.6g\n", test, bytes, unit, figure);
}

int main(int argc, char** argv) {
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const double seconds = argc == 2 ? strtod(argv[1], NULL) : 0;
  if (ranks != 2 || !(seconds > 0)) {
    if (rank == 0) fputs("usage: mpiexec -n 2 mpi-bench SECONDS\n", stderr);
    MPI_Finalize();
    return 2;
  }
  // Pages that were never written would all be the kernel's one page of zeros.
  for (int i = 0; i < kBufferWords; i++) in[i] = out[i] = i;

  const int sizes[] = {8, 4096, sizeof out};
  for (int i = 0; i < 3; i++) {
    report("ping-pong", sizes[i], "ns", 1e9 * time_calls(ping_pong, sizes[i] / 8, seconds) / 2);
  }
  for (int i = 0; i < 2; i++) {
    report("rate", sizes[i], "Mop/s", kWindow / time_calls(send_window, sizes[i] / 8, seconds) / 1e6);
  }
  for (int i = 0; i < 3; i += 2) {
    report("allreduce", sizes[i], "ns", 1e9 * time_calls(allreduce, sizes[i] / 8, seconds));
  }
  MPI_Finalize();
  return 0;
}
