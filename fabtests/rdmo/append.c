/* SPDX-License-Identifier: BSD-2-Clause */

/* The client appends records to the server's memory in each of the API's forms; the server checks them. */
#include "shared.h"

enum Operation { kAppend, kData, kWrite, kBatch, kFetch, kPointer };

/* The ring is smaller than what the client keeps in flight, so appends wait for releases. */
enum { kInFlight = 16, kBatchRecords = 3, kRingRecords = 8 };

static size_t records_per_call(const struct ft_session* session) {
  return session->options.operation == kBatch ? kBatchRecords : 1;
}

static ssize_t post_write(struct ft_session* session, const struct ft_region* log, unsigned char* pattern,
                          size_t size, size_t first) {
  const size_t count = records_per_call(session);
  struct iovec records[kBatchRecords];
  struct fi_rma_iov pieces[kBatchRecords];
  for (size_t i = 0; i < count; ++i) {
    records[i] = (struct iovec){ft_record(pattern, first + i), size};
    pieces[i] = (struct fi_rma_iov){log->address, size, log->key};
  }
  const struct fi_msg_rma message = {.msg_iov = records,
                                     .iov_count = count,
                                     .addr = session->peer,
                                     .rma_iov = pieces,
                                     .rma_iov_count = count};
  return fi_writemsg(session->ep, &message, FI_RDMO_APPEND | FI_COMPLETION);
}

static ssize_t post_append(struct ft_session* session, const struct ft_region* log, unsigned char* pattern,
                           size_t size, size_t call) {
  const void* record = ft_record(pattern, call);
  switch (session->options.operation) {
    case kAppend:
      return fi_rdmo_append(session->ep, record, size, NULL, session->peer, log->address, log->key, NULL);
    case kData:
      return fi_rdmo_appenddata(session->ep, record, size, NULL, call, session->peer, log->address, log->key,
                                NULL);
    default:
      return post_write(session, log, pattern, size, call * records_per_call(session));
  }
}

static void produce(struct ft_session* session, const struct ft_region* log, unsigned char* pattern,
                    size_t size) {
  const size_t calls = session->options.iterations;
  for (size_t call = 0; call < calls; ++call) {
    if (call >= kInFlight) ft_await(session, 1);
    FT_POST(session, post_append(session, log, pattern, size, call));
  }
  ft_await(session, calls < kInFlight ? calls : kInFlight);
}

static void await_notification(struct ft_session* session, struct fi_rdmo_log* log, size_t index) {
  const struct fi_cq_err_entry entry = ft_next(session, session->rx_cq);
  size_t length = 0;
  if (entry.err != 0 || !(entry.flags & FI_REMOTE_CQ_DATA) || entry.data != index) {
    ft_fail("notification %zu is wrong", index);
  }
  if (!fi_rdmo_log_peek(log, &length)) ft_fail("notification %zu came before its record", index);
}

static void consume(struct ft_session* session, struct fi_rdmo_log* log, unsigned char* pattern,
                    size_t size) {
  const size_t records = session->options.iterations * records_per_call(session);
  for (size_t i = 0; i < records; ++i) {
    if (session->options.operation == kData) await_notification(session, log, i);
    ft_consume(session, log, ft_record(pattern, i), size);
  }
}

static void test_ring(struct ft_session* session, unsigned char* pattern, size_t size) {
  struct ft_region ring = ft_share(session, ft_log_bytes(kRingRecords, size), ft_prepare_ring);
  struct fi_rdmo_log* log = (struct fi_rdmo_log*)ring.memory;
  if (ft_is_client(session)) {
    produce(session, &ring, pattern, size);
  } else {
    consume(session, log, pattern, size);
  }
  ft_sync(session);
  if (log && fi_rdmo_log_head(log) != fi_rdmo_log_tail(log)) ft_fail("the log has more than was appended");
  ft_unshare(session, &ring);
}

static void test_fetch(struct ft_session* session, unsigned char* pattern, size_t size) {
  const size_t count = session->options.iterations;
  struct ft_region log = ft_share(session, ft_log_bytes(count, size), ft_prepare_log);
  uint64_t* positions = ft_allocate(count * sizeof *positions);
  if (ft_is_client(session)) {
    for (size_t i = 0; i < count; ++i) {
      FT_POST(session, fi_rdmo_fetch_append(session->ep, ft_record(pattern, i), size, NULL, &positions[i],
                                            NULL, session->peer, log.address, log.key, NULL));
    }
    ft_await(session, count);
    ft_send(session, positions, count * sizeof *positions);
  } else {
    ft_receive(session, positions, count * sizeof *positions);
    uint64_t position = 0;
    for (size_t i = 0; i < count; ++i) {
      size_t length = 0;
      if (positions[i] != position) ft_fail("record %zu was given a wrong position", i);
      const void* record = fi_rdmo_log_read((struct fi_rdmo_log*)log.memory, &position, &length);
      if (!record || length != size) ft_fail("record %zu is not at its position", i);
      ft_verify(record, ft_record(pattern, i), size, "a record");
    }
  }
  free(positions);
  ft_unshare(session, &log);
}

/* The region starts with the word, which points just past itself. */
static void test_pointer(struct ft_session* session, unsigned char* pattern, size_t size) {
  const size_t count = session->options.iterations;
  struct ft_region region = ft_share(session, sizeof(uint64_t) + count * size + 1, NULL);
  uint64_t* word = (uint64_t*)region.memory;
  if (word) *word = region.address + sizeof *word;
  ft_sync(session);
  if (ft_is_client(session)) {
    for (size_t i = 0; i < count; ++i) {
      FT_POST(session, fi_atomic(session->ep, ft_record(pattern, i), size, NULL, session->peer,
                                 region.address, region.key, FI_UINT8, FI_RDMO_OP_APPEND_PTR, NULL));
    }
    ft_await(session, count);
  }
  ft_sync(session);
  if (word) {
    if (*word != region.address + sizeof *word + count * size)
      ft_fail("the word is not past the last record");
    for (size_t i = 0; i < count; ++i) {
      ft_verify(region.memory + sizeof *word + i * size, ft_record(pattern, i), size, "a record");
    }
  }
  ft_unshare(session, &region);
}

static void test_append(struct ft_session* session, size_t size) {
  unsigned char* pattern = ft_pattern(size);
  if (session->options.operation == kFetch) {
    test_fetch(session, pattern, size);
  } else if (session->options.operation == kPointer) {
    test_pointer(session, pattern, size);
  } else {
    test_ring(session, pattern, size);
  }
  free(pattern);
}

int main(int argc, char** argv) {
  static const char* const kOperations[] = {"append", "data", "write", "batch", "fetch", "pointer", NULL};
  static const size_t kSizes[] = {0, 1, 64, 257, 1025, 8193, 32768, 32769, 300000};
  const struct ft_program program = {"Appends records to the server's log.", kOperations, kSizes,
                                     FT_COUNT(kSizes)};
  return ft_main(argc, argv, &program, test_append);
}
