/* SPDX-License-Identifier: BSD-2-Clause */
#include "exec/log_records.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

__attribute__((flatten)) uint64_t rdmo_record_checksum(uint64_t previous, uint64_t position, uint64_t epoch,
                                                       const void* data, size_t len) {
  return XXH3_64bits_withSeed(data, len, rdmo_record_seed(previous, position, epoch));
}

/* In a log without checksums, a mark's says only that we have found a record's start there before. */
static uint64_t token_for(uint64_t position) { return rdmo_record_checksum(0, position, 0, "", 0); }

static int load_words(const struct rdmo_log_view* log, uint64_t offset, void* words, size_t bytes) {
  const void* from = log->bytes(log->context, offset, bytes);
  if (from == NULL) return -FI_EAGAIN;
  memcpy(words, from, bytes);
  return 0;
}

int rdmo_log_trailer(const struct rdmo_log_view* log, uint64_t position, struct rdmo_trailer* trailer) {
  const uint64_t offset = rdmo_trailer_offset(log->capacity, position);
  trailer->epoch = 0;
  trailer->checksum = (log->flags & FI_RDMO_LOG_CHECKED) ? 0 : token_for(position);
  if (position == 0 || !(log->flags & FI_RDMO_LOG_CHECKED)) return 0;
  if (position < sizeof *trailer || log->capacity - offset < sizeof *trailer) return -FI_RDMO_ENORECORD;
  return load_words(log, offset, trailer, sizeof *trailer);
}

/* Finds the frame of the record at a position before the tail. Sets `start`, and the record's length and end.
 */
static int find_frame(const struct rdmo_log_view* log, uint64_t position, uint64_t* start,
                      struct fi_rdmo_record* record) {
  const uint64_t to_wrap = log->capacity - fi_rdmo_log_offset_(log->capacity, position);
  int error = load_words(log, log->capacity - to_wrap, &record->len, sizeof record->len);
  *start = position;
  if (error == 0 && record->len == FI_RDMO_LOG_SKIP && to_wrap < log->tail - position) {
    *start += to_wrap;
    error = load_words(log, 0, &record->len, sizeof record->len);
  }
  if (error != 0) return error;
  if (record->len > fi_rdmo_log_max_record_(log->flags, log->capacity)) return -FI_RDMO_EDAMAGED;
  record->end.position = position + fi_rdmo_log_step_(log->flags, log->capacity, position, record->len);
  const uint64_t frame = fi_rdmo_log_frame_(record->len) + fi_rdmo_log_trailer_(log->flags);
  return record->end.position == *start + frame && record->end.position <= log->tail ? 0 : -FI_RDMO_EDAMAGED;
}

static int step_in_stream(const struct rdmo_log_view* log, uint64_t most, struct fi_rdmo_record* record) {
  const uint64_t offset = fi_rdmo_log_offset_(log->capacity, record->position);
  record->len = log->tail - record->position;
  if (record->len > log->capacity - offset) record->len = log->capacity - offset;
  if (record->len > most) record->len = most != 0 ? most : 1;
  if (most == 0) return -FI_ETOOSMALL;
  record->end.position = record->position + record->len;
  record->data = log->bytes(log->context, offset, record->len);
  return record->data != NULL ? 0 : -FI_EAGAIN;
}

/* A checked record's position is the end of the one before, even where a skip follows that. */
static int verify(uint64_t previous, struct fi_rdmo_record* record) {
  const uint64_t padding = -record->len % 8;
  const char* end = (const char*)record->data + record->len;
  struct rdmo_trailer trailer;
  memcpy(&trailer, end + padding, sizeof trailer);
  record->epoch = trailer.epoch;
  record->end.checksum =
      rdmo_record_checksum(previous, record->position, trailer.epoch, record->data, record->len);
  for (uint64_t i = 0; i != padding; ++i) {
    if (end[i] != 0) return -FI_RDMO_EDAMAGED;
  }
  return record->end.checksum == trailer.checksum ? 0 : -FI_RDMO_EDAMAGED;
}

static int step_in_frames(const struct rdmo_log_view* log, uint64_t previous, uint64_t most,
                          struct fi_rdmo_record* record) {
  uint64_t start = 0;
  const int error = find_frame(log, record->position, &start, record);
  if (error != 0) return error;
  if (record->len > most) return -FI_ETOOSMALL;
  const char* frame = (const char*)log->bytes(log->context, fi_rdmo_log_offset_(log->capacity, start),
                                              record->end.position - start);
  if (frame == NULL) return -FI_EAGAIN;
  record->data = frame + sizeof record->len;
  if (log->flags & FI_RDMO_LOG_CHECKED) return verify(previous, record);
  record->position = start;
  return 0;
}

