/* SPDX-License-Identifier: BSD-2-Clause */

/* rdmo-info: says whether rdmo can be used here, and what to do if not. See rdmo-info(1). */
#include <err.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "probe.h"
#include "report.h"

static const char kHelp[] =
    "usage: rdmo-info [--json]\n\n"
    "Tries the rdmo provider with this environment: the plugin, each link, the worker and the settings.\n"
    "Exits with 1 if rdmo cannot be used.\n\n"
    "  --json   print one JSON object\n"
    "  --help, --version";

static bool run_checks(void) {
  /* UCX logs on standard output, which is for the report alone. */
  const int output = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  (void)signal(SIGCHLD, SIG_DFL); /* If it was ignored, no child could be waited for. */
  capture_warnings();
  bool usable = check_setup();
  if (usable) {
    check_links();
    usable = check_endpoint();
  }
  (void)fflush(stdout);
  dup2(output, STDOUT_FILENO);
  return usable;
}

int main(int argc, char** argv) {
  bool json = false;
  (void)setlocale(LC_CTYPE, "C.UTF-8");
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return puts(kHelp) < 0;
    if (strcmp(argv[i], "--version") == 0) return puts("rdmo-info " PACKAGE_VERSION) < 0;
    if (strcmp(argv[i], "--json") != 0) errx(2, "\"%s\" is no option; see --help", printable(argv[i]));
    json = true;
  }
  const bool usable = run_checks();
  (json ? print_json : print_report)(usable);
  if (fflush(stdout) != 0) err(2, "cannot write the report");
  return usable ? 0 : 1;
}
