/* SPDX-License-Identifier: BSD-2-Clause */

/* Trying the plugin as a program would, through libfabric, with the settings now in the environment. */
#ifndef RDMO_TOOLS_PROBE_H
#define RDMO_TOOLS_PROBE_H

#include <stdbool.h>

struct outcome {
  int error;           /* 0, or a positive libfabric code */
  const char* warning; /* the provider's first warning, or null */
  const char* why;     /* on an error: that warning, or else the code's text */
  bool has_worker;
};

/* Takes over libfabric's log, where the provider gives its reasons. Call it first. */
void capture_warnings(void);

/* Only asks fi_getinfo. */
struct outcome probe_offer(void);

/* The IP address that endpoints give to their peers. */
const char* probe_address(void);

/* Opens two endpoints, and sends a message from one to the other. */
struct outcome probe_transfer(void);

#endif /* RDMO_TOOLS_PROBE_H */
