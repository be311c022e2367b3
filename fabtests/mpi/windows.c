/* SPDX-License-Identifier: BSD-2-Clause */

/* One-sided communication. Displacements are in bytes. */
#include "mpi_test.h"

enum { kWindowBytes = 1 << 20, kWords = 64 };

/* Without these hints MPICH sends accumulates as messages, and the provider's atomics go unused. */
static MPI_Info native_atomics(void) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "disable_shm_accumulate", "true");
  MPI_Info_set(info, "accumulate_ops", "same_op");
  return info;
}

typedef void window_test(const struct world* world, MPI_Win window, void* memory);

static void on_created_window(const struct world* world, window_test* test) {
  void* memory = allocate(kWindowBytes);
  MPI_Info info = native_atomics();
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(memory, kWindowBytes, 1, info, MPI_COMM_WORLD, &window);
  test(world, window, memory);
  MPI_Win_free(&window);
  MPI_Info_free(&info);
  free(memory);
}

static void on_allocated_window(const struct world* world, window_test* test) {
  int64_t* words = NULL;
  MPI_Info info = native_atomics();
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(kWindowBytes, 1, info, MPI_COMM_WORLD, (void*)&words, &window);
  for (int i = 0; i < kWords; ++i) words[i] = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  test(world, window, words);
  MPI_Win_free(&window);
  MPI_Info_free(&info);
}

static void put_and_get(const struct world* world, MPI_Win window, void* memory) {
  static const int kSizes[] = {1, 256, 4000, 32769, kWindowBytes};
  char* out = allocate(kWindowBytes);
  char* in = allocate(kWindowBytes);
  for (int i = 0; i < (int)COUNT(kSizes); ++i) {
    const int bytes = kSizes[i];
    const MPI_Aint offset = kWindowBytes - bytes;
    fill(out, bytes, world->rank + i);
    MPI_Win_fence(0, window);
    MPI_Put(out, bytes, MPI_BYTE, world->next, offset, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    EXPECT(holds((char*)memory + offset, bytes, world->previous + i));
    MPI_Get(in, bytes, MPI_BYTE, world->next, offset, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    EXPECT(holds(in, bytes, world->rank + i));
  }
  free(in);
  free(out);
}

/* Every rank adds to every rank's words. */
static void accumulate(const struct world* world, MPI_Win window, void* memory) {
  const int64_t* sums = memory;
  int64_t addends[kWords];
  for (int i = 0; i < kWords; ++i) addends[i] = i + world->rank;
  MPI_Win_fence(0, window);
  for (int target = 0; target < world->size; ++target) {
    MPI_Accumulate(addends, kWords, MPI_INT64_T, target, 0, kWords, MPI_INT64_T, MPI_SUM, window);
    MPI_Accumulate(addends + 1, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, window);
  }
  MPI_Win_fence(0, window);
  const int sum_of_ranks = world->size * (world->size - 1) / 2;
  EXPECT(sums[0] == 2 * sum_of_ranks + world->size);
  for (int i = 1; i < kWords; ++i) EXPECT(sums[i] == i * world->size + sum_of_ranks);
}

static int64_t own_word(const struct world* world, MPI_Win window, const int64_t* word) {
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, world->rank, 0, window);
  const int64_t value = *word;
  MPI_Win_unlock(world->rank, window);
  return value;
}

/* All ranks draw tickets from one word, of two owners in turn: an MPI may serve the owner itself locally. */
static void draw_tickets(const struct world* world, MPI_Win window, void* memory) {
  enum { kTickets = 10 };
  const int64_t total = (int64_t)kTickets * world->size;
  const int64_t one = 1;
  for (int owner = 0; owner < 2; ++owner) {
    int64_t sum = 0;
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < kTickets; ++i) {
      int64_t ticket = -1;
      MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, owner, 0, MPI_SUM, window);
      MPI_Win_flush(owner, window);
      sum += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(sum == total * (total - 1) / 2);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(own_word(world, window, memory) == (world->rank < 2 ? total : 0));
}

/* The first swap finds the zero that it expects, and the second does not. */
static void swap_twice(const struct world* world, MPI_Win window, const int64_t* word, int target) {
  const int64_t values[] = {target + 1, -1};
  const int64_t zero = 0;
  int64_t old[] = {-1, -1};
  MPI_Win_lock_all(0, window);
  for (size_t i = 0; i < COUNT(values); ++i) {
    MPI_Compare_and_swap(&values[i], &zero, &old[i], MPI_INT64_T, target, 0, window);
    MPI_Win_flush(target, window);
  }
  MPI_Win_unlock_all(window);
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(old[0] == 0 && old[1] == values[0]);
  EXPECT(own_word(world, window, word) == world->rank + 1);
}

static void swap_with_next(const struct world* world, MPI_Win window, void* memory) {
  swap_twice(world, window, memory, world->next);
}

static void swap_with_self(const struct world* world, MPI_Win window, void* memory) {
  swap_twice(world, window, memory, world->rank);
}

void test_put_get(const struct world* world) { on_created_window(world, put_and_get); }

void test_accumulate(const struct world* world) { on_created_window(world, accumulate); }

void test_fetch_add(const struct world* world) { on_created_window(world, draw_tickets); }

void test_swap(const struct world* world) { on_created_window(world, swap_with_next); }

void test_swap_self(const struct world* world) { on_created_window(world, swap_with_self); }

void test_allocated(const struct world* world) {
  on_allocated_window(world, put_and_get);
  on_allocated_window(world, draw_tickets);
}

void test_allocated_swap(const struct world* world) { on_allocated_window(world, swap_with_next); }

void test_dynamic(const struct world* world) {
  enum { kBytes = 70000 };
  char* memory = allocate(kBytes);
  char* out = allocate(kBytes);
  char* in = allocate(kBytes);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Aint ours = 0;
  MPI_Aint theirs = 0;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_attach(window, memory, kBytes);
  MPI_Get_address(memory, &ours);
  MPI_Sendrecv(&ours, 1, MPI_AINT, world->previous, 0, &theirs, 1, MPI_AINT, world->next, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  fill(out, kBytes, world->rank);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, world->next, 0, window);
  MPI_Put(out, kBytes, MPI_BYTE, world->next, theirs, kBytes, MPI_BYTE, window);
  MPI_Win_flush(world->next, window);
  MPI_Get(in, kBytes, MPI_BYTE, world->next, theirs, kBytes, MPI_BYTE, window);
  MPI_Win_unlock(world->next, window);
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT(holds(in, kBytes, world->rank) && holds(memory, kBytes, world->previous));
  MPI_Win_detach(window, memory);
  MPI_Win_free(&window);
  free(in);
  free(out);
  free(memory);
}
