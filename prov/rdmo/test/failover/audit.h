/* SPDX-License-Identifier: BSD-2-Clause */

/* The records that primaries write, what they were told, and the check of a log against that. */
#ifndef RDMO_FAILOVER_AUDIT_H
#define RDMO_FAILOVER_AUDIT_H

#include <inttypes.h>
#include <stdatomic.h>

#include "replicas.h"

enum { kMostEpochs = 1 << 20 };

/* All processes share it, so what a primary was told outlives the primary. */
static struct board {
  _Atomic uint64_t acknowledged[kMostEpochs]; /* records of each epoch, its empty one included */
  _Atomic uint64_t newest_epoch;              /* that has committed a record */
  _Atomic uint64_t commits;
  _Atomic uint64_t fenced;    /* appends of primaries that had been succeeded */
  _Atomic uint64_t allowance; /* the tail beyond which primaries slow down */
  _Atomic uint64_t final_tail;
  _Atomic uint64_t delivered;
  _Atomic uint64_t delivered_checksum;
  _Atomic bool is_serving[kReplicas];
}* board;

struct entry {
  uint64_t epoch;
  uint64_t sequence;  /* from 1 on, since the empty record is 0 */
  uint64_t is_fenced; /* A successor had committed a record before this one was made. */
  uint64_t filling[kLongestRecord / 8 - 3];
};

/* Returns its length. A few are too large to travel in their request. */
static inline size_t make_entry(struct entry* entry, uint64_t epoch, uint64_t sequence) {
  const uint64_t dice = mix(epoch << 32 | sequence);
  const size_t bytes = dice % 64 == 0 ? (dice >> 8) % sizeof entry->filling : (dice >> 8) % 300;
  entry->epoch = epoch;
  entry->sequence = sequence;
  entry->is_fenced = false;
  for (size_t i = 0; 8 * i < bytes; ++i) entry->filling[i] = dice + i;
  return offsetof(struct entry, filling) + bytes;
}

static struct {
  uint64_t epoch;
  uint64_t records; /* of that epoch so far */
} audit;

/* The log has no more records of the epochs before this one. */
static inline void audit_epochs_before(uint64_t epoch) {
  for (; audit.epoch < epoch; ++audit.epoch, audit.records = 0) {
    const uint64_t acknowledged = board->acknowledged[audit.epoch];
    if (audit.records < acknowledged) {
      errx(1, "lost: epoch %" PRIu64 " has %" PRIu64 " of %" PRIu64 " acknowledged records", audit.epoch,
           audit.records, acknowledged);
    }
  }
}

static inline void audit_record(const struct fi_rdmo_record* record) {
  static struct entry expected;
  const struct entry* entry = record->data;
  const char* fault = NULL;
  EXPECT(record->epoch < kMostEpochs);
  audit_epochs_before(record->epoch);
  const size_t length = audit.records == 0 ? 0 : make_entry(&expected, audit.epoch, audit.records);
  if (record->len != length || memcmp(entry, &expected, length) != 0) fault = "lost, repeated or reordered";
  if (record->len >= offsetof(struct entry, filling) && entry->is_fenced) fault = "fenced";
  if (record->epoch < audit.epoch) fault = "fenced";
  if (fault != NULL) {
    errx(1, "%s: at position %" PRIu64 ", where record %" PRIu64 " of epoch %" PRIu64 " is due", fault,
         record->position, audit.records, audit.epoch);
  }
  ++audit.records;
}

/* A replica's file has every acknowledged record, and is what the follower has delivered. */
static inline void audit_file(const struct fi_rdmo_log* log) {
  struct fi_rdmo_log_mark mark = {0, 0};
  struct fi_rdmo_record record;
  int found = 0;
  audit.epoch = audit.records = 0;
  while ((found = fi_rdmo_log_next(log, &mark, &record)) == 1) audit_record(&record);
  CHECK(found);
  audit_epochs_before(kMostEpochs);
  EXPECT(mark.position == board->delivered && mark.checksum == board->delivered_checksum);
}

#endif /* RDMO_FAILOVER_AUDIT_H */
