/* SPDX-License-Identifier: BSD-2-Clause */

/* What rdmo-info has found, and printing it. */
#ifndef RDMO_TOOLS_REPORT_H
#define RDMO_TOOLS_REPORT_H

#include <jansson.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum State { kOk, kOff, kWarning, kFailed };

/* Formats into memory that is never freed, or exits. */
__attribute__((format(printf, 1, 2))) char* text(const char* format, ...);

/* These keep the pointers. `cure` may be null. */
void report_check(const char* name, enum State state, const char* detail, const char* cure);
void report_setting(const char* name, const char* value, bool is_default);

void print_report(bool usable);
void print_json(bool usable);
/* Prints the document and releases it, or exits. */
void print_document(json_t* document);

/* Puts `?` for whatever is not printable UTF-8, so that the result is safe on a terminal. */
const char* printable(const char* raw);

#ifdef __cplusplus
}
#endif

#endif /* RDMO_TOOLS_REPORT_H */
