/* SPDX-License-Identifier: BSD-2-Clause */

/* Creates, owns, recovers and closes a log's file. */
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "lib/recovery.h"
#include "os/volatile_file_system.h"

/*
 * Each descriptor locks the byte with its number. A worker is lent kMapped, so that lock outlasts a killed
 * owner for as long as the worker can still append. kOwner is not readable, so it is never lent, and no sync
 * of another's takes an error away from it.
 */
enum { kOwner, kMapped };
enum { kWorkerPatienceMs = 5000 };

/* fi_rdmo_log_init refers to the reader weakly. */
__attribute__((used)) static int (*const kLinksTheReader)(struct fi_rdmo_log*,
                                                          struct fi_rdmo_log_mark) = fi_rdmo_log_release_to;

static int last_error(void) { return errno == EDQUOT ? -FI_ENOSPC : -errno; }

static int lock_byte(const struct fi_rdmo_log_file* file, int which) {
  const struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = which, .l_len = 1};
  if (fcntl(file->descriptors_[which], F_OFD_SETLK, &lock) == 0) return 0;
  return errno == EAGAIN || errno == EACCES ? -FI_EBUSY : last_error();
}

static void path_of(int descriptor, char path[32]) {
  (void)snprintf(path, 32, "/proc/self/fd/%d", descriptor);
}

static int64_t now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int own(struct fi_rdmo_log_file* file) {
  const struct timespec millisecond = {0, 1000000};
  char path[32];
  path_of(file->descriptors_[kMapped], path);
  file->descriptors_[kOwner] = open(path, O_WRONLY | O_CLOEXEC);
  int error = file->descriptors_[kOwner] < 0 ? last_error() : lock_byte(file, kOwner);
  if (error != 0) return error;
  const int64_t limit_ms = now_ms() + kWorkerPatienceMs;
  while ((error = lock_byte(file, kMapped)) == -FI_EBUSY && now_ms() < limit_ms)
    nanosleep(&millisecond, NULL);
  return error;
}

static int sync_directory_of(const char* path) {
  char copy[PATH_MAX];
  (void)snprintf(copy, sizeof copy, "%s", path);
  const int descriptor = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = descriptor < 0 || fsync(descriptor) != 0 ? last_error() : 0;
  if (descriptor >= 0) close(descriptor);
  return error;
}

/* Trying would fill the file system for a moment, under the feet of its other users. */
static int check_room(int descriptor, size_t bytes) {
  struct statvfs room;
  struct rlimit limit;
  if (fstatvfs(descriptor, &room) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0) return last_error();
  if (bytes > limit.rlim_cur) return -EFBIG; /* The kernel would send SIGXFSZ. */
  return room.f_blocks != 0 && bytes / room.f_frsize > room.f_bfree ? -FI_ENOSPC : 0;
}

static int reserve(int descriptor, size_t bytes) {
  errno = posix_fallocate(descriptor, 0, (off_t)bytes);
  return errno != 0 ? last_error() : 0;
}

