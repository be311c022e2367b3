/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * The client writes a payload and, without waiting, announces it with a small fenced operation, which would
 * overtake a large write if it could. The server checks the payload the moment it sees the announcement.
 */
#include "shared.h"

enum Operation { kByAppend, kByWrite, kBySend };

static ssize_t announce(struct ft_session* session, const struct ft_region* signal,
                        const struct iovec* round) {
  const uint64_t flags = FI_FENCE | FI_COMPLETION;
  if (session->options.operation == kBySend) {
    const struct fi_msg message = {.msg_iov = round, .iov_count = 1, .addr = session->peer};
    return fi_sendmsg(session->ep, &message, flags);
  }
  const struct fi_rma_iov place = {signal->address, round->iov_len, signal->key};
  const struct fi_msg_rma message = {
      .msg_iov = round, .iov_count = 1, .addr = session->peer, .rma_iov = &place, .rma_iov_count = 1};
  return fi_writemsg(session->ep, &message,
                     session->options.operation == kByAppend ? flags | FI_RDMO_APPEND : flags);
}

static void await_announcement(struct ft_session* session, const struct ft_region* signal, uint64_t round) {
  uint64_t seen = 0;
  switch (session->options.operation) {
    case kByAppend:
      ft_consume(session, (struct fi_rdmo_log*)signal->memory, &round, sizeof round);
      break;
    case kByWrite:
      while (__atomic_load_n((uint64_t*)signal->memory, __ATOMIC_ACQUIRE) != round) ft_pause(session);
      break;
    default:
      ft_receive(session, &seen, sizeof seen);
      ft_verify(&seen, &round, sizeof round, "the announcement");
  }
}

static void test_fence(struct ft_session* session, size_t size) {
  const bool by_append = session->options.operation == kByAppend;
  struct ft_region payload = ft_share(session, size + 1, NULL);
  struct ft_region signal =
      ft_share(session, ft_log_bytes(4, sizeof(uint64_t)), by_append ? ft_prepare_ring : NULL);
  unsigned char* pattern = ft_pattern(size);
  for (uint64_t round = 1; round <= session->options.iterations; ++round) {
    const unsigned char* data = ft_record(pattern, round);
    if (ft_is_client(session)) {
      const struct iovec number = {&round, sizeof round};
      FT_POST(session,
              fi_write(session->ep, data, size, NULL, session->peer, payload.address, payload.key, NULL));
      FT_POST(session, announce(session, &signal, &number));
      ft_await(session, 2);
    } else {
      await_announcement(session, &signal, round);
      ft_verify(payload.memory, data, size, "the payload before the fence");
    }
    ft_sync(session);
  }
  free(pattern);
  ft_unshare(session, &signal);
  ft_unshare(session, &payload);
}

int main(int argc, char** argv) {
  static const char* const kOperations[] = {"append", "write", "send", NULL};
  static const size_t kSizes[] = {8, 4096, 32769, 2 << 20};
  const struct ft_program program = {"Checks that an operation with FI_FENCE never overtakes a write.",
                                     kOperations, kSizes, FT_COUNT(kSizes)};
  return ft_main(argc, argv, &program, test_fence);
}
