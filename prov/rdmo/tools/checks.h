/* SPDX-License-Identifier: BSD-2-Clause */

/* rdmo-info's checks, in the order in which they run. Each adds to the report. */
#ifndef RDMO_TOOLS_CHECKS_H
#define RDMO_TOOLS_CHECKS_H

#include <stdbool.h>

/* libfabric, the plugin, FI_PROVIDER and the settings. Does fi_getinfo offer rdmo? */
bool check_setup(void);

/* Each link by itself, and CMA. */
void check_links(void);

/* All settings together, the worker included. Can rdmo be used? */
bool check_endpoint(void);

/* Each back end for device memory. */
void check_hmem(void);

/* A variable without the space around it, or null if that leaves nothing. */
const char* variable(const char* name);

#endif /* RDMO_TOOLS_CHECKS_H */