/* The file gets its name once it is whole. If another process was faster, its file stands. */
static int create(const char* path, size_t capacity, uint32_t flags) {
  struct fi_rdmo_log header;
  char copy[PATH_MAX];
  char draft[PATH_MAX];
  uint64_t unique = 0;
  const size_t bytes = fi_rdmo_log_size(capacity);
  int error = fi_rdmo_log_init(&header, bytes, flags | FI_RDMO_LOG_CHECKED);
  if (error != 0) return error;
  if (snprintf(copy, sizeof copy, "%s", path) >= PATH_MAX) return -ENAMETOOLONG;
  const char* directory = dirname(copy);
  if (getrandom(&unique, sizeof unique, 0) != sizeof unique) return last_error();
  if (snprintf(draft, sizeof draft, "%s/rdmo-draft-%016" PRIx64, directory, unique) >= PATH_MAX)
    return -ENAMETOOLONG;
  const int descriptor = open(draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return last_error();
  error = check_room(descriptor, bytes);
  if (error == 0) error = reserve(descriptor, bytes);
  errno = ENOSPC; /* A short write sets none. */
  if (error == 0 && (pwrite(descriptor, &header, sizeof header, 0) != sizeof header ||
                     fsync(descriptor) != 0 || (link(draft, path) != 0 && errno != EEXIST)))
    error = last_error();
  close(descriptor);
  unlink(draft);
  return error;
}

/* The header is checked first, since a hole in what is no log might be a SIGBUS. */
static int map(struct fi_rdmo_log_file* file, bool writable) {
  const int descriptor = file->descriptors_[kMapped];
  struct fi_rdmo_log header;
  struct stat status;
  struct statfs system;
  if (fstat(descriptor, &status) != 0 || fstatfs(descriptor, &system) != 0) return last_error();
  if (!S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof header) return -FI_EINVAL;
  if (pread(descriptor, &header, sizeof header, 0) < 0) return last_error();
  int error = fi_rdmo_log_check_shape_(&header, (size_t)status.st_size);
  if (error == 0 && writable) error = own(file);
  if (error != 0) return error;
  file->bytes = fi_rdmo_log_size(header.capacity);
  file->mr_flags = rdmo_is_volatile(&system) ? 0 : FI_RMA_PMEM;
  void* memory = mmap(NULL, file->bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) return last_error();
  file->log = memory;
  return 0;
}

static int sync_log(const struct fi_rdmo_log_file* file) {
  return fdatasync(file->descriptors_[kOwner]) != 0 ? last_error() : 0;
}

/* Intact records beyond a torn one could pass again after the next loss of power. What was never written is
 * skipped. */
static int wipe_free_space(const struct fi_rdmo_log_file* file) {
  const off_t header = sizeof *file->log;
  off_t at = header;
  while ((at = lseek(file->descriptors_[kOwner], at, SEEK_DATA)) >= 0) {
    const off_t end = lseek(file->descriptors_[kOwner], at, SEEK_HOLE);
    if (end < 0) break;
    rdmo_wipe_free_space(file->log, (uint64_t)(at - header), (uint64_t)(end - header));
    at = end;
  }
  return errno == ENXIO ? sync_log(file) : last_error();
}

/* Each step is on storage before the next begins. The wiping reaches records that recovery would start at. */
static int recover_open_log(const struct fi_rdmo_log_file* file) {
  int error = sync_log(file);
  if (error == 0) file->log->durable = file->log->tail;
  if (error == 0) error = sync_log(file);
  if (error == 0) error = wipe_free_space(file);
  /* The next attempt must not trust the pages that this one has left in memory. */
  if (error != 0) file->log->storage = FI_RDMO_LOG_SYNC_FAILED_;
  return error;
}

static int recover(const struct fi_rdmo_log_file* file, const struct rdmo_survey* survey) {
  struct fi_rdmo_log* log = file->log;
  const bool is_durable = file->mr_flags != 0;
  int error = 0;
  rdmo_repair_log(log, survey);
  if (log->storage != FI_RDMO_LOG_IN_MEMORY_) {
    error = recover_open_log(file);
  } else {
    /* A log without a durable position may come from memory, where truncated records stay. */
    error = is_durable && log->durable == 0 ? wipe_free_space(file) : sync_log(file);
  }
  if (error != 0) return error;
  log->cut_end = 0;
  log->reusable = log->head;
  log->durable = log->tail;
  __atomic_store_n(&log->storage, is_durable ? FI_RDMO_LOG_IN_FILE_ : FI_RDMO_LOG_IN_MEMORY_,
                   __ATOMIC_RELEASE);
  if (!is_durable) __atomic_store_n(&log->durable, 0, __ATOMIC_RELEASE);
  return sync_log(file);
}

/* Closing would leave the locks to a forked child that still has the descriptors. */
static void let_go(struct fi_rdmo_log_file* file) {
  const struct flock all = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
  if (file->log != NULL) munmap(file->log, file->bytes);
  file->log = NULL;
  for (int which = kMapped; which >= kOwner; --which) {
    if (file->descriptors_[which] < 0) continue;
    fcntl(file->descriptors_[which], F_OFD_SETLK, &all);
    close(file->descriptors_[which]);
    file->descriptors_[which] = -1;
  }
}

/* Under a reader, the file's owner may truncate the log or reuse its space, which looks like damage. */
static int survey_at_rest(const struct fi_rdmo_log_file* file, struct rdmo_survey* survey) {
  const struct fi_rdmo_log* log = file->log;
  for (;;) {
    const uint64_t head = fi_rdmo_log_head(log);
    const uint64_t tail = fi_rdmo_log_tail(log);
    const uint64_t reusable = __atomic_load_n(&log->reusable, __ATOMIC_ACQUIRE);
    const uint64_t truncations = __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE);
    const int error = rdmo_survey_log(log, file->bytes, survey);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (error == 0 || (head == fi_rdmo_log_head(log) && tail <= fi_rdmo_log_tail(log) &&
                       reusable == __atomic_load_n(&log->reusable, __ATOMIC_ACQUIRE) &&
                       truncations == __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE)))
      return error;
  }
}

