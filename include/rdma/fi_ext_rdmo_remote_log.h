/* SPDX-License-Identifier: BSD-2-Clause */

/* Part of <rdma/fi_ext_rdmo.h>: holding a remote log, and reading it. See fi_rdmo_claim(3) and
 * fi_rdmo_fetch_records(3). */
#ifndef FI_EXT_RDMO_REMOTE_LOG_H
#define FI_EXT_RDMO_REMOTE_LOG_H

#include <rdma/fi_ext_rdmo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Operations of fi_compare_atomicmsg. Their compare operands are three words, which are read within the call.
 */
enum {
  FI_RDMO_OP_CLAIM_ = 490,
  FI_RDMO_OP_QUERY_,
  FI_RDMO_OP_TRUNCATE_,
  FI_RDMO_OP_CLOSE_,
  FI_RDMO_OP_FETCH_,
  FI_RDMO_OP_RELEASE_,
  FI_RDMO_OP_COPY_
};

static inline ssize_t fi_rdmo_log_call_(struct fid_ep* ep, int op, uint64_t word,
                                        struct fi_rdmo_log_mark mark, const void* buf, size_t len, void* desc,
                                        void* result, size_t result_len, fi_addr_t dest, uint64_t log_addr,
                                        uint64_t key, void* context) {
  uint64_t words[3] = {word, mark.position, mark.checksum};
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): drops const without a warning, in C and C++. */
  const struct fi_ioc data = {(void*)(uintptr_t)buf, len};
  const struct fi_rma_ioc log = {log_addr, len, key};
  const struct fi_msg_atomic msg = {&data, &desc, 1, dest, &log, 1, FI_UINT8, (enum fi_op)op, context, 0};
  const struct fi_ioc operands = {words, sizeof words};
  struct fi_ioc results = {result, result_len};
  void* none = NULL;
  return fi_compare_atomicmsg(ep, &msg, &operands, &none, 1, &results, &none, 1, FI_COMPLETION);
}

static inline ssize_t fi_rdmo_log_command_(struct fid_ep* ep, int op, uint64_t epoch,
                                           struct fi_rdmo_log_mark mark, struct fi_rdmo_log_state* state,
                                           fi_addr_t dest, uint64_t log_addr, uint64_t key, void* context) {
  return fi_rdmo_log_call_(ep, op, epoch, mark, NULL, 0, NULL, state, state != NULL ? sizeof *state : 0, dest,
                           log_addr, key, context);
}

/* ---- The writer. Each call gives the log's state afterwards, unless `state` is NULL. ---- */

#define FI_RDMO_NEXT_EPOCH UINT64_MAX

/* Takes the log from its holder, with a higher epoch. */
static inline ssize_t fi_rdmo_claim(struct fid_ep* ep, uint64_t epoch, struct fi_rdmo_log_state* state,
                                    fi_addr_t dest, uint64_t log_addr, uint64_t key, void* context) {
  const struct fi_rdmo_log_mark none = {0, 0};
  return fi_rdmo_log_command_(ep, FI_RDMO_OP_CLAIM_, epoch, none, state, dest, log_addr, key, context);
}

/* Changes nothing. */
static inline ssize_t fi_rdmo_query(struct fid_ep* ep, struct fi_rdmo_log_state* state, fi_addr_t dest,
                                    uint64_t log_addr, uint64_t key, void* context) {
  const struct fi_rdmo_log_mark none = {0, 0};
  return fi_rdmo_log_command_(ep, FI_RDMO_OP_QUERY_, 0, none, state, dest, log_addr, key, context);
}

/* Drops the records after `mark`. */
static inline ssize_t fi_rdmo_truncate(struct fid_ep* ep, uint64_t epoch, struct fi_rdmo_log_mark mark,
                                       struct fi_rdmo_log_state* state, fi_addr_t dest, uint64_t log_addr,
                                       uint64_t key, void* context) {
  return fi_rdmo_log_command_(ep, FI_RDMO_OP_TRUNCATE_, epoch, mark, state, dest, log_addr, key, context);
}

/* Ends the log's appends for good. */
static inline ssize_t fi_rdmo_close_log(struct fid_ep* ep, uint64_t epoch, struct fi_rdmo_log_state* state,
                                        fi_addr_t dest, uint64_t log_addr, uint64_t key, void* context) {
  const struct fi_rdmo_log_mark none = {0, 0};
  return fi_rdmo_log_command_(ep, FI_RDMO_OP_CLOSE_, epoch, none, state, dest, log_addr, key, context);
}

/* It is read within the call. */
struct fi_rdmo_condition {
  uint64_t epoch; /* 0 for a log that nobody has claimed */
  uint64_t tail;  /* or FI_RDMO_ANY_TAIL */
};
#define FI_RDMO_ANY_TAIL UINT64_MAX

