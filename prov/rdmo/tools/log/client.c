/* SPDX-License-Identifier: BSD-2-Clause */
#include "client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "terminal.h"

enum { kFetchBytes = 1 << 20, kSliceMs = 250, kShortestPauseMs = 10, kDefaultTimeoutS = 30 };
enum { kStartMs = 700 }; /* for a server that was started just before us */

static void fail(struct client* client, int error, uint64_t number, const char* why) {
  struct outcome* outcome = &client->outcome;
  if (outcome->error != 0) return;
  outcome->error = error;
  outcome->number = number;
  /* The user knows of no pieces, and has named the peer. */
  if (strncmp(why, "piece ", strlen("piece ")) == 0) why = strchr(why, ':') + 2;
  const char* peer = strstr(why, " (peer ");
  (void)snprintf(outcome->why, sizeof outcome->why, "%.*s",
                 (int)(peer != NULL ? (size_t)(peer - why) : strlen(why)), why);
}

/* Time is counted in slices, so that the time for which we are stopped is not held against the server. */
static bool wait_a_slice(struct client* client, int slice_ms) {
  if (client->patience_ms >= 0 && client->waited_ms >= client->patience_ms) {
    const char* cause = client->outcome.error != 0 ? text(" (%s)", client->outcome.why) : "";
    client->outcome.error = 0;
    fail(client, ETIME, 0,
         text("the server has not answered for %" PRId64 " s%s", client->patience_ms / 1000, cause));
    return false;
  }
  const int64_t began = now_ms();
  client->sleep(client, slice_ms);
  const int64_t slept = now_ms() - began;
  client->waited_ms += slept < kSliceMs ? slept : kSliceMs;
  return true;
}

void begin(struct client* client) { client->outcome.error = 0; }

void posted(struct client* client, ssize_t result) {
  if (result == 0) ++client->pending;
  if (result != 0) fail(client, (int)-result, 0, fi_strerror((int)-result));
}

int complete(struct client* client) {
  struct fid_cq* cq = client->node.cq;
  while (client->pending > 0) {
    struct fi_cq_entry entry;
    struct fi_cq_err_entry failure = {0};
    const ssize_t count = fi_cq_read(cq, &entry, 1);
    if (count == 1) {
      --client->pending;
      client->waited_ms = 0;
    } else if (count == -FI_EAVAIL && fi_cq_readerr(cq, &failure, 0) == 1) {
      --client->pending;
      fail(client, failure.err, failure.data,
           fi_cq_strerror(cq, failure.prov_errno, failure.err_data, NULL, 0));
    } else if (!wait_a_slice(client, client->patience_ms >= 0 ? kSliceMs : -1)) {
      break;
    }
  }
  return client->outcome.error;
}

int request(struct client* client, ssize_t result) {
  begin(client);
  posted(client, result);
  return complete(client);
}

int fetch(struct client* client, struct fi_rdmo_log_mark from, int wait_ms, uint32_t flags) {
  for (size_t bytes = kFetchBytes;; bytes = client->outcome.number) {
    if (client->records_bytes < bytes)
      client->records = resize(client->records, client->records_bytes = bytes);
    const int error =
        request(client, fi_rdmo_fetch_records(client->node.ep, client->records, bytes, from, wait_ms,
                                              client->server, 0, kLogKey, NULL, flags));
    if (error != FI_ETOOSMALL || client->outcome.number <= bytes) return error;
  }
}

bool is_absence(int error) {
  return error == FI_ECONNREFUSED || error == FI_ECONNRESET || error == FI_ETIMEDOUT;
}

bool pause_for_server(struct client* client) {
  const int64_t longer_ms = kShortestPauseMs + client->waited_ms / 4;
  const int64_t until = now_ms() + (longer_ms < kSliceMs ? longer_ms : kSliceMs);
  for (int64_t left = 0; (left = until - now_ms()) > 0;) {
    if (!wait_a_slice(client, (int)left)) return false;
  }
  return true;
}

void open_client(struct client* client, const struct address* server, void (*sleep)(struct client*, int)) {
  struct node* node = &client->node;
  *client = (struct client){.name = server->text, .sleep = sleep};
  /* A client has no regions for a worker to serve. */
  unsetenv("FI_RDMO_WORKER");
  unsetenv("FI_RDMO_WORKER_REQUIRED");
  open_node(node, find_offer(server, 0, FI_FORMAT_UNSPEC));
  check_call(fi_enable(node->ep), "cannot open an endpoint");
  if (fi_av_insert(node->av, node->info->dest_addr, 1, &client->server, 0, NULL) != 1)
    check_call(-FI_EINVAL, server->text);
  /* The provider has refused a bad value by now. */
  const char* timeout = getenv("FI_RDMO_TIMEOUT");
  const long seconds = timeout != NULL ? strtol(timeout, NULL, 10) : 0;
  client->patience_ms = (seconds > 0 ? seconds : kDefaultTimeoutS) * 1000;
  int error = 0;
  do {
    error = request(client, fi_rdmo_query(node->ep, &client->state, client->server, 0, kLogKey, NULL));
  } while (is_absence(error) && client->waited_ms < kStartMs && pause_for_server(client));
  if (error == FI_EACCES || error == FI_EINVAL)
    quit(kFailure, "%s: that service has no log: %s", client->name, client->outcome.why);
  if (error != 0) quit(kFailure, "%s: %s", client->name, client->outcome.why);
}