/* Recovery believes the durable position over a tail that lies before it. A reader gets such a header of its
 * own. */
static int show_recovered_tail(const struct fi_rdmo_log_file* file) {
  struct fi_rdmo_log* log = file->log;
  const uint64_t durable = __atomic_load_n(&log->durable, __ATOMIC_ACQUIRE);
  if (!(log->flags & FI_RDMO_LOG_CHECKED) || fi_rdmo_log_tail(log) >= durable ||
      __atomic_load_n(&log->durable, __ATOMIC_ACQUIRE) != durable)
    return 0;
  if (mmap(log, sizeof *log, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file->descriptors_[kMapped],
           0) == MAP_FAILED)
    return last_error();
  log->tail = durable;
  return 0;
}

static int open_or_create(const char* path, size_t capacity, uint32_t flags, struct fi_rdmo_log_file* file) {
  const bool writable = !(flags & FI_RDMO_LOG_READ_ONLY);
  const int mode = (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  file->descriptors_[kMapped] = open(path, mode);
  if (file->descriptors_[kMapped] < 0 && errno == ENOENT && writable && capacity != 0) {
    const int error = create(path, capacity, flags);
    if (error != 0) return error;
    file->descriptors_[kMapped] = open(path, mode);
  }
  if (file->descriptors_[kMapped] < 0) return last_error();
  /* Whoever made the file may have been killed before its name was durable. */
  const int error = writable ? sync_directory_of(path) : 0;
  return error != -EACCES ? error : 0;
}

static int open_log(const char* path, size_t capacity, uint32_t flags, struct fi_rdmo_log_file* file) {
  const bool writable = !(flags & FI_RDMO_LOG_READ_ONLY);
  struct rdmo_survey survey;
  int error = open_or_create(path, capacity, flags, file);
  if (error == 0) error = map(file, writable);
  if (error != 0) return error;
  error = survey_at_rest(file, &survey);
  file->end = survey.end;
  file->torn = survey.torn;
  if (!writable && (error == 0 || error == -FI_RDMO_EDAMAGED)) {
    const int shown = show_recovered_tail(file);
    return shown != 0 ? shown : error;
  }
  if (error != 0) return error;
  /* A file of format 1 may be sparse, and stays so. */
  if (!(file->log->flags & FI_RDMO_LOG_CHECKED)) return 0;
  error = reserve(file->descriptors_[kOwner], file->bytes);
  return error != 0 ? error : recover(file, &survey);
}

int fi_rdmo_log_open(const char* path, size_t capacity, uint32_t flags, struct fi_rdmo_log_file* file) {
  if (file == NULL) return -FI_EINVAL;
  *file = (struct fi_rdmo_log_file){.descriptors_ = {-1, -1}};
  const int error = path != NULL ? open_log(path, capacity, flags, file) : -FI_EINVAL;
  /* The records before the damage can still be read. */
  if (error != 0 && !(error == -FI_RDMO_EDAMAGED && (flags & FI_RDMO_LOG_READ_ONLY))) let_go(file);
  return error;
}

/* A log whose truncation is not finished stays marked as open, so that recovery finishes it. */
static int finish(const struct fi_rdmo_log_file* file) {
  struct fi_rdmo_log* log = file->log;
  const int error = sync_log(file);
  if (log->storage == FI_RDMO_LOG_IN_MEMORY_ || !(log->flags & FI_RDMO_LOG_CHECKED)) return error;
  if (error != 0) log->storage = FI_RDMO_LOG_SYNC_FAILED_;
  if (log->storage == FI_RDMO_LOG_SYNC_FAILED_) return error != 0 ? error : -FI_EIO;
  log->durable = log->tail;
  if (log->cut_end == 0) __atomic_store_n(&log->storage, FI_RDMO_LOG_IN_MEMORY_, __ATOMIC_RELEASE);
  return sync_log(file);
}

int fi_rdmo_log_close(struct fi_rdmo_log_file* file) {
  if (file == NULL || file->log == NULL) return -FI_EINVAL;
  const int error = file->descriptors_[kOwner] >= 0 ? finish(file) : 0;
  let_go(file);
  return error;
}
