/* SPDX-License-Identifier: BSD-2-Clause */

/* Which back ends for device memory are usable, and why not. */
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "probe.h"
#include "report.h"

static const char* cure_for_cuda(const char* why) {
  if (strstr(why, "does not load")) {
    return "install NVIDIA's driver, or name the directory of libcuda.so.1 in LD_LIBRARY_PATH";
  }
  if (strstr(why, "lacks")) return "install a driver for CUDA 11.2 or later";
  return "try nvidia-smi, and look at CUDA_VISIBLE_DEVICES; in a container, pass the GPU in";
}

/* A back end that is not named is not tried, so no driver is loaded for it. */
static void check_back_end(const char* name, const char* works) {
  const char* kinds = variable("FI_RDMO_HMEM");
  if (kinds == NULL || strcasestr(kinds, name) == NULL) {
    report_check(name, kOff, "FI_RDMO_HMEM does not name it", NULL);
    return;
  }
  setenv("FI_RDMO_HMEM", name, 1);
  const struct outcome outcome = probe_hmem_offer();
  setenv("FI_RDMO_HMEM", kinds, 1);
  if (outcome.error == 0) report_check(name, kOk, works, NULL);
  if (outcome.error != 0) report_check(name, kFailed, outcome.why, cure_for_cuda(outcome.why));
}

void check_hmem(void) {
  check_back_end("cuda", "the driver starts and shows a device, so FI_HMEM is offered");
  check_back_end("override", "FI_HMEM is offered, for the program's own copy functions");
}
