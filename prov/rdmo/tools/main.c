/* SPDX-License-Identifier: BSD-2-Clause */

/* rdmo-info: says whether rdmo can be used here, and what to do if not; or shows a process. See rdmo-info(1).
 */
#include <err.h>
#include <limits.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "probe.h"
#include "report.h"
#include "show_process.h"

static const char kHelp[] =
    "usage: rdmo-info [--pid PID] [--json]\n\n"
    "Tries the rdmo provider with this environment: the plugin, each link, the worker, device memory and\n"
    "the settings.\n"
    "Exits with 1 if rdmo cannot be used.\n\n"
    "  --pid PID  instead, show that process's endpoints and peers, and what each waits for\n"
    "  --json     print one JSON object\n"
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
    check_hmem();
  }
  (void)fflush(stdout);
  dup2(output, STDOUT_FILENO);
  return usable;
}

static pid_t parse_pid(const char* digits) {
  if (digits == NULL) errx(2, "--pid needs a process id");
  const long pid = digits[strspn(digits, "0123456789")] == '\0' ? strtol(digits, NULL, 10) : 0;
  if (pid < 1 || pid > INT_MAX) errx(2, "\"%s\" is no process id", printable(digits));
  return (pid_t)pid;
}

int main(int argc, char** argv) {
  bool json = false;
  pid_t pid = 0;
  (void)setlocale(LC_CTYPE, "C.UTF-8");
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return puts(kHelp) < 0;
    if (strcmp(argv[i], "--version") == 0) return puts("rdmo-info " PACKAGE_VERSION) < 0;
    if (strcmp(argv[i], "--json") == 0) {
      json = true;
    } else if (strcmp(argv[i], "--pid") == 0) {
      pid = parse_pid(argv[++i]);
    } else if (strncmp(argv[i], "--pid=", strlen("--pid=")) == 0) {
      pid = parse_pid(argv[i] + strlen("--pid="));
    } else {
      errx(2, "\"%s\" is no option; see --help", printable(argv[i]));
    }
  }
  const bool succeeded = pid != 0 ? show_process(pid, json) : run_checks();
  if (pid == 0) (json ? print_json : print_report)(succeeded);
  if (fflush(stdout) != 0 || ferror(stdout)) err(2, "cannot write the report");
  return succeeded ? 0 : 1;
}
