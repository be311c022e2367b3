/* SPDX-License-Identifier: BSD-2-Clause */

/* Part of <rdma/fi_ext_rdmo.h>: a log in this process's memory, or in a file. See fi_rdmo_log(3). */
#ifndef FI_EXT_RDMO_LOG_H
#define FI_EXT_RDMO_LOG_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <rdma/fi_errno.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  FI_RDMO_LOG_RING = 1,    /* released space is reused */
  FI_RDMO_LOG_FRAMED = 2,  /* record boundaries are kept */
  FI_RDMO_LOG_WAIT = 4,    /* appends to a full ring wait for a release */
  FI_RDMO_LOG_STRICT = 8,  /* a failed append cancels that initiator's later ones until it flushes */
  FI_RDMO_LOG_CHECKED = 16 /* records are framed, and have an epoch and a checksum */
};

/* What only logs report, as an error entry's `err` or negated as a result. */
#define FI_RDMO_EEPOCH EPERM      /* the epoch does not hold the log */
#define FI_RDMO_ETAIL ESPIPE      /* the tail is not where the condition expects it */
#define FI_RDMO_ECLOSED ESHUTDOWN /* the log is closed */
#define FI_RDMO_ENORECORD EFAULT  /* no record starts at that position */
#define FI_RDMO_ERELEASED ENODATA /* the position lies before the head */
#define FI_RDMO_EDIVERGED ESTALE  /* the records before that mark are not those that the log has now */
#define FI_RDMO_EDAMAGED FI_ECRC  /* a record does not match its checksum */

#define FI_RDMO_LOG_MAGIC 0x474f4c2d4f4d4452ULL /* "RDMO-LOG" */
#define FI_RDMO_LOG_FORMAT 1
#define FI_RDMO_LOG_FORMAT_CHECKED 2
#define FI_RDMO_LOG_ALIGN 64
/* In a framed log each record follows a uint64_t: its length, or this mark, which skips to the wrap. */
#define FI_RDMO_LOG_SKIP UINT64_MAX

/* A stored format: little-endian and free of pointers. The data follows it. Use the functions below. */
struct fi_rdmo_log {
  uint64_t magic;
  uint32_t format;
  uint32_t flags;
  uint64_t capacity;
  uint64_t seal; /* of the flags and the capacity */
  /* The executor alone writes these. All but the tail are zero unless the log is checked. */
  uint64_t epoch;
  uint64_t closed;
  uint64_t storage; /* an FI_RDMO_LOG_*_ below */
  uint64_t cut_end; /* unless 0, truncated records up to here may still be on storage */
  uint64_t tail;
  uint64_t durable;
  uint64_t reusable; /* recovery starts here or later */
  uint64_t truncations;
  uint64_t reserved1[4];
  uint64_t head; /* written by the consumer alone */
  uint64_t reserved2[15];
} __attribute__((aligned(FI_RDMO_LOG_ALIGN)));

/* A place between two records. */
struct fi_rdmo_log_mark {
  uint64_t position; /* or FI_RDMO_LOG_AT_HEAD */
  uint64_t checksum; /* of all records before it, or 0 if that is not known */
};
#define FI_RDMO_LOG_AT_HEAD UINT64_MAX

struct fi_rdmo_record {
  uint64_t len;
  uint64_t position;
  uint64_t epoch;
  struct fi_rdmo_log_mark end;
  const void* data;
};

struct fi_rdmo_log_state {
  uint64_t epoch;
  uint64_t head;
  uint64_t tail;
  uint64_t durable;    /* the records before it are on stable storage */
  uint64_t last_epoch; /* of the record before the tail */
  uint64_t checksum;   /* of the mark at the tail */
  uint64_t capacity;
  uint32_t flags;
  uint32_t closed;
};

/* Names that end in an underscore are shared with the provider, and are not for programs. */
enum { FI_RDMO_LOG_IN_MEMORY_, FI_RDMO_LOG_IN_FILE_, FI_RDMO_LOG_SYNC_FAILED_ };
/* A checked record ends in its epoch and its checksum. A ring keeps those of the last one that it released.
 */
#define FI_RDMO_LOG_TRAILER_ 16U

/* From librdmo, and null in a program that does not link with it. */
extern const void* fi_rdmo_log_read_checked_(const struct fi_rdmo_log* log, uint64_t* position, size_t* len)
    __attribute__((weak));

