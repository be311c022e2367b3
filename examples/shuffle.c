/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A partitioned hash join. Each process owns eight partitions, each with a small ring and a hash table. One
 * batched append gives an owner tuples for all of its partitions. Senders post as fast as they can, with no
 * credits and no receives: an append to a full ring waits until the owner has made room.
 */
#include "team.h"

struct tuple {
  uint64_t key; /* never 0 */
  uint64_t value;
};

enum { kParts = 8, kAllParts = kRanks * kParts, kChunk = 1024, kKey = 1 };
enum Phase { kBuild, kProbe };

/* A ring takes a whole chunk, and a multiple of a tuple's size, so that no tuple is split at the wrap. */
struct ring {
  struct fi_rdmo_log log;
  struct tuple data[kChunk];
};

/* A piece of the input, sorted: partition p is from tuples[start[p]] to just before tuples[start[p + 1]]. */
struct chunk {
  size_t start[kAllParts + 1];
  struct tuple tuples[kChunk];
};

static size_t chunks; /* of each relation in each process */
static size_t table_slots;
static struct tuple* tables;
static uint64_t joined; /* the sum of the products of all matching tuples' values */
static struct ring rings[kParts];

/* ---- The join ---- */

static size_t partition_of(uint64_t key) { return mix(key) % kAllParts; }

/* The build relation has each key once. The probe relation refers to them at random. */
static struct tuple make_tuple(enum Phase phase, uint64_t row) {
  if (phase == kBuild) return (struct tuple){row + 1, 3 * row + 1};
  return (struct tuple){mix(row) % (kRanks * chunks * kChunk) + 1, row + 1};
}

static void make_chunk(struct chunk* chunk, enum Phase phase, uint64_t first_row) {
  size_t next[kAllParts] = {0};
  for (size_t i = 0; i < kChunk; ++i) ++next[partition_of(make_tuple(phase, first_row + i).key)];
  chunk->start[0] = 0;
  for (size_t p = 0; p < kAllParts; ++p) chunk->start[p + 1] = chunk->start[p] + next[p];
  memcpy(next, chunk->start, sizeof next);
  for (size_t i = 0; i < kChunk; ++i) {
    const struct tuple tuple = make_tuple(phase, first_row + i);
    chunk->tuples[next[partition_of(tuple.key)]++] = tuple;
  }
}

static void consume(enum Phase phase, const struct tuple* tuples, size_t count) {
  for (const struct tuple* tuple = tuples; tuple < tuples + count; ++tuple) {
    struct tuple* table = tables + partition_of(tuple->key) % kParts * table_slots;
    size_t slot = mix(tuple->key) / kAllParts % table_slots;
    while (table[slot].key != 0 && table[slot].key != tuple->key) slot = (slot + 1) % table_slots;
    if (phase == kBuild) table[slot] = *tuple;
    if (phase == kProbe) joined += table[slot].value * tuple->value;
  }
}

static uint64_t expected_join(size_t rank) {
  uint64_t sum = 0;
  for (uint64_t row = 0; row < kRanks * chunks * kChunk; ++row) {
    const struct tuple probe = make_tuple(kProbe, row);
    if (partition_of(probe.key) / kParts == rank)
      sum += make_tuple(kBuild, probe.key - 1).value * probe.value;
  }
  return sum;
}

/* ---- The shuffle, with appends ---- */

static void drain(struct node* node, enum Phase phase) {
  progress(node, 0);
  for (struct ring* ring = rings; ring < rings + kParts; ++ring) {
    const struct tuple* tuples = NULL;
    size_t bytes = 0;
    while ((tuples = fi_rdmo_log_peek(&ring->log, &bytes))) {
      consume(phase, tuples, bytes / sizeof *tuples);
      fi_rdmo_log_release(&ring->log, bytes);
    }
  }
}

