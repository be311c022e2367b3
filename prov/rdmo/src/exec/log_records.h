/* SPDX-License-Identifier: BSD-2-Clause */

/* Finds and verifies a log's records, for the executor and for librdmo. That is C, so this is too. */
#ifndef RDMO_LOG_RECORDS_H
#define RDMO_LOG_RECORDS_H

#include <rdma/fi_ext_rdmo_log.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A log whose shape is sound, and whose head is not past its tail. */
struct rdmo_log_view {
  uint32_t flags;
  uint64_t capacity;
  uint64_t head;
  uint64_t tail;
  /* These bytes of the log's data, until the next call. With NULL, the calls below give -FI_EAGAIN. */
  const void* (*bytes)(void* context, uint64_t offset, uint64_t count);
  void* context;
};

struct rdmo_trailer {
  uint64_t epoch;
  uint64_t checksum;
};

/* A record's checksum is the 64-bit XXH3 of its data, with this seed. The factors are odd, so a change of any
 * one term changes it. */
static inline uint64_t rdmo_record_seed(uint64_t previous, uint64_t position, uint64_t epoch) {
  return previous + position * 0x9e3779b97f4a7c15ULL + epoch * 0xbf58476d1ce4e5b9ULL;
}
uint64_t rdmo_record_checksum(uint64_t previous, uint64_t position, uint64_t epoch, const void* data,
                              size_t len);

/* Where the trailer before a position lies in the data. There is none before position 0. */
static inline uint64_t rdmo_trailer_offset(uint64_t capacity, uint64_t position) {
  return fi_rdmo_log_offset_(capacity, position - FI_RDMO_LOG_TRAILER_);
}

/* What precedes a position from the head to the tail, if a record starts there. Returns 0 or a negative
 * error. */
int rdmo_log_trailer(const struct rdmo_log_view* log, uint64_t position, struct rdmo_trailer* trailer);

/*
 * Checks a caller's mark, and completes it. Returns 0, or a negative error and leaves it alone. In a log
 * without checksums it may have to walk from the head. `walked` is 0 at first, and lets it go on after
 * -FI_EAGAIN.
 */
int rdmo_log_seek(const struct rdmo_log_view* log, struct fi_rdmo_log_mark* mark, uint64_t* walked);

/*
 * As fi_rdmo_log_next, from a mark that rdmo_log_seek has passed. If the record has over `most` bytes, it
 * gives -FI_ETOOSMALL and the record's `len`.
 */
int rdmo_log_step(const struct rdmo_log_view* log, struct fi_rdmo_log_mark* mark, uint64_t most,
                  struct fi_rdmo_record* record);

/*
 * The short path of fi_rdmo_log_next. A checked record that verifies behind a mark proves the mark too.
 * False, with the mark unchanged, in any other case.
 */
bool rdmo_log_step_mapped(const struct fi_rdmo_log* log, struct fi_rdmo_log_mark* mark,
                          struct fi_rdmo_record* record);

/* The view of a log that this process has mapped, between these ends. */
struct rdmo_log_view rdmo_log_view_of(const struct fi_rdmo_log* log, uint64_t head, uint64_t tail);

#ifdef __cplusplus
}
#endif

#endif /* RDMO_LOG_RECORDS_H */
