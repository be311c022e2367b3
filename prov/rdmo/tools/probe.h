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

/* Likewise, for FI_HMEM. */
struct outcome probe_hmem_offer(void);

/* The IP address that endpoints give to their peers. */
const char* probe_address(void);

/* Opens an endpoint, which connects to itself and sends a message. A second one would take a second port. */
struct outcome probe_transfer(void);

/* The provider's warning, if a probe has listened on an interface that has no carrier; else null. */
const char* missing_carrier(void);

/* Adds a check for each RDMA port that the probes so far have met. */
void report_ports(bool verbs_works);

#endif /* RDMO_TOOLS_PROBE_H */
