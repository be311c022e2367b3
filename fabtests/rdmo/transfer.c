/* SPDX-License-Identifier: BSD-2-Clause */

/* Waiting, control messages and checked data. */
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "shared.h"

/* Records start at this many different offsets into the pattern. */
enum { kShifts = 251 };

void ft_fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

void ft_check(ssize_t result, const char* what) {
  if (result == 0) return;
  const int error = (int)-result;
  fprintf(stderr, "error: %.*s: %s\n", (int)strcspn(what, "("), what, fi_strerror(error));
  exit(error == FI_ENODATA || error == FI_ENOSYS ? error : EXIT_FAILURE);
}

static time_t now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

void ft_renew_deadline(struct ft_session* session) {
  session->deadline = now_s() + (time_t)session->options.timeout_s;
}

void ft_pause(struct ft_session* session) {
  (void)fi_cq_read(session->tx_cq, NULL, 0);
  if (now_s() > session->deadline) ft_fail("no progress in %zu s", session->options.timeout_s);
  sched_yield();
}

struct fi_cq_err_entry ft_next(struct ft_session* session, struct fid_cq* cq) {
  struct fi_cq_tagged_entry done;
  ssize_t result = 0;
  while ((result = fi_cq_read(cq, &done, 1)) == -FI_EAGAIN) ft_pause(session);
  ft_renew_deadline(session);
  if (result == 1) {
    return (struct fi_cq_err_entry){
        .op_context = done.op_context, .flags = done.flags, .len = done.len, .data = done.data};
  }
  struct fi_cq_err_entry failed = {0};
  if (result != -FI_EAVAIL || fi_cq_readerr(cq, &failed, 0) != 1) ft_fail("cannot read a completion queue");
  return failed;
}

static struct fi_cq_err_entry next_success(struct ft_session* session, struct fid_cq* cq) {
  const struct fi_cq_err_entry entry = ft_next(session, cq);
  if (entry.err != 0) {
    char why[256];
    ft_fail("an operation failed: %s (%s)", fi_strerror(entry.err),
            fi_cq_strerror(cq, entry.prov_errno, entry.err_data, why, sizeof why));
  }
  return entry;
}

void ft_await(struct ft_session* session, size_t count) {
  for (size_t i = 0; i < count; ++i) next_success(session, session->tx_cq);
}

void ft_send(struct ft_session* session, const void* message, size_t bytes) {
  int context = 0;
  FT_POST(session, fi_send(session->ep, message, bytes, NULL, session->peer, &context));
  if (next_success(session, session->tx_cq).op_context != &context) ft_fail("a stray transmit completion");
}

void ft_receive(struct ft_session* session, void* message, size_t bytes) {
  int context = 0;
  FT_POST(session, fi_recv(session->ep, message, bytes, NULL, session->peer, &context));
  const struct fi_cq_err_entry entry = next_success(session, session->rx_cq);
  if (entry.op_context != &context) ft_fail("a stray receive completion");
  if (entry.len != bytes) ft_fail("a message has %zu bytes, not %zu", entry.len, bytes);
}

void ft_sync(struct ft_session* session) {
  char token = 0;
  if (ft_is_client(session)) ft_send(session, &token, sizeof token);
  ft_receive(session, &token, sizeof token);
  if (!ft_is_client(session)) ft_send(session, &token, sizeof token);
}

void* ft_allocate(size_t bytes) {
  void* memory = NULL;
  if (posix_memalign(&memory, FI_RDMO_LOG_ALIGN, bytes + 1) != 0) ft_fail("cannot allocate %zu bytes", bytes);
  return memset(memory, 0, bytes);
}

void ft_fill(void* memory, size_t bytes) {
  unsigned char* next = memory;
  uint32_t state = 1;
  for (size_t i = 0; i < bytes; ++i) {
    state = state * 1664525 + 1013904223;
    next[i] = state >> 24;
  }
}

unsigned char* ft_pattern(size_t size) {
  unsigned char* pattern = ft_allocate(size + kShifts);
  ft_fill(pattern, size + kShifts);
  return pattern;
}

unsigned char* ft_record(unsigned char* pattern, size_t index) { return pattern + index % kShifts; }

void ft_verify(const void* actual, const void* expected, size_t bytes, const char* what) {
  const unsigned char* have = actual;
  const unsigned char* want = expected;
  if (memcmp(have, want, bytes) == 0) return;
  size_t at = 0;
  while (at + 1 < bytes && have[at] == want[at]) ++at;
  ft_fail("%s: byte %zu of %zu is 0x%02x, not 0x%02x", what, at, bytes, have[at], want[at]);
}

void ft_prepare_log(void* memory, size_t bytes) {
  FT_CHECK(fi_rdmo_log_init(memory, bytes, FI_RDMO_LOG_FRAMED));
}

void ft_prepare_ring(void* memory, size_t bytes) {
  FT_CHECK(fi_rdmo_log_init(memory, bytes, FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT));
}

/* A frame adds a length word and pads to 8. */
size_t ft_log_bytes(size_t records, size_t size) { return fi_rdmo_log_size(records * (size + 16)); }

void ft_consume(struct ft_session* session, struct fi_rdmo_log* log, const void* expected, size_t size) {
  const void* record = NULL;
  size_t length = 0;
  while (!(record = fi_rdmo_log_peek(log, &length))) ft_pause(session);
  ft_renew_deadline(session);
  if (length != size) ft_fail("a record has %zu bytes, not %zu", length, size);
  ft_verify(record, expected, size, "a record");
  fi_rdmo_log_release(log, length);
}