static inline uint64_t fi_rdmo_log_trailer_(uint32_t flags) {
  return (flags & FI_RDMO_LOG_CHECKED) ? FI_RDMO_LOG_TRAILER_ : 0;
}

static inline uint32_t fi_rdmo_log_format_(uint32_t flags) {
  return (flags & FI_RDMO_LOG_CHECKED) ? FI_RDMO_LOG_FORMAT_CHECKED : FI_RDMO_LOG_FORMAT;
}

static inline uint64_t fi_rdmo_log_seal_(uint32_t flags, uint64_t capacity) {
  return ((capacity << 4) ^ flags ^ FI_RDMO_LOG_MAGIC) * 0x9e3779b97f4a7c15ULL;
}

static inline bool fi_rdmo_log_shape_ok_(uint32_t flags, uint64_t capacity) {
  if (flags > 31 || capacity == 0 || capacity >= 1ULL << 60) return false;
  if ((flags & FI_RDMO_LOG_WAIT) && !(flags & FI_RDMO_LOG_RING)) return false;
  if (!(flags & FI_RDMO_LOG_FRAMED)) return !(flags & FI_RDMO_LOG_CHECKED);
  if (flags & FI_RDMO_LOG_CHECKED) return capacity % 8 == 0 && capacity >= 64;
  return capacity % 8 == 0 && capacity >= ((flags & FI_RDMO_LOG_RING) ? 16U : 8U);
}

static inline bool fi_rdmo_log_ends_ok_(uint32_t flags, uint64_t capacity, uint64_t head, uint64_t tail) {
  if (head > tail || tail >= 1ULL << 63) return false;
  if ((flags & FI_RDMO_LOG_FRAMED) && (head | tail) % 8 != 0) return false;
  return ((flags & FI_RDMO_LOG_RING) ? tail - head : tail) <= capacity;
}

static inline uint64_t fi_rdmo_log_max_record_(uint32_t flags, uint64_t capacity) {
  const uint64_t trailer = fi_rdmo_log_trailer_(flags);
  if (!(flags & FI_RDMO_LOG_FRAMED)) return capacity;
  /* Half of a ring is contiguous wherever the tail stands. */
  return ((flags & FI_RDMO_LOG_RING) ? ((capacity - trailer) / 2) & ~7ULL : capacity) - 8 - trailer;
}

static inline uint64_t fi_rdmo_log_offset_(uint64_t capacity, uint64_t position) {
  return (capacity & (capacity - 1)) == 0 ? position & (capacity - 1) : position % capacity;
}

static inline uint64_t fi_rdmo_log_frame_(uint64_t len) { return 8 + ((len + 7) & ~7ULL); }

/* The bytes to the wrap, if a frame of `bytes` at `position` would cross it. */
static inline uint64_t fi_rdmo_log_skip_(uint32_t flags, uint64_t capacity, uint64_t position,
                                         uint64_t bytes) {
  uint64_t to_wrap = 0;
  if (!(flags & FI_RDMO_LOG_RING)) return 0;
  to_wrap = capacity - fi_rdmo_log_offset_(capacity, position);
  return bytes > to_wrap ? to_wrap : 0;
}

/* How far a record of `len` bytes at `position` moves the tail. */
static inline uint64_t fi_rdmo_log_step_(uint32_t flags, uint64_t capacity, uint64_t position, uint64_t len) {
  const uint64_t bytes = fi_rdmo_log_frame_(len) + fi_rdmo_log_trailer_(flags);
  return (flags & FI_RDMO_LOG_FRAMED) ? fi_rdmo_log_skip_(flags, capacity, position, bytes) + bytes : len;
}

/* The bytes that a log of this capacity takes, or 0 if that is more than a size_t holds. */
static inline size_t fi_rdmo_log_size(size_t capacity) {
  return capacity > SIZE_MAX - sizeof(struct fi_rdmo_log) ? 0 : sizeof(struct fi_rdmo_log) + capacity;
}

/*
 * Makes an empty log of `bytes`, header included; no append may be under way. A framed log's capacity is
 * rounded down to a multiple of 8. Returns 0, or changes nothing and returns -FI_EINVAL, or -FI_ENOSYS for a
 * checked log without librdmo.
 */
