/* SPDX-License-Identifier: BSD-2-Clause */

/* rdmo-info --pid. */
#ifndef RDMO_TOOLS_SHOW_PROCESS_H
#define RDMO_TOOLS_SHOW_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Prints the process's endpoints and peers. False, with a line on standard error, if it cannot. */
bool show_process(pid_t pid, bool json);

#ifdef __cplusplus
}
#endif

#endif /* RDMO_TOOLS_SHOW_PROCESS_H */
