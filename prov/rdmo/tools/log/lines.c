/* SPDX-License-Identifier: BSD-2-Clause */
#include "lines.h"

#include <unistd.h>

#include "commands.h"
#include "terminal.h"

enum { kReadBytes = 256 << 10 };

static void make_room(struct lines* lines, size_t bytes) {
  if (lines->size - lines->used > bytes) return;
  lines->size = 2 * lines->used + bytes + 1;
  lines->bytes = resize(lines->bytes, lines->size);
}

static void add_bytes(struct lines* lines, const char* bytes, size_t count) {
  memmove(lines->bytes + lines->used, bytes, count);
  lines->used += count;
  lines->unfinished += count;
}

static void end_line(struct lines* lines) {
  if (lines->count == lines->room) {
    lines->room = 2 * lines->room + 1024;
    lines->records = resize(lines->records, lines->room * sizeof *lines->records);
  }
  lines->records[lines->count++] = (struct fi_rma_iov){0, lines->unfinished, kLogKey};
  lines->unfinished = 0;
}

ssize_t read_lines(struct lines* lines) {
  make_room(lines, kReadBytes);
  const char* at = lines->bytes + lines->used;
  const ssize_t count = read(STDIN_FILENO, lines->bytes + lines->used, kReadBytes);
  if (count == 0 && lines->unfinished != 0) end_line(lines);
  if (count <= 0) return count;
  const char* end = at + count;
  for (const char* newline = NULL; (newline = memchr(at, '\n', end - at)) != NULL; at = newline + 1) {
    add_bytes(lines, at, newline - at);
    end_line(lines);
  }
  add_bytes(lines, at, end - at);
  return count;
}

void move_lines(struct lines* from, struct lines* to) {
  const struct lines spare = {.bytes = to->bytes, .size = to->size, .records = to->records, .room = to->room};
  *to = *from;
  *from = spare;
  to->used -= to->unfinished;
  make_room(from, to->unfinished);
  add_bytes(from, to->bytes + to->used, to->unfinished);
  to->unfinished = 0;
}
