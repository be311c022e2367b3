/* SPDX-License-Identifier: BSD-2-Clause */

/* What the commands say about a log's file, and about a place in a log. */
#ifndef RDMO_LOG_FILE_H
#define RDMO_LOG_FILE_H

#include <rdma/fi_ext_rdmo.h>

/* For an error of fi_rdmo_log_open. */
_Noreturn void quit_on_file(const char* path, const struct fi_rdmo_log_file* file, int error);

/* Exits if the error is about reading at that position. `number` is as in fi_rdmo_fetch_records(3). */
void quit_on_position(const char* name, int error, uint64_t position, uint64_t number);

/* Opens a file for reading. Returns 0, or FI_RDMO_EDAMAGED if the records that can be read end early. */
int open_to_read(const char* path, struct fi_rdmo_log_file* file);

#endif /* RDMO_LOG_FILE_H */
