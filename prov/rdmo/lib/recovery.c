/* SPDX-License-Identifier: BSD-2-Clause */
#include "lib/recovery.h"

#include "exec/log_records.h"

enum { kPageBytes = 4096 };

static uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }
static uint64_t larger(uint64_t one, uint64_t other) { return one > other ? one : other; }

int rdmo_survey_log(const struct fi_rdmo_log* log, size_t bytes, struct rdmo_survey* survey) {
  memset(survey, 0, sizeof *survey);
  int found = fi_rdmo_log_check_shape_(log, bytes);
  if (found != 0) return found;
  if (!(log->flags & FI_RDMO_LOG_CHECKED)) {
    survey->end = fi_rdmo_log_tail(log);
    return fi_rdmo_log_check(log, bytes);
  }
  /* A log that was closed, or was never kept as a file, has no torn end. */
  const bool is_whole = __atomic_load_n(&log->storage, __ATOMIC_ACQUIRE) == FI_RDMO_LOG_IN_MEMORY_;
  const uint64_t head = fi_rdmo_log_head(log);
  const uint64_t durable = __atomic_load_n(&log->durable, __ATOMIC_ACQUIRE);
  const uint64_t tail = larger(fi_rdmo_log_tail(log), durable);
  survey->durable = is_whole ? tail : durable;
  struct fi_rdmo_log_mark mark = {is_whole ? head : smaller(head, durable), 0};
  if (!fi_rdmo_log_ends_ok_(log->flags, log->capacity, mark.position, tail) || (head | durable) % 8 != 0 ||
      log->storage > FI_RDMO_LOG_SYNC_FAILED_)
    return -FI_EINVAL;

  const struct rdmo_log_view view = rdmo_log_view_of(log, mark.position, tail);
  struct rdmo_trailer trailer;
  struct fi_rdmo_record record;
  if (rdmo_log_trailer(&view, mark.position, &trailer) != 0) return -FI_EINVAL;
  mark.checksum = trailer.checksum;
  while ((found = rdmo_log_step(&view, &mark, UINT64_MAX, &record)) == 1) {
    if (record.position < head && head < mark.position) return -FI_EINVAL;
    survey->last_epoch = record.epoch;
  }
  survey->end = mark.position;
  if (survey->end < survey->durable) return found;
  survey->torn = tail - survey->end;
  return 0;
}

/* After a failed sync, the kernel keeps pages that it has not written, and takes them for clean. */
static void make_dirty(struct fi_rdmo_log* log, uint64_t from, uint64_t to) {
  volatile char* data = (char*)(log + 1);
  while (from < to) {
    const uint64_t offset = fi_rdmo_log_offset_(log->capacity, from);
    data[offset] = data[offset];
    from += smaller(kPageBytes - (sizeof *log + offset) % kPageBytes, log->capacity - offset);
  }
}

/* The process may end after any store, and the log then opens as it would have. */
void rdmo_repair_log(struct fi_rdmo_log* log, const struct rdmo_survey* survey) {
  make_dirty(log, survey->durable, survey->end);
  __atomic_store_n(&log->epoch, larger(log->epoch, survey->last_epoch), __ATOMIC_RELEASE);
  __atomic_store_n(&log->head, smaller(log->head, survey->end), __ATOMIC_RELEASE);
  __atomic_store_n(&log->tail, survey->end, __ATOMIC_RELEASE);
}

/* Pages that are zero already stay clean, unless a failed sync has left other bytes on storage. */
static void wipe(const struct fi_rdmo_log* log, char* at, const char* end) {
  static const char kZeros[kPageBytes];
  for (size_t bytes = 0; at < end; at += bytes) {
    bytes = smaller(kPageBytes - (uintptr_t)at % kPageBytes, (uint64_t)(end - at));
    if (log->storage == FI_RDMO_LOG_SYNC_FAILED_ || memcmp(at, kZeros, bytes) != 0) memset(at, 0, bytes);
  }
}

void rdmo_wipe_free_space(struct fi_rdmo_log* log, uint64_t from, uint64_t to) {
  char* data = (char*)(log + 1);
  const bool is_ring = (log->flags & FI_RDMO_LOG_RING) != 0;
  const uint64_t kept = is_ring && log->head != 0 ? log->head - FI_RDMO_LOG_TRAILER_ : 0;
  const uint64_t free_bytes = log->capacity - smaller(log->tail - kept, log->capacity);
  const uint64_t start = fi_rdmo_log_offset_(log->capacity, log->tail);
  const uint64_t before_wrap = smaller(free_bytes, log->capacity - start);
  const uint64_t first = larger(from, start);
  wipe(log, data + first, data + larger(first, smaller(to, start + before_wrap)));
  wipe(log, data + from, data + larger(from, smaller(to, free_bytes - before_wrap)));
}
