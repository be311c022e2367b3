/* SPDX-License-Identifier: BSD-2-Clause */

/* What rdmo-info has found, and printing it. */
#ifndef RDMO_TOOLS_REPORT_H
#define RDMO_TOOLS_REPORT_H

#include <stdbool.h>

enum State { kOk, kOff, kWarning, kFailed };

/* Formats into memory that is never freed, or exits. */
__attribute__((format(printf, 1, 2))) char* text(const char* format, ...);

/* These keep the pointers. `cure` may be null. */
void report_check(const char* name, enum State state, const char* detail, const char* cure);
void report_setting(const char* name, const char* value, bool is_default);

void print_report(bool usable);
void print_json(bool usable);

/* Puts `?` for whatever is not printable UTF-8, so that the result is safe on a terminal. */
const char* printable(const char* raw);

#endif /* RDMO_TOOLS_REPORT_H */
