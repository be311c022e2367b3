/* SPDX-License-Identifier: BSD-2-Clause */

/* Prints a log's records, from a server or from a file. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client.h"
#include "file.h"
#include "terminal.h"

enum { kFilePollMs = 50 };

/* ---- The output ---- */

static _Noreturn void quit_on_output(void) { quit(kFailure, "cannot write the output: %s", strerror(errno)); }

/* A terminal may be showing the records too, even behind a pipe. */
static bool output_is_file(void) {
  struct stat status;
  return fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
}

static void print_record(const struct fi_rdmo_record* record, uint32_t log_flags) {
  static uint64_t count;
  if (fwrite(record->data, 1, record->len, stdout) != record->len) quit_on_output();
  if ((log_flags & FI_RDMO_LOG_FRAMED) && putchar('\n') == EOF) quit_on_output();
  if (++count % 1024 == 0 && progress_is_due() && output_is_file())
    show_progress("%" PRIu64 " records, up to position %" PRIu64, count, record->end.position);
}

static void flush_output(void) {
  if (fflush(stdout) != 0) quit_on_output();
}

/* A follower whose reader has gone ends as its next write would, without waiting for a record. */
static void check_reader(const struct pollfd* output) {
  if (output->revents == 0) return;
  (void)raise(SIGPIPE);
  errno = EPIPE;
  quit_on_output();
}

/* ---- From a server ---- */

static void sleep_for_server(struct client* client, int wait_ms) {
  struct pollfd output = {STDOUT_FILENO, 0, 0};
  sleep_on(&client->node, &output, 1, wait_ms);
  check_reader(&output);
}

static void fetch_patiently(struct client* client, struct fi_rdmo_log_mark mark, bool follow) {
  static uint32_t flags = FI_RDMO_FETCH_DURABLE;
  bool has_told = false;
  for (int error = 0; (error = fetch(client, mark, follow ? -1 : 0, flags)) != 0;) {
    /* Another program may serve a log that is in no file. */
    if (error == FI_EOPNOTSUPP && flags != 0) {
      flags = 0;
      continue;
    }
    quit_on_position(client->name, error, mark.position, client->outcome.number);
    if (follow && is_absence(error) && !has_told)
      say("%s: %s; waiting for the server", client->name, client->outcome.why);
    has_told = true;
    if (!is_absence(error) || !pause_for_server(client))
      quit(kFailure, "%s: %s", client->name, client->outcome.why);
  }
}

void cat_server(const struct address* server, uint64_t from, bool follow) {
  struct client client;
  struct fi_rdmo_log_mark mark = {from, 0};
  open_client(&client, server, sleep_for_server);
  if (follow) client.patience_ms = -1;
  for (bool goes_on = true; goes_on;) {
    fetch_patiently(&client, mark, follow);
    const struct fi_rdmo_records* records = client.records;
    for (struct fi_rdmo_record record = {0}; fi_rdmo_records_next(records, &record);)
      print_record(&record, records->log.flags);
    flush_output();
    mark = records->end;
    goes_on = follow ? !(records->log.closed && mark.position == records->log.tail)
                     : records->count != 0 && mark.position < client.state.tail;
  }
  close_node(&client.node);
}

/* ---- From a file ---- */

/* As fi_rdmo_log_next, but the data is a copy, since the file's owner may overwrite it while we print. */
static int copy_next(const struct fi_rdmo_log* log, struct fi_rdmo_log_mark* mark,
                     struct fi_rdmo_record* record) {
  static char* copy;
  static size_t size;
  for (const struct fi_rdmo_log_mark start = *mark;; *mark = start) {
    const uint64_t truncations = __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE);
    const int found = fi_rdmo_log_next(log, mark, record);
    if (found != 1) return found;
    if (size <= record->len) copy = resize(copy, size = record->len + 1);
    record->data = memcpy(copy, record->data, record->len);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    const bool is_released = (log->flags & FI_RDMO_LOG_RING) && fi_rdmo_log_head(log) > record->position;
    if (!is_released && __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE) == truncations) return 1;
  }
}

void cat_file(const char* path, uint64_t from, bool follow) {
  struct fi_rdmo_log_file file;
  struct fi_rdmo_log_mark mark = {from, 0};
  struct fi_rdmo_record record;
  const bool is_damaged = open_to_read(path, &file) != 0;
  const struct fi_rdmo_log* log = file.log;
  for (;;) {
    const bool was_closed = __atomic_load_n(&log->closed, __ATOMIC_ACQUIRE) != 0;
    const int found = copy_next(log, &mark, &record);
    if (found == 1 && !follow && !is_damaged && record.position >= file.end) break;
    if (found == 1) {
      print_record(&record, log->flags);
      continue;
    }
    const uint64_t position = mark.position == FI_RDMO_LOG_AT_HEAD ? fi_rdmo_log_head(log) : mark.position;
    if (is_damaged && position == file.end) quit_on_file(path, &file, FI_RDMO_EDAMAGED);
    /* A torn end was never durable, and the next owner drops it. */
    const bool is_torn = file.torn != 0 && position == file.end && found != -FI_RDMO_EDIVERGED;
    if (found < 0 && !is_torn) {
      const uint64_t end = found == -FI_RDMO_ERELEASED ? fi_rdmo_log_head(log) : fi_rdmo_log_tail(log);
      quit_on_position(path, -found, position, found == -FI_RDMO_EDAMAGED ? position : end);
      quit_on_file(path, &file, -found);
    }
    if (!follow || was_closed) break;
    struct pollfd output = {STDOUT_FILENO, 0, 0};
    flush_output();
    if (poll(&output, 1, kFilePollMs) > 0) check_reader(&output);
  }
  (void)fi_rdmo_log_close(&file);
}
