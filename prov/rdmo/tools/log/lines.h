/* SPDX-License-Identifier: BSD-2-Clause */

/* Lines of standard input, laid out as a batch of appends takes them. */
#ifndef RDMO_LOG_LINES_H
#define RDMO_LOG_LINES_H

#include <rdma/fi_ext_rdmo.h>

struct lines {
  char* bytes; /* the whole lines without their newlines, and then the start of the next */
  size_t used;
  size_t unfinished; /* the bytes of that start */
  size_t size;
  struct fi_rma_iov* records; /* one for each whole line */
  size_t count;
  size_t room;
};

/* Reads once. Returns as read(2) does. The end of the input also ends a line that has begun. */
ssize_t read_lines(struct lines* lines);

/* Replaces the lines in `to` with the whole ones in `from`, which keeps the unfinished one. */
void move_lines(struct lines* from, struct lines* to);

#endif /* RDMO_LOG_LINES_H */
