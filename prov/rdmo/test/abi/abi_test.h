/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * What compiled programs and stored files rely on. The values here are literal on purpose: a release may add
 * to them, and may change none.
 */
#ifndef RDMO_ABI_TEST_H
#define RDMO_ABI_TEST_H

#include <rdma/fi_ext_rdmo.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

void constants_keep_their_values(void** state);
void layouts_keep_their_fields(void** state);
void checked_logs_keep_their_fields(void** state);
void inline_functions_keep_their_calls(void** state);
void log_functions_keep_their_calls(void** state);

#endif /* RDMO_ABI_TEST_H */
