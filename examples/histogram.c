/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A distributed histogram and an index gather. Each process owns a slice of the bins, and has a list of
 * random indices. It adds 1 to each of those bins, and then reads each one back: up to 1024 in a request.
 */
#include "team.h"

enum { kBins = 1 << 16, kBatch = 1024, kKey = 1 };

/* The indices that fall in one owner's slice, and what was read from there. */
struct list {
  size_t count;
  uint64_t* bins;
  uint64_t* values;
};

static size_t updates; /* from each process */
static uint64_t slice[kBins];
static uint64_t expected[kRanks][kBins];
static uint64_t ones[kBatch];

static size_t batch_at(const struct list* list, size_t first) {
  return list->count - first < kBatch ? list->count - first : kBatch;
}

/* ---- With RDMOs. The pieces are free again when the call returns. ---- */

static void add_in_batches(struct node* node, fi_addr_t owner, const struct list* list) {
  struct fi_rma_ioc pieces[kBatch];
  for (size_t first = 0; first < list->count; first += kBatch) {
    const size_t count = batch_at(list, first);
    for (size_t i = 0; i < count; ++i) {
      pieces[i] = (struct fi_rma_ioc){list->bins[first + i] * sizeof(uint64_t), 1, kKey};
    }
    POST(node,
         fi_rdmo_accumulate(node->ep, ones, count, NULL, owner, pieces, count, FI_UINT64, FI_SUM, NULL));
  }
}

static void read_in_batches(struct node* node, fi_addr_t owner, const struct list* list) {
  struct fi_rma_iov pieces[kBatch];
  for (size_t first = 0; first < list->count; first += kBatch) {
    const size_t count = batch_at(list, first);
    for (size_t i = 0; i < count; ++i) {
      pieces[i] = (struct fi_rma_iov){list->bins[first + i] * sizeof(uint64_t), sizeof(uint64_t), kKey};
    }
    POST(node, fi_rdmo_gather(node->ep, &list->values[first], count * sizeof(uint64_t), NULL, owner, pieces,
                              count, NULL));
  }
}

/* ---- Without: an operation for each index, as many in flight as the endpoint takes ---- */

static void add_singly(struct node* node, fi_addr_t owner, const struct list* list) {
  for (size_t i = 0; i < list->count; ++i) {
    const uint64_t offset = list->bins[i] * sizeof(uint64_t);
    POST(node, fi_atomic(node->ep, ones, 1, NULL, owner, offset, kKey, FI_UINT64, FI_SUM, NULL));
  }
}

static void read_singly(struct node* node, fi_addr_t owner, const struct list* list) {
  for (size_t i = 0; i < list->count; ++i) {
    const uint64_t offset = list->bins[i] * sizeof(uint64_t);
    POST(node, fi_read(node->ep, &list->values[i], sizeof(uint64_t), NULL, owner, offset, kKey, NULL));
  }
}

typedef void step_function(struct node* node, fi_addr_t owner, const struct list* list);

static void run_step(struct node* node, int rank, const struct list* lists, step_function* step,
                     const char* label) {
  barrier(node);
  const double began = now();
  for (int i = 0; i < kRanks; ++i) step(node, (rank + i) % kRanks, &lists[(rank + i) % kRanks]);
  complete_all(node);
  barrier(node);
  if (rank == 0) print_time(label, began);
}

static void check_and_clear(int rank, const struct list* lists) {
  EXPECT(memcmp(slice, expected[rank], sizeof slice) == 0);
  memset(slice, 0, sizeof slice);
  for (int owner = 0; owner < kRanks; ++owner) {
    const struct list* list = &lists[owner];
    for (size_t i = 0; i < list->count; ++i) EXPECT(list->values[i] == expected[owner][list->bins[i]]);
    memset(list->values, 0, list->count * sizeof(uint64_t));
  }
}

static void work(struct node* node, int rank) {
  struct list lists[kRanks];
  for (int owner = 0; owner < kRanks; ++owner) {
    lists[owner] =
        (struct list){0, allocate(updates * sizeof(uint64_t)), allocate(updates * sizeof(uint64_t))};
  }
  /* Each process works out everybody's indices, to know the right answer, and keeps its own. */
  for (size_t i = 0; i < kRanks * updates; ++i) {
    const uint64_t owner = mix(i) / kBins % kRanks;
    const uint64_t bin = mix(i) % kBins;
    ++expected[owner][bin];
    if (i / updates == (size_t)rank) lists[owner].bins[lists[owner].count++] = bin;
  }
  for (size_t i = 0; i < kBatch; ++i) ones[i] = 1;

  struct fid_mr* region = expose(node, slice, sizeof slice, kKey);
  run_step(node, rank, lists, add_in_batches, "histogram by scatter-accumulate");
  run_step(node, rank, lists, read_in_batches, "index gather");
  check_and_clear(rank, lists);
  run_step(node, rank, lists, add_singly, "without RDMOs: an atomic for each index");
  run_step(node, rank, lists, read_singly, "without RDMOs: a read for each index");
  check_and_clear(rank, lists);
  CHECK(fi_close(&region->fid));
}

int main(int argc, char** argv) {
  updates = count_argument(argc, argv, "indices in each process", 1000000);
  run_team(work);
  printf("ok: all bins, and all %zu values read, are right\n", kRanks * updates);
  return 0;
}
