/* SPDX-License-Identifier: BSD-2-Clause */
#include "file.h"

#include <inttypes.h>
#include <stdio.h>

#include "commands.h"
#include "terminal.h"

void quit_on_file(const char* path, const struct fi_rdmo_log_file* file, int error) {
  quit_on_position(path, error == FI_RDMO_EDAMAGED ? error : 0, file->end, file->end);
  switch (error) {
    case FI_EBUSY:
      quit(kFailure, "%s: the log has an owner: another server, or a worker that has not let go", path);
    case FI_EINVAL:
      quit(kFailure, "%s: it is no log, or is cut short, or its header or its framing is damaged", path);
    case FI_ENOSYS:
      quit(kFailure, "%s: the log has a newer format than this rdmo-log knows", path);
    case FI_ENOSPC:
      quit(kFailure, "%s: the file system has no room for a log of that size", path);
    case EFBIG:
      quit(kFailure, "%s: a log of that size is larger than the file system or ulimit -f allows", path);
    default:
      quit(kFailure, "%s: %s", path, strerror(error));
  }
}

void quit_on_position(const char* name, int error, uint64_t position, uint64_t number) {
  if (error == FI_RDMO_EDAMAGED)
    quit(kFailure, "%s: the record at position %" PRIu64 " is damaged", name, number);
  if (error == FI_RDMO_ENORECORD)
    quit(kFailure, "%s: no record starts at position %" PRIu64 "; the log ends at %" PRIu64, name, position,
         number);
  if (error == FI_RDMO_ERELEASED)
    quit(kFailure, "%s: position %" PRIu64 " has been released; the log starts at %" PRIu64, name, position,
         number);
  if (error == FI_RDMO_EDIVERGED)
    quit(kFailure, "%s: the log no longer has the records that were read, up to position %" PRIu64, name,
         position);
}

int open_to_read(const char* path, struct fi_rdmo_log_file* file) {
  const int error = -fi_rdmo_log_open(path, 0, FI_RDMO_LOG_READ_ONLY, file);
  if (error != 0 && error != FI_RDMO_EDAMAGED) quit_on_file(path, file, error);
  return error;
}

/* Returns where the count ends: at the file's `end`, unless its owner has truncated or released meanwhile. */
static uint64_t count_records(const struct fi_rdmo_log_file* file, uint64_t position, uint64_t* count) {
  size_t length = 0;
  while (position < file->end && fi_rdmo_log_read(file->log, &position, &length) != NULL) {
    if (++*count % 4096 == 0 && progress_is_due())
      show_progress("%" PRIu64 " records, %" PRIu64 "%%", *count, position / (file->end / 100 + 1));
  }
  return position;
}

void check_file(const char* path) {
  struct fi_rdmo_log_file file;
  uint64_t count = 0;
  if (progress_is_due()) show_progress("checking %s", path);
  const int error = open_to_read(path, &file);
  if (error != 0) quit_on_file(path, &file, error);
  const struct fi_rdmo_log* log = file.log;
  const uint64_t head = fi_rdmo_log_head(log);
  const uint64_t end = count_records(&file, head, &count);
  clear_progress();
  if (log->flags & FI_RDMO_LOG_FRAMED) {
    printf("ok: %" PRIu64 " record%s", count, count == 1 ? "" : "s");
  } else {
    printf("ok: a stream of bytes");
  }
  printf(" from position %" PRIu64 " to %" PRIu64 ", capacity %" PRIu64, head, end, log->capacity);
  if (log->flags & FI_RDMO_LOG_CHECKED) {
    printf(", durable to %" PRIu64 ", epoch %" PRIu64 "%s", log->durable < end ? log->durable : end,
           log->epoch, log->closed ? ", closed" : "");
  } else {
    printf("; format 1 has no checksums, so the data was not checked");
  }
  if (file.torn != 0) printf("; recovery will drop a torn end of %" PRIu64 " bytes", file.torn);
  if (log->storage == FI_RDMO_LOG_SYNC_FAILED_)
    printf("; a sync has failed, so later records may not be on storage");
  printf("\n");
  (void)fi_rdmo_log_close(&file);
}