int rdmo_log_step(const struct rdmo_log_view* log, struct fi_rdmo_log_mark* mark, uint64_t most,
                  struct fi_rdmo_record* record) {
  if (mark->position >= log->tail) return 0;
  record->position = mark->position;
  record->epoch = 0;
  const int error = (log->flags & FI_RDMO_LOG_FRAMED) ? step_in_frames(log, mark->checksum, most, record)
                                                      : step_in_stream(log, most, record);
  if (error != 0) return error;
  if (!(log->flags & FI_RDMO_LOG_CHECKED)) record->end.checksum = token_for(record->end.position);
  *mark = record->end;
  return 1;
}

static int walk_to(const struct rdmo_log_view* log, uint64_t position, uint64_t* walked) {
  struct fi_rdmo_record record;
  uint64_t start = 0;
  if (*walked < log->head) *walked = log->head;
  while (*walked < position) {
    const int error = find_frame(log, *walked, &start, &record);
    if (error != 0 || start == position) return error;
    *walked = record.end.position;
  }
  return *walked == position ? 0 : -FI_RDMO_ENORECORD;
}

/* Does a record start at this mark, which has what the log holds before it? */
static int prove_start(const struct rdmo_log_view* log, struct fi_rdmo_log_mark mark, uint64_t* walked) {
  struct fi_rdmo_record record;
  if (mark.position == log->head || mark.position == log->tail || !(log->flags & FI_RDMO_LOG_FRAMED))
    return 0;
  if (!(log->flags & FI_RDMO_LOG_CHECKED)) return walk_to(log, mark.position, walked);
  const int found = rdmo_log_step(log, &mark, UINT64_MAX, &record);
  if (found == -FI_RDMO_EDAMAGED) return -FI_RDMO_ENORECORD;
  return found < 0 ? found : 0;
}

int rdmo_log_seek(const struct rdmo_log_view* log, struct fi_rdmo_log_mark* mark, uint64_t* walked) {
  const bool at_head = mark->position == FI_RDMO_LOG_AT_HEAD;
  const bool is_known = !at_head && mark->checksum != 0;
  const int mismatch =
      is_known && (log->flags & FI_RDMO_LOG_CHECKED) ? -FI_RDMO_EDIVERGED : -FI_RDMO_ENORECORD;
  struct fi_rdmo_log_mark found = {at_head ? log->head : mark->position, 0};
  struct rdmo_trailer trailer;
  if (found.position < log->head) return -FI_RDMO_ERELEASED;
  if ((log->flags & FI_RDMO_LOG_FRAMED) && found.position % 8 != 0) return -FI_RDMO_ENORECORD;
  if (found.position > log->tail) return mismatch;
  int error = rdmo_log_trailer(log, found.position, &trailer);
  if (error != 0) return error == -FI_EAGAIN ? error : mismatch;
  found.checksum = trailer.checksum;
  if (is_known && found.checksum != mark->checksum) return mismatch;
  error = is_known ? 0 : prove_start(log, found, walked);
  if (error == 0) *mark = found;
  return error;
}

static const void* mapped_bytes(void* log, uint64_t offset, uint64_t count) {
  (void)count;
  return (const char*)log + sizeof(struct fi_rdmo_log) + offset;
}

struct rdmo_log_view rdmo_log_view_of(const struct fi_rdmo_log* log, uint64_t head, uint64_t tail) {
  const struct rdmo_log_view view = {log->flags, log->capacity, head,
                                     tail,       mapped_bytes,  (void*)(uintptr_t)log};
  return view;
}

__attribute__((flatten)) bool rdmo_log_step_mapped(const struct fi_rdmo_log* log,
                                                   struct fi_rdmo_log_mark* mark,
                                                   struct fi_rdmo_record* record) {
  const uint64_t position = mark->position;
  const uint64_t tail = fi_rdmo_log_tail(log);
  if (!(log->flags & FI_RDMO_LOG_CHECKED) || position >= tail || position < fi_rdmo_log_head(log) ||
      position % 8 != 0)
    return false;
  const uint64_t offset = fi_rdmo_log_offset_(log->capacity, position);
  const uint64_t room = log->capacity - offset < tail - position ? log->capacity - offset : tail - position;
  const char* frame = (const char*)(log + 1) + offset;
  uint64_t len = 0;
  memcpy(&len, frame, sizeof len);
  const uint64_t bytes = fi_rdmo_log_frame_(len) + FI_RDMO_LOG_TRAILER_;
  if (len > room || bytes > room) return false;
  record->len = len;
  record->position = position;
  record->data = frame + sizeof len;
  record->end.position = position + bytes;
  if (verify(mark->checksum, record) != 0) return false;
  mark->position = position + bytes;
  mark->checksum = record->end.checksum;
  return true;
}
