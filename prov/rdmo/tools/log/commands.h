/* SPDX-License-Identifier: BSD-2-Clause */

/* The commands of rdmo-log(1). Each returns if it has succeeded, and exits otherwise. */
#ifndef RDMO_LOG_COMMANDS_H
#define RDMO_LOG_COMMANDS_H

#include <stdbool.h>
#include <stdint.h>

/* The log is at address 0 of the region with this key. */
enum { kLogKey = 1 };

struct address {
  const char* text; /* as it was typed */
  const char* host; /* NULL for all of this host's addresses */
  const char* port; /* in decimal, without leading zeros */
};

/* A capacity of 0 stands for the default. */
void serve_file(const char* path, const struct address* address, uint64_t capacity);
void append_input(const struct address* server);
void cat_server(const struct address* server, uint64_t from, bool follow);
void cat_file(const char* path, uint64_t from, bool follow);
void check_file(const char* path);

#endif /* RDMO_LOG_COMMANDS_H */