static void shuffle_by_append(struct node* node, enum Phase phase, const struct chunk* input) {
  for (const struct chunk* chunk = input; chunk < input + chunks; ++chunk) {
    for (fi_addr_t owner = 0; owner < kRanks; ++owner) {
      const size_t* start = &chunk->start[owner * kParts];
      const size_t bytes = (start[kParts] - start[0]) * sizeof(struct tuple);
      struct fi_rma_iov records[kParts];
      for (size_t p = 0; p < kParts; ++p) {
        records[p] = (struct fi_rma_iov){p * sizeof(struct ring),
                                         (start[p + 1] - start[p]) * sizeof(struct tuple), kKey};
      }
      POST(node, fi_rdmo_append_batch(node->ep, &chunk->tuples[start[0]], bytes, NULL, owner, records, kParts,
                                      NULL));
    }
    /* Whoever waits must drain too, or all would wait for each other. */
    do {
      drain(node, phase);
    } while (node->pending > 256);
  }
  while (node->pending > 0) drain(node, phase);
  /* A completed append is in its ring, so once all have arrived, one more look finds the rest. */
  for (const unsigned ticket = arrive(); !all_arrived(ticket);) drain(node, phase);
  drain(node, phase);
}

/* ---- Without: rounds of messages, into buffers that must each fit the largest ---- */

static void shuffle_by_messages(struct node* node, enum Phase phase, const struct chunk* input) {
  static struct tuple inbox[kRanks][kChunk + 1];
  for (const struct chunk* chunk = input; chunk < input + chunks; ++chunk) {
    struct tuple counts[kRanks];
    for (fi_addr_t owner = 0; owner < kRanks; ++owner) {
      const size_t* start = &chunk->start[owner * kParts];
      counts[owner] = (struct tuple){0, start[kParts] - start[0]};
      const struct iovec message[] = {
          {&counts[owner], sizeof(struct tuple)},
          {(void*)&chunk->tuples[start[0]], counts[owner].value * sizeof(struct tuple)}};
      POST(node, fi_recv(node->ep, inbox[owner], sizeof inbox[owner], NULL, owner, NULL));
      POST(node, fi_sendv(node->ep, message, NULL, 2, owner, NULL));
    }
    while (node->pending > 0) progress(node, 0);
    for (size_t i = 0; i < kRanks; ++i) consume(phase, &inbox[i][1], inbox[i][0].value);
  }
}

typedef void shuffle_function(struct node* node, enum Phase phase, const struct chunk* input);

static void join(struct node* node, int rank, struct chunk* const* inputs, shuffle_function* shuffle,
                 const char* label) {
  memset(tables, 0, kParts * table_slots * sizeof *tables);
  joined = 0;
  barrier(node);
  const double began = now();
  for (enum Phase phase = kBuild; phase <= kProbe; ++phase) {
    shuffle(node, phase, inputs[phase]);
    barrier(node);
  }
  if (rank == 0) print_time(label, began);
  EXPECT(joined == expected_join(rank));
}

static void work(struct node* node, int rank) {
  struct chunk* inputs[2];
  for (enum Phase phase = kBuild; phase <= kProbe; ++phase) {
    inputs[phase] = allocate(chunks * sizeof(struct chunk));
    for (size_t i = 0; i < chunks; ++i) make_chunk(&inputs[phase][i], phase, (rank * chunks + i) * kChunk);
  }
  table_slots = 2 * chunks * kChunk / kParts;
  tables = allocate(kParts * table_slots * sizeof *tables);
  for (size_t p = 0; p < kParts; ++p) {
    CHECK(fi_rdmo_log_init(&rings[p].log, sizeof rings[p], FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT));
  }
  struct fid_mr* region = expose(node, rings, sizeof rings, kKey);
  join(node, rank, inputs, shuffle_by_append, "batched appends");
  join(node, rank, inputs, shuffle_by_messages, "without RDMOs: rounds of messages");
  CHECK(fi_close(&region->fid));
}

int main(int argc, char** argv) {
  chunks =
      (count_argument(argc, argv, "tuples of each relation in each process", 1000000) + kChunk - 1) / kChunk;
  run_team(work);
  printf("ok: both joins of %zu tuples are right\n", kRanks * chunks * kChunk);
  return 0;
}
