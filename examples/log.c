/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A replicated log. Two writers commit each record to two replicas, whose logs are mapped files. A replica
 * sleeps until it is notified. Then all restart: the replicas read their files again, and the writers go on.
 *
 * Each writer's records keep their order, but two replicas may interleave the writers differently.
 */
#include "team.h"

enum { kReplicas = 2, kWriters = kRanks - kReplicas, kRuns = 2, kKey = 1 };

struct record {
  uint64_t writer;
  uint64_t sequence;
  uint64_t checksum;
};

static size_t records; /* from each writer in each run */
static int run;
static int files[kReplicas];

static struct record make_record(uint64_t writer, uint64_t sequence) {
  return (struct record){writer, sequence, mix(sequence * kWriters + writer)};
}

/* Plays a record into the replica's state, which is the next sequence number of each writer. */
static void apply(uint64_t* state, const struct record* record) {
  EXPECT(record->writer < kWriters);
  EXPECT(record->sequence == state[record->writer]);
  EXPECT(record->checksum == make_record(record->writer, record->sequence).checksum);
  ++state[record->writer];
}

static void expect_records(const uint64_t* state, size_t count) {
  for (int writer = 0; writer < kWriters; ++writer) EXPECT(state[writer] == count);
}

static void* map_file(int file, size_t bytes) {
  if (ftruncate(file, (off_t)bytes) != 0) err(1, "ftruncate");
  void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) err(1, "mmap");
  return memory;
}

/* ---- With appends: one round trip for each commit ---- */

static void catch_up(uint64_t* state, const struct fi_rdmo_log* log, uint64_t* position) {
  const struct record* record = NULL;
  size_t length = 0;
  while ((record = fi_rdmo_log_read(log, position, &length))) {
    EXPECT(length == sizeof *record);
    apply(state, record);
  }
}

static void keep_log(struct node* node, int replica) {
  /* A framed record takes 8 bytes more. */
  const size_t bytes = fi_rdmo_log_size(kRuns * kWriters * records * (8 + sizeof(struct record)));
  struct fi_rdmo_log* log = map_file(files[replica], bytes);
  uint64_t state[kWriters] = {0};
  uint64_t position = 0;
  if (run == 0) CHECK(fi_rdmo_log_init(log, bytes, FI_RDMO_LOG_FRAMED));
  CHECK(fi_rdmo_log_check(log, bytes));
  catch_up(state, log, &position);
  expect_records(state, run * records);

  struct fid_mr* region = expose(node, log, bytes, kKey);
  barrier(node);
  while (node->notices < kWriters * records) {
    progress(node, -1);
    catch_up(state, log, &position);
  }
  barrier(node);
  catch_up(state, log, &position);
  expect_records(state, (run + 1) * records);
  CHECK(fi_close(&region->fid));
  /* An append is visible when it completes, and durable only after this. */
  if (msync(log, bytes, MS_SYNC) != 0) err(1, "msync");
}

static void append_records(struct node* node, int writer) {
  barrier(node);
  const double began = now();
  for (size_t i = 0; i < records; ++i) {
    const struct record record = make_record(writer, run * records + i);
    for (fi_addr_t replica = 0; replica < kReplicas; ++replica) {
      POST(node, fi_rdmo_appenddata(node->ep, &record, sizeof record, NULL, 0, replica, 0, kKey, NULL));
    }
    complete_all(node);
  }
  barrier(node);
  if (writer == 0) print_time(run == 0 ? "append" : "append, after a restart", began);
}

static void with_appends(struct node* node, int rank) {
  if (rank < kReplicas) keep_log(node, rank);
  if (rank >= kReplicas) append_records(node, rank - kReplicas);
}

/* ---- Without: reserve a slot, then fill it. A writer that dies in between leaves a hole. ---- */

struct slots {
  uint64_t reserved;
  struct record slot[];
};

static void keep_slots(struct node* node, int replica) {
  const size_t bytes = sizeof(struct slots) + kWriters * records * sizeof(struct record);
  struct slots* slots = map_file(files[replica], bytes);
  uint64_t state[kWriters] = {0};
  slots->reserved = 0;
  struct fid_mr* region = expose(node, slots, bytes, kKey);
  barrier(node);
  while (node->notices < kWriters * records) progress(node, -1);
  barrier(node);
  for (size_t i = 0; i < slots->reserved; ++i) apply(state, &slots->slot[i]);
  expect_records(state, records);
  CHECK(fi_close(&region->fid));
}

static void write_records(struct node* node, int writer) {
  const uint64_t one = 1;
  barrier(node);
  const double began = now();
  for (size_t i = 0; i < records; ++i) {
    const struct record record = make_record(writer, i);
    uint64_t slot[kReplicas];
    for (fi_addr_t replica = 0; replica < kReplicas; ++replica) {
      POST(node, fi_fetch_atomic(node->ep, &one, 1, NULL, &slot[replica], NULL, replica, 0, kKey, FI_UINT64,
                                 FI_SUM, NULL));
    }
    complete_all(node);
    for (fi_addr_t replica = 0; replica < kReplicas; ++replica) {
      const uint64_t offset = sizeof(struct slots) + slot[replica] * sizeof record;
      POST(node, fi_writedata(node->ep, &record, sizeof record, NULL, 0, replica, offset, kKey, NULL));
    }
    complete_all(node);
  }
  barrier(node);
  if (writer == 0) print_time("without RDMOs: fetch-and-add, then write", began);
}

static void without_appends(struct node* node, int rank) {
  if (rank < kReplicas) keep_slots(node, rank);
  if (rank >= kReplicas) write_records(node, rank - kReplicas);
}

int main(int argc, char** argv) {
  records = count_argument(argc, argv, "records from each writer", 20000);
  for (int replica = 0; replica < kReplicas; ++replica) {
    FILE* file = tmpfile(); /* A service would open its file by name. */
    if (file == NULL) err(1, "tmpfile");
    files[replica] = fileno(file);
  }
  for (run = 0; run < kRuns; ++run) run_team(with_appends);
  run_team(without_appends);
  printf("ok: each replica has all %zu records\n", kRuns * kWriters * records);
  return 0;
}