/* As fi_rdmo_append_batch, if each log meets the condition. `flags` are as for fi_atomicmsg. */
static inline ssize_t fi_rdmo_append_batch_if(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                              struct fi_rdmo_condition condition, fi_addr_t dest,
                                              const struct fi_rma_iov* records, size_t count, void* context,
                                              uint64_t flags) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  const struct fi_ioc data = {(void*)(uintptr_t)buf, len};
  const struct fi_msg_atomic msg = {&data,
                                    &desc,
                                    1,
                                    dest,
                                    (const struct fi_rma_ioc*)(const void*)records,
                                    count,
                                    FI_UINT8,
                                    FI_RDMO_OP_APPEND,
                                    context,
                                    0};
  const struct fi_ioc operands = {&condition, sizeof condition};
  void* none = NULL;
  return fi_compare_atomicmsg(ep, &msg, &operands, &none, 1, NULL, NULL, 0, flags | FI_COMPLETION);
}

/* Likewise, for one record. */
static inline ssize_t fi_rdmo_append_if(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                        struct fi_rdmo_condition condition, fi_addr_t dest, uint64_t log_addr,
                                        uint64_t key, void* context, uint64_t flags) {
  const struct fi_rma_iov record = {log_addr, len, key};
  return fi_rdmo_append_batch_if(ep, buf, len, desc, condition, dest, &record, 1, context, flags);
}

/* Where the tail will be once a record of `len` bytes has been appended at `tail`. */
static inline uint64_t fi_rdmo_tail_after(const struct fi_rdmo_log_state* state, uint64_t tail, size_t len) {
  if (!fi_rdmo_log_shape_ok_(state->flags, state->capacity)) return tail;
  return tail + fi_rdmo_log_step_(state->flags, state->capacity, tail, len);
}

/* ---- The reader ---- */

/* What a fetch brings. The records follow it. */
struct fi_rdmo_records {
  uint64_t bytes; /* this included */
  uint64_t count;
  struct fi_rdmo_log_mark start;
  struct fi_rdmo_log_mark end;
  struct fi_rdmo_log_state log;
};

/* In that buffer a record is the fields of struct fi_rdmo_record before `data`, its bytes, and zeros up to a
 * multiple of 8. */
#define FI_RDMO_RECORD_HEAD_ offsetof(struct fi_rdmo_record, data)

/* A flag of fi_rdmo_fetch_records: it stops at the durable position. */
#define FI_RDMO_FETCH_DURABLE 1U

/*
 * Fills `records`, a buffer of `size` bytes, with whole records from `from` on. While there are none, it
 * waits for up to `wait_ms`; -1 is no limit.
 */
static inline ssize_t fi_rdmo_fetch_records(struct fid_ep* ep, struct fi_rdmo_records* records, size_t size,
                                            struct fi_rdmo_log_mark from, int wait_ms, fi_addr_t src,
                                            uint64_t log_addr, uint64_t key, void* context, uint32_t flags) {
  const uint64_t options = (uint64_t)flags << 32 | (wait_ms < 0 ? UINT32_MAX : (uint32_t)wait_ms);
  return fi_rdmo_log_call_(ep, FI_RDMO_OP_FETCH_, options, from, NULL, 0, NULL, records, size, src, log_addr,
                           key, context);
}

/* Moves `record` to the next one, or from all zeros to the first. False after the last. */
static inline bool fi_rdmo_records_next(const struct fi_rdmo_records* records,
                                        struct fi_rdmo_record* record) {
  const char* start = (const char*)records;
  const uint64_t at = record->data == NULL
                          ? sizeof *records
                          : (uint64_t)((const char*)record->data - start) + ((record->len + 7) & ~7ULL);
  struct fi_rdmo_record next;
  if (at > records->bytes || records->bytes - at < FI_RDMO_RECORD_HEAD_) return false;
  memcpy(&next, start + at, FI_RDMO_RECORD_HEAD_);
  if (next.len > records->bytes - at - FI_RDMO_RECORD_HEAD_) return false;
  next.data = start + at + FI_RDMO_RECORD_HEAD_;
  *record = next;
  return true;
}

/* Releases the records before `mark`. */
static inline ssize_t fi_rdmo_release(struct fid_ep* ep, struct fi_rdmo_log_mark mark,
                                      struct fi_rdmo_log_state* state, fi_addr_t dest, uint64_t log_addr,
                                      uint64_t key, void* context) {
  return fi_rdmo_log_command_(ep, FI_RDMO_OP_RELEASE_, 0, mark, state, dest, log_addr, key, context);
}

/* Appends what was fetched from another replica, with the epochs that it had there, if the log ends where
 * that starts. */
static inline ssize_t fi_rdmo_copy_records(struct fid_ep* ep, uint64_t epoch,
                                           const struct fi_rdmo_records* records,
                                           struct fi_rdmo_log_state* state, fi_addr_t dest, uint64_t log_addr,
                                           uint64_t key, void* context) {
  if (records == NULL) return -FI_EINVAL;
  return fi_rdmo_log_call_(ep, FI_RDMO_OP_COPY_, epoch, records->start, records, (size_t)records->bytes, NULL,
                           state, state != NULL ? sizeof *state : 0, dest, log_addr, key, context);
}

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_RDMO_REMOTE_LOG_H */