static inline int fi_rdmo_log_init(struct fi_rdmo_log* log, size_t bytes, uint32_t flags) {
  /* Through a volatile, or the compiler would take the type's word for the alignment. */
  const volatile uintptr_t address = (uintptr_t)log;
  uint64_t capacity = 0;
  if (log == NULL || address % FI_RDMO_LOG_ALIGN != 0 || bytes < sizeof *log) return -FI_EINVAL;
  capacity = bytes - sizeof *log;
  if (flags & FI_RDMO_LOG_CHECKED) flags |= FI_RDMO_LOG_FRAMED;
  if (flags & FI_RDMO_LOG_FRAMED) capacity &= ~7ULL;
  if (!fi_rdmo_log_shape_ok_(flags, capacity)) return -FI_EINVAL;
  if ((flags & FI_RDMO_LOG_CHECKED) && fi_rdmo_log_read_checked_ == NULL) return -FI_ENOSYS;
  memset(log, 0, sizeof *log);
  log->format = fi_rdmo_log_format_(flags);
  log->flags = flags;
  log->capacity = capacity;
  log->seal = fi_rdmo_log_seal_(flags, capacity);
  __atomic_store_n(&log->magic, FI_RDMO_LOG_MAGIC, __ATOMIC_RELEASE);
  return 0;
}

static inline size_t fi_rdmo_log_max_record(const struct fi_rdmo_log* log) {
  return (size_t)fi_rdmo_log_max_record_(log->flags, log->capacity);
}

static inline uint64_t fi_rdmo_log_head(const struct fi_rdmo_log* log) {
  return __atomic_load_n(&log->head, __ATOMIC_ACQUIRE);
}

/* Pairs with the executor's release, so all data before the tail is visible. */
static inline uint64_t fi_rdmo_log_tail(const struct fi_rdmo_log* log) {
  return __atomic_load_n(&log->tail, __ATOMIC_ACQUIRE);
}

/*
 * The record at `*position` (unframed: the bytes from there to the tail or the wrap), and moves `*position`
 * past it. Frees nothing. Returns NULL at the tail, for a position that a ring has released, and for a
 * checked record that is damaged.
 */
static inline const void* fi_rdmo_log_read(const struct fi_rdmo_log* log, uint64_t* position, size_t* len) {
  const unsigned char* data = (const unsigned char*)(log + 1);
  const uint64_t capacity = log->capacity;
  const uint64_t tail = fi_rdmo_log_tail(log);
  uint64_t at = *position;
  uint64_t offset = 0;
  uint64_t length = 0;
  *len = 0;
  if (at >= tail || ((log->flags & FI_RDMO_LOG_RING) && at < fi_rdmo_log_head(log))) return NULL;
  if (log->flags & FI_RDMO_LOG_CHECKED)
    return fi_rdmo_log_read_checked_ != NULL ? fi_rdmo_log_read_checked_(log, position, len) : NULL;
  offset = fi_rdmo_log_offset_(capacity, at);
  if (!(log->flags & FI_RDMO_LOG_FRAMED)) {
    length = tail - at < capacity - offset ? tail - at : capacity - offset;
    *len = (size_t)length;
    *position = at + length;
    return data + offset;
  }
  if (at % 8 != 0) return NULL;
  memcpy(&length, data + offset, sizeof length);
  if (length == FI_RDMO_LOG_SKIP) {
    at += capacity - offset;
    offset = 0;
    if (at >= tail) return NULL;
    memcpy(&length, data, sizeof length);
  }
  if (length > capacity - offset - 8 || fi_rdmo_log_frame_(length) > tail - at) return NULL;
  *len = (size_t)length;
  *position = at + fi_rdmo_log_frame_(length);
  return data + offset + 8;
}

/* The oldest record that is not released (unframed: the bytes up to the tail or the wrap), or NULL. */
static inline const void* fi_rdmo_log_peek(struct fi_rdmo_log* log, size_t* len) {
  uint64_t position = fi_rdmo_log_head(log);
  return fi_rdmo_log_read(log, &position, len);
}

