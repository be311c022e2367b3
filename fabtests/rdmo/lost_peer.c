/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Runs until somebody cuts the link between the two sides, and passes if everything outstanding then ends in
 * a connection error. Each side has a directed receive posted that the other never answers.
 */
#include <rdma/fi_tagged.h>
#include <stdio.h>

#include "shared.h"

enum Operation { kWriting, kIdle };

enum { kWritesInFlight = 8 };

static void expect_lost(int error, const char* what) {
  if (error != FI_ETIMEDOUT && error != FI_ECONNRESET && error != FI_ECONNREFUSED) {
    ft_fail("%s ended in \"%s\", not in a connection error", what, fi_strerror(error));
  }
  printf("%s: %s\n", what, fi_strerror(error));
}

static void post_write(struct ft_session* session, const struct ft_region* region, const void* data,
                       size_t size) {
  FT_POST(session,
          fi_write(session->ep, data, size, NULL, session->peer, region->address, region->key, NULL));
}

static void write_until_lost(struct ft_session* session, const struct ft_region* region, size_t size) {
  /* Successes renew the session's deadline, so a link that is never cut needs a limit of its own. */
  const time_t limit = session->deadline;
  unsigned char* data = ft_pattern(size);
  int error = 0;
  for (size_t i = 0; i < kWritesInFlight; ++i) post_write(session, region, data, size);
  while ((error = ft_next(session, session->tx_cq).err) == 0) {
    if (session->deadline - (time_t)session->options.timeout_s > limit) ft_fail("nobody cut the link");
    post_write(session, region, data, size);
  }
  expect_lost(error, "a write");
  for (size_t i = 1; i < kWritesInFlight; ++i) expect_lost(ft_next(session, session->tx_cq).err, "a write");
  free(data);
}

int main(int argc, char** argv) {
  static const char* const kOperations[] = {"write", "idle", NULL};
  const struct ft_program program = {"Waits for the link to be cut, and checks that every operation fails.",
                                     kOperations, NULL, 0};
  const struct ft_options options = ft_parse_options(argc, argv, &program);
  const size_t size = options.size == SIZE_MAX ? 4096 : options.size;
  struct ft_session session;
  ft_open(&session, &options);
  const struct ft_region region = ft_share(&session, size + 1, NULL);
  FT_POST(&session, fi_trecv(session.ep, NULL, 0, NULL, session.peer, 0, 0, NULL));
  ft_sync(&session);
  puts("connected");

  if (ft_is_client(&session) && options.operation == kWriting) write_until_lost(&session, &region, size);
  expect_lost(ft_next(&session, session.rx_cq).err, "the receive");

  if (region.mr) FT_CHECK(fi_close(&region.mr->fid));
  free(region.memory);
  /* The peer may not have confirmed our last message before it fell silent. */
  const int closed = fi_close(&session.ep->fid);
  if (closed != -FI_ETIMEDOUT) ft_check(closed, "fi_close");
  session.ep = NULL;
  ft_close(&session);
  return EXIT_SUCCESS;
}
