/* SPDX-License-Identifier: BSD-2-Clause */

/* What the user sees on standard error: a line for each message, and on a terminal one line of progress. */
#ifndef RDMO_LOG_TERMINAL_H
#define RDMO_LOG_TERMINAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { kFailure = 1, kBadUsage = 2 };

void say(const char* format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void quit(int status, const char* format, ...) __attribute__((format(printf, 2, 3)));

/* True on a terminal, at most ten times a second, while we are in its foreground. */
bool progress_is_due(void);
void show_progress(const char* format, ...) __attribute__((format(printf, 1, 2)));
void clear_progress(void);

/* These exit if memory has run out. */
char* text(const char* format, ...) __attribute__((format(printf, 1, 2)));
void* resize(void* memory, size_t bytes);

int64_t now_ms(void);

#endif /* RDMO_LOG_TERMINAL_H */
