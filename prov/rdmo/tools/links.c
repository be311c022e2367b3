/* SPDX-License-Identifier: BSD-2-Clause */

/* Whether each link, CMA and the worker work, and what to do if not. */
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "probe.h"
#include "report.h"

#define RAISE_MEMLOCK "ulimit -l unlimited; or memlock in limits.conf, or LimitMEMLOCK in a systemd unit"

#ifdef RDMO_HAVE_VERBS
static const bool kBuiltWithVerbs = true;
#else
static const bool kBuiltWithVerbs = false;
#endif

/* Settings are read when a domain opens, so each probe can have its own. */
static struct outcome probe_link(const char* link) {
  static const char* const kNames[] = {"FI_RDMO_LINKS", "FI_RDMO_WORKER", "FI_RDMO_WORKER_REQUIRED"};
  const char* saved[sizeof kNames / sizeof *kNames];
  for (size_t i = 0; i < sizeof kNames / sizeof *kNames; ++i) {
    saved[i] = variable(kNames[i]);
    setenv(kNames[i], i == 0 ? link : "", 1);
  }
  const struct outcome outcome = probe_transfer();
  for (size_t i = 0; i < sizeof kNames / sizeof *kNames; ++i) setenv(kNames[i], saved[i] ? saved[i] : "", 1);
  return outcome;
}

/* The cure if FI_RDMO_PORTS is what the probe failed on, and otherwise `usual`. */
static const char* cure_for(const struct outcome* outcome, const char* usual) {
  if (outcome->error == 0 || strstr(outcome->why, "FI_RDMO_PORTS") == NULL) return usual;
  return outcome->error == EACCES
             ? "move FI_RDMO_PORTS to ports that this user may bind: as a rule, those from 1024"
             : "widen FI_RDMO_PORTS, or free its ports; `ss -ltnp` shows who has them";
}

static bool exists(const char* pattern) {
  glob_t found;
  const bool any = glob(pattern, 0, NULL, &found) == 0;
  globfree(&found);
  return any;
}

static void check_verbs(void) {
  /* It is in the default list, so a host without it is not at fault unless the user asked for it. */
  const enum State absent = variable("FI_RDMO_LINKS") ? kFailed : kOff;
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const struct outcome outcome = probe_link("verbs");
  if (outcome.error == 0 && limit.rlim_cur != RLIM_INFINITY) {
    report_check("verbs", kWarning,
                 text("it works, but only %llu KiB can be locked; beyond that, data is copied",
                      (unsigned long long)limit.rlim_cur / 1024),
                 RAISE_MEMLOCK);
  } else if (outcome.error == 0) {
    report_check("verbs", kOk, "a message went through", NULL);
  } else if (!kBuiltWithVerbs) {
    report_check("verbs", absent, "rdmo was built without it", "install libibverbs-dev, and build again");
  } else if (!exists("/sys/class/infiniband/*")) {
    report_check("verbs", absent, "this host has no RDMA device", "if it has such a NIC, load its driver");
  } else if (strstr(outcome.why, "locked-memory")) {
    report_check(
        "verbs", kFailed,
        text("the locked-memory limit, %llu KiB, is too low", (unsigned long long)limit.rlim_cur / 1024),
        RAISE_MEMLOCK);
  } else if (strstr(outcome.why, "no RDMA device")) {
    report_check("verbs", kFailed, "no RDMA port can be used", "see each port's line below");
  } else {
    report_check("verbs", kFailed, outcome.why, cure_for(&outcome, "try the device with ibv_rc_pingpong"));
  }
  report_ports(outcome.error == 0);
}

static void check_link(const char* link, const char* cure) {
  const struct outcome outcome = probe_link(link);
  if (outcome.error == 0) report_check(link, kOk, "a message went through", NULL);
  if (outcome.error != 0) report_check(link, kFailed, outcome.why, cure_for(&outcome, cure));
}