/* Releases the oldest record (unframed: `len` bytes), but never more than the log holds. */
static inline void fi_rdmo_log_release(struct fi_rdmo_log* log, size_t len) {
  uint64_t head = fi_rdmo_log_head(log);
  if (log->flags & FI_RDMO_LOG_FRAMED) {
    if (!fi_rdmo_log_read(log, &head, &len)) return;
  } else {
    const uint64_t held = fi_rdmo_log_tail(log) - head;
    head += len < held ? len : held;
  }
  /* Pairs with the executor's acquire, so our reads are over before it reuses the space. */
  __atomic_store_n(&log->head, head, __ATOMIC_RELEASE);
}

/* As fi_rdmo_log_check, but for the header's constants alone. */
static inline int fi_rdmo_log_check_shape_(const struct fi_rdmo_log* log, size_t bytes) {
  const volatile uintptr_t address = (uintptr_t)log;
  if (log == NULL || address % FI_RDMO_LOG_ALIGN != 0 || bytes < sizeof *log) return -FI_EINVAL;
  if (log->magic != FI_RDMO_LOG_MAGIC || log->format == 0) return -FI_EINVAL;
  if (log->format > FI_RDMO_LOG_FORMAT_CHECKED) return -FI_ENOSYS;
  if (log->format != fi_rdmo_log_format_(log->flags) ||
      log->seal != fi_rdmo_log_seal_(log->flags, log->capacity))
    return -FI_EINVAL;
  return fi_rdmo_log_shape_ok_(log->flags, log->capacity) && log->capacity <= bytes - sizeof *log
             ? 0
             : -FI_EINVAL;
}

/*
 * Are these `bytes`, of a reopened file say, a sound log? Walks the unreleased records of a framed log.
 * Returns 0, -FI_EINVAL, -FI_RDMO_EDAMAGED for a checked log's records, or -FI_ENOSYS for a format newer than
 * this header and for a checked log without librdmo.
 */
static inline int fi_rdmo_log_check(const struct fi_rdmo_log* log, size_t bytes) {
  const int error = fi_rdmo_log_check_shape_(log, bytes);
  uint64_t position = 0;
  uint64_t tail = 0;
  size_t len = 0;
  if (error != 0) return error;
  if ((log->flags & FI_RDMO_LOG_CHECKED) && fi_rdmo_log_read_checked_ == NULL) return -FI_ENOSYS;
  position = fi_rdmo_log_head(log);
  tail = fi_rdmo_log_tail(log);
  if (!fi_rdmo_log_ends_ok_(log->flags, log->capacity, position, tail)) return -FI_EINVAL;
  while (position < tail) {
    if (!fi_rdmo_log_read(log, &position, &len))
      return (log->flags & FI_RDMO_LOG_CHECKED) ? -FI_RDMO_EDAMAGED : -FI_EINVAL;
  }
  return 0;
}

/* ---- In librdmo ---- */

/*
 * The record after `mark`, which moves past it. Returns 1, or 0 at the tail, or -FI_RDMO_EDAMAGED,
 * -FI_RDMO_EDIVERGED, -FI_RDMO_ENORECORD or -FI_RDMO_ERELEASED.
 */
int fi_rdmo_log_next(const struct fi_rdmo_log* log, struct fi_rdmo_log_mark* mark,
                     struct fi_rdmo_record* record);

/* Releases the records before `mark`. Returns 0, or an error as fi_rdmo_log_next does. */
int fi_rdmo_log_release_to(struct fi_rdmo_log* log, struct fi_rdmo_log_mark mark);

/* A flag of fi_rdmo_log_open: the file is looked at, and is neither owned nor changed. */
#define FI_RDMO_LOG_READ_ONLY (1U << 31)

struct fi_rdmo_log_file {
  struct fi_rdmo_log* log;
  size_t bytes;
  uint64_t mr_flags; /* for fi_mr_reg: FI_RMA_PMEM, or 0 if the file system lives in memory */
  uint64_t end;      /* of the intact records */
  uint64_t torn;     /* the bytes behind them that had not become durable */
  int descriptors_[2];
};

/*
 * Maps the log in a file, and recovers it. If there is no file and `capacity` is not 0, it makes a checked
 * log with these flags. Returns 0 or a negative error. After -FI_RDMO_EDAMAGED, `end` says where.
 */
int fi_rdmo_log_open(const char* path, size_t capacity, uint32_t flags, struct fi_rdmo_log_file* file);

/* Syncs the log and gives the file up, even if it returns an error. Close its regions first. */
int fi_rdmo_log_close(struct fi_rdmo_log_file* file);

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_RDMO_LOG_H */
