/* SPDX-License-Identifier: BSD-2-Clause */

#include "report.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <wchar.h>
#include <wctype.h>

struct row {
  STAILQ_ENTRY(row) next;
  const char* name;
  const char* detail;
  const char* cure;
  enum State state; /* of a setting: kOff for its default */
};
STAILQ_HEAD(rows, row);

static const char* const kStates[] = {"ok", "off", "warning", "failed"};
static struct rows checks = STAILQ_HEAD_INITIALIZER(checks);
static struct rows settings = STAILQ_HEAD_INITIALIZER(settings);

char* text(const char* format, ...) {
  char* result = NULL;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&result, format, arguments);
  va_end(arguments);
  if (length < 0) errx(1, "out of memory");
  return result;
}

const char* printable(const char* raw) {
  char* copy = text("%s", raw);
  for (char* at = copy; *at != '\0';) {
    mbstate_t state = {0};
    wchar_t wide = 0;
    const size_t left = strlen(at);
    const size_t bytes = mbrtowc(&wide, at, left, &state);
    if (bytes <= left && iswprint((wint_t)wide)) {
      at += bytes;
    } else {
      *at++ = '?';
    }
  }
  return copy;
}

static void add_row(struct rows* rows, const char* name, enum State state, const char* detail,
                    const char* cure) {
  struct row* row = malloc(sizeof *row);
  if (row == NULL) errx(1, "out of memory");
  *row = (struct row){
      .name = name, .detail = printable(detail), .cure = cure ? printable(cure) : NULL, .state = state};
  STAILQ_INSERT_TAIL(rows, row, next);
}

void report_check(const char* name, enum State state, const char* detail, const char* cure) {
  add_row(&checks, name, state, detail, cure);
}

void report_setting(const char* name, const char* value, bool is_default) {
  add_row(&settings, name, is_default ? kOff : kOk, value, NULL);
}

void print_report(bool usable) {
  const struct row* row = NULL;
  puts("rdmo " PACKAGE_VERSION "\n");
  STAILQ_FOREACH(row, &checks, next) {
    printf("%-10s %-8s %s\n", row->name, kStates[row->state], row->detail);
    if (row->cure) printf("%19s cure: %s\n", "", row->cure);
  }
  if (!STAILQ_EMPTY(&settings)) puts("");
  STAILQ_FOREACH(row, &settings, next) {
    printf("%-28s %s%s\n", row->name, row->detail, row->state == kOff ? " (default)" : "");
  }
  printf("\nrdmo %s be used.\n", usable ? "can" : "cannot");
}

void print_document(json_t* document) {
  /* Enough digits for the milliseconds of any age. */
  if (json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) != 0 || puts("") < 0)
    errx(2, "cannot write the report");
  json_decref(document);
}

void print_json(bool usable) {
  const struct row* row = NULL;
  json_t* all_checks = json_object();
  STAILQ_FOREACH(row, &checks, next) {
    json_object_set_new(all_checks, row->name,
                        json_pack("{s:s, s:s, s:s?}", "state", kStates[row->state], "detail", row->detail,
                                  "cure", row->cure));
  }
  json_t* all_settings = json_object();
  STAILQ_FOREACH(row, &settings, next) {
    json_object_set_new(all_settings, row->name,
                        json_pack("{s:s, s:b}", "value", row->detail, "default", row->state == kOff));
  }
  print_document(json_pack("{s:s, s:b, s:o, s:o}", "version", PACKAGE_VERSION, "usable", usable, "checks",
                           all_checks, "settings", all_settings));
}