/* Returns 0 or an errno. A child reads its parent, which Yama treats as it does two ranks of a job. */
static int try_cma(void) {
  static char probe;
  const struct iovec piece = {&probe, 1};
  int status = 0;
  const pid_t child = fork();
  if (child == 0) _exit(process_vm_readv(getppid(), &piece, 1, &piece, 1, 0) == 1 ? 0 : errno);
  if (child < 0 || waitpid(child, &status, 0) != child) return errno;
  return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static void check_cma(void) {
  /* The provider has accepted the value, so it is one of its words for yes or no. */
  const char* wanted = variable("FI_RDMO_CMA");
  if (wanted && (strchr("0nNfF", *wanted) || strcasecmp(wanted, "off") == 0)) {
    report_check("cma", kOff, "FI_RDMO_CMA turns it off", NULL);
    return;
  }
  const int error = try_cma();
  if (error == 0) {
    report_check("cma", kOk, "processes of one user can read each other's memory", NULL);
  } else {
    report_check("cma", kWarning, text("refused (%s), so shm copies large data twice", strerror(error)),
                 "sysctl kernel.yama.ptrace_scope=0; in a container, grant CAP_SYS_PTRACE");
  }
}

/* No link's name is part of another's, and the provider has accepted the list. */
static bool is_wanted(const char* link) {
  const char* links = variable("FI_RDMO_LINKS");
  const bool wanted = links ? strcasestr(links, link) != NULL : strcmp(link, "ucx") != 0;
  if (!wanted) report_check(link, kOff, "FI_RDMO_LINKS does not name it", NULL);
  return wanted;
}

void check_links(void) {
  if (is_wanted("shm")) {
    check_link("shm", "allow memfd_create and abstract Unix sockets, and look at `ulimit -a`");
    check_cma();
  }
  if (is_wanted("verbs")) check_verbs();
  if (is_wanted("tcp")) check_link("tcp", "set FI_RDMO_IFACE to an interface that is up, with no firewall");
  if (is_wanted("ucx")) {
    check_link("ucx",
               text("%sinstall rdmo's UCX module, and try UCX itself with `ucx_info -d`",
                    variable("FI_RDMO_PORTS") ? "leave UCX's TCP a second port in FI_RDMO_PORTS; or " : ""));
  }
}

bool check_endpoint(void) {
  const char* worker = variable("FI_RDMO_WORKER");
  const struct outcome outcome = probe_transfer();
  /* UCX has workers of its own. */
  const bool blames_worker =
      outcome.warning && strcasestr(outcome.warning, "worker") && !strstr(outcome.warning, "ucp_worker");
  const char* cure = "give this process and the worker the same FI_RDMO_WORKER address and secret file";
  if (outcome.has_worker) {
    report_check("worker", kOk, text("attached to %s", worker), NULL);
  } else if (blames_worker) {
    if (worker && strstr(outcome.why, strerror(ECONNREFUSED))) {
      cure = "start rdmo-worker with that address after --listen, or unset FI_RDMO_WORKER";
    }
    report_check("worker", outcome.error != 0 ? kFailed : kWarning, outcome.why, cure_for(&outcome, cure));
  } else {
    report_check("worker", kOff,
                 worker ? "not tried" : "FI_RDMO_WORKER is not set, so targets execute requests", NULL);
  }
  if (outcome.error == 0 && missing_carrier()) {
    report_check("endpoint", kWarning, missing_carrier(),
                 "connect it, or set FI_RDMO_IFACE to one that `ip link` shows with LOWER_UP");
  } else if (outcome.error == 0) {
    report_check("endpoint", kOk,
                 text("a message went through with all settings; peers call %s", probe_address()), NULL);
  } else {
    report_check("endpoint", kFailed, blames_worker ? "it does not open without its worker" : outcome.why,
                 blames_worker
                     ? NULL
                     : cure_for(&outcome, "mend the link that failed, or leave it out of FI_RDMO_LINKS"));
  }
  return outcome.error == 0;
}
