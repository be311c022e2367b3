/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Injected operations have no completions, so only a flush tells that they were applied.
 * A message that nobody has received is outstanding throughout, and must hold no flush up.
 */
#include <rdma/fi_tagged.h>

#include "shared.h"

enum Operation { kInjectAppends, kInjectWrites };

static void inject(struct ft_session* session, const struct ft_region* region, const void* record,
                   size_t size, size_t index) {
  if (session->options.operation == kInjectAppends) {
    FT_POST(session, fi_inject_atomic(session->ep, record, size, session->peer, region->address, region->key,
                                      FI_UINT8, FI_RDMO_OP_APPEND));
  } else {
    FT_POST(session, fi_inject_write(session->ep, record, size, session->peer, region->address + index * size,
                                     region->key));
  }
}

static void flush(struct ft_session* session, int expected_error) {
  int context = 0;
  FT_POST(session, fi_rdmo_flush(session->ep, session->peer, &context));
  const struct fi_cq_err_entry entry = ft_next(session, session->tx_cq);
  if (entry.op_context != &context) ft_fail("something other than the flush completed");
  if (entry.err != expected_error) {
    ft_fail("a flush ended in \"%s\", not \"%s\"", fi_strerror(entry.err), fi_strerror(expected_error));
  }
}

static void inject_and_flush(struct ft_session* session, const struct ft_region* region,
                             unsigned char* pattern, size_t size) {
  const struct fi_msg_tagged unreceived = {.addr = session->peer};
  FT_POST(session, fi_tsendmsg(session->ep, &unreceived, FI_MATCH_COMPLETE | FI_COMPLETION));

  for (size_t i = 0; i < session->options.iterations; ++i) {
    inject(session, region, ft_record(pattern, i), size, i);
  }
  flush(session, 0);

  const struct ft_region unknown = {.address = region->address, .key = ~region->key};
  inject(session, &unknown, ft_record(pattern, 1), size, 0);
  const struct fi_cq_err_entry refused = ft_next(session, session->tx_cq);
  if (refused.err != FI_EACCES || refused.op_context) ft_fail("the refused inject has no error entry");
  flush(session, FI_EACCES);
  flush(session, 0);
}

static void check_applied(struct ft_session* session, const struct ft_region* region, unsigned char* pattern,
                          size_t size) {
  const struct fi_rdmo_log* log = (struct fi_rdmo_log*)region->memory;
  const bool appended = session->options.operation == kInjectAppends;
  uint64_t position = 0;
  for (size_t i = 0; i < session->options.iterations; ++i) {
    size_t length = size;
    const void* record = appended ? fi_rdmo_log_read(log, &position, &length) : region->memory + i * size;
    if (!record || length != size) ft_fail("record %zu is missing after the flush", i);
    ft_verify(record, ft_record(pattern, i), size, "a record");
  }
  if (appended && position != fi_rdmo_log_tail(log)) ft_fail("the refused record is in the log");
}

static void test_flush(struct ft_session* session, size_t size) {
  const size_t limit = session->info->tx_attr->inject_size;
  if (size == 0 || size > limit) ft_fail("-S needs a number from 1 to %zu, the inject size", limit);
  const bool appended = session->options.operation == kInjectAppends;
  struct ft_region region = ft_share(session, ft_log_bytes(session->options.iterations + 1, size),
                                     appended ? ft_prepare_log : NULL);
  unsigned char* pattern = ft_pattern(size);
  char flushed = 0;
  if (ft_is_client(session)) {
    inject_and_flush(session, &region, pattern, size);
    FT_POST(session, fi_inject(session->ep, &flushed, sizeof flushed, session->peer));
    ft_await(session, 1);
  } else {
    ft_receive(session, &flushed, sizeof flushed);
    check_applied(session, &region, pattern, size);
    FT_POST(session, fi_trecv(session->ep, NULL, 0, NULL, session->peer, 0, 0, NULL));
    if (ft_next(session, session->rx_cq).err != 0) ft_fail("the waiting message was lost");
  }
  free(pattern);
  ft_unshare(session, &region);
}

int main(int argc, char** argv) {
  static const char* const kOperations[] = {"append", "write", NULL};
  static const size_t kSizes[] = {1, 8, 100, 256};
  const struct ft_program program = {"Injects operations, one with a wrong key, and flushes them.",
                                     kOperations, kSizes, FT_COUNT(kSizes)};
  return ft_main(argc, argv, &program, test_flush);
}
