/* SPDX-License-Identifier: BSD-2-Clause */

/* Requests to a server's log, and waiting for them. */
#ifndef RDMO_LOG_CLIENT_H
#define RDMO_LOG_CLIENT_H

#include "node.h"

struct outcome {
  int error;
  uint64_t number; /* what the error says of the log */
  char why[256];
};

struct client {
  struct node node;
  const char* name;
  fi_addr_t server;
  /* The command's own way to sleep, by sleep_on, while it waits for the server. */
  void (*sleep)(struct client* client, int wait_ms);
  /* For how long the server may be away or silent, or -1. It is FI_RDMO_TIMEOUT at first. */
  int64_t patience_ms;
  int64_t waited_ms; /* since its last answer */
  size_t pending;
  struct outcome outcome;          /* the first failure since `begin` */
  struct fi_rdmo_log_state state;  /* of the last query or claim */
  struct fi_rdmo_records* records; /* of the last fetch */
  size_t records_bytes;
};

/* Exits unless the server answers a query. */
void open_client(struct client* client, const struct address* server, void (*sleep)(struct client*, int));

/* A round of requests: `begin`, `posted` with each one's result, and `complete`, which returns the first
 * error. Once the patience is spent that is ETIME, and the client is of no more use. */
void begin(struct client* client);
void posted(struct client* client, ssize_t result);
int complete(struct client* client);
/* A round of one request. */
int request(struct client* client, ssize_t result);

int fetch(struct client* client, struct fi_rdmo_log_mark from, int wait_ms, uint32_t flags);

/* May the request succeed once the server is back? */
bool is_absence(int error);
/* Waits a little. False, with the error ETIME, once the patience is spent. */
bool pause_for_server(struct client* client);

#endif /* RDMO_LOG_CLIENT_H */
