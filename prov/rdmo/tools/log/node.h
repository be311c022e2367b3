/* SPDX-License-Identifier: BSD-2-Clause */

/* An endpoint with one queue, and sleeping on it. A call that fails says why, and exits. */
#ifndef RDMO_LOG_NODE_H
#define RDMO_LOG_NODE_H

#include <poll.h>
#include <rdma/fi_ext_rdmo.h>

#include "commands.h"

struct node {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* ep;
  int wait_fd;
};

/* The provider's offer for an endpoint that is at this address, with FI_SOURCE, or else talks to it. */
struct fi_info* find_offer(const struct address* address, uint64_t flags, uint32_t address_format);

/* Takes the offer. The endpoint is not enabled yet. */
void open_node(struct node* node, struct fi_info* offer);
void close_node(struct node* node);

/* Exits if a call has failed, with the provider's warning about it if there is one. */
void check_call(ssize_t result, const char* what);
/* Passes on the provider's warning, if it has given one since the last call. */
void say_warning(void);

/* Sleeps until the queue may have an entry or one of `others` is ready. -1 is no limit. */
enum { kMostOthers = 2 };
void sleep_on(struct node* node, struct pollfd* others, int count, int wait_ms);

/* From now on SIGINT and SIGTERM only make this descriptor readable. */
int watch_stop_signals(void);

#endif /* RDMO_LOG_NODE_H */
