/* SPDX-License-Identifier: BSD-2-Clause */
#include "terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { kProgressStepMs = 100, kLineBytes = 8192 };

static bool shows_progress;

/* A file's name may hold a newline or an escape sequence. */
static void print(const char* start, size_t most, const char* end, const char* format, va_list arguments) {
  char line[kLineBytes];
  (void)vsnprintf(line, most < sizeof line ? most : sizeof line, format, arguments);
  for (char* at = line; *at != '\0'; ++at) {
    if ((unsigned char)*at < ' ' || *at == '\x7f') *at = '?';
  }
  (void)fprintf(stderr, "%s%s%s", start, line, end);
}

void say(const char* format, ...) {
  va_list arguments;
  clear_progress();
  va_start(arguments, format);
  print("rdmo-log: ", kLineBytes, "\n", format, arguments);
  va_end(arguments);
}

void quit(int status, const char* format, ...) {
  va_list arguments;
  (void)fflush(stdout);
  clear_progress();
  va_start(arguments, format);
  print("rdmo-log: ", kLineBytes, "\n", format, arguments);
  va_end(arguments);
  exit(status);
}

bool progress_is_due(void) {
  static int64_t due_ms;
  if (now_ms() < due_ms) return false;
  due_ms = now_ms() + kProgressStepMs;
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return isatty(STDERR_FILENO) && (foreground <= 0 || foreground == getpgrp());
}

void show_progress(const char* format, ...) {
  va_list arguments;
  struct winsize window = {0};
  (void)ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  va_start(arguments, format);
  print("\r", window.ws_col != 0 ? window.ws_col : 80, "\033[K", format, arguments);
  va_end(arguments);
  shows_progress = true;
}

void clear_progress(void) {
  if (shows_progress) (void)fputs("\r\033[K", stderr);
  shows_progress = false;
}

char* text(const char* format, ...) {
  char* result = NULL;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&result, format, arguments);
  va_end(arguments);
  if (length < 0) quit(kFailure, "out of memory");
  return result;
}

void* resize(void* memory, size_t bytes) {
  void* resized = realloc(memory, bytes);
  if (resized == NULL) quit(kFailure, "out of memory");
  return resized;
}

int64_t now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}
