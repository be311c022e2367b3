/* SPDX-License-Identifier: BSD-2-Clause */
#include "node.h"

#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <rdma/fi_ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "terminal.h"

#define PLUGIN "librdmo-fi.so"

/* The provider's own threads may warn too, and those warnings explain no call of ours. */
static _Thread_local char warning[512];

static int log_enabled(const struct fi_provider* provider, enum fi_log_level level,
                       enum fi_log_subsys subsystem, uint64_t flags) {
  (void)subsystem, (void)flags;
  return level == FI_LOG_WARN && strcmp(provider->name, "rdmo") == 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int log_ready(const struct fi_provider* provider, enum fi_log_level level,
                     enum fi_log_subsys subsystem, uint64_t flags, uint64_t* show_time) {
  (void)show_time;
  return log_enabled(provider, level, subsystem, flags);
}

static void log_line(const struct fi_provider* provider, enum fi_log_level level,
                     enum fi_log_subsys subsystem, const char* function, int line, const char* message) {
  (void)function, (void)line;
  if (log_enabled(provider, level, subsystem, 0))
    (void)snprintf(warning, sizeof warning, "%.*s", (int)strcspn(message, "\n"), message);
}

void say_warning(void) {
  if (warning[0] != '\0') say("%s", warning);
  warning[0] = '\0';
}

void check_call(ssize_t result, const char* what) {
  if (result < 0) quit(kFailure, "%s: %s", what, warning[0] != '\0' ? warning : fi_strerror((int)-result));
}

/* Unless told otherwise, libfabric loads the plugin that was installed with this program, and no other. */
static void prepare_libfabric(void) {
  static struct fi_ops_log ops = {.enabled = log_enabled, .ready = log_ready, .log = log_line};
  static struct fid_logging logging = {.ops = &ops};
  const char* path = getenv("FI_PROVIDER_PATH");
  char* self = realpath("/proc/self/exe", NULL);
  const char* own = self != NULL ? text("%s/" RDMO_BIN_TO_PROVIDERS, dirname(self)) : NULL;
  if ((path == NULL || *path == '\0') && own != NULL && access(text("%s/" PLUGIN, own), F_OK) == 0)
    setenv("FI_PROVIDER_PATH", own, 1);
  setenv("FI_PROVIDER", "rdmo", 1);
  if (getenv("FI_LOG_LEVEL") == NULL) (void)fi_import_log(FI_VERSION(1, 17), 0, &logging);
}

struct fi_info* find_offer(const struct address* address, uint64_t flags, uint32_t address_format) {
  struct fi_info* offer = NULL;
  prepare_libfabric();
  struct fi_info* hints = fi_allocinfo();
  if (hints == NULL) quit(kFailure, "out of memory");
  hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_PMEM;
  hints->addr_format = address_format;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = text("rdmo");
  const int result = fi_getinfo(FI_VERSION(1, 17), address->host, address->port, flags, hints, &offer);
  if (result != 0 && dlopen(PLUGIN, RTLD_LAZY | RTLD_NOLOAD) == NULL)
    quit(kFailure, "libfabric has not loaded " PLUGIN "; rdmo-info says why");
  check_call(result, address->text);
  fi_freeinfo(hints);
  return offer;
}

void open_node(struct node* node, struct fi_info* offer) {
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
  *node = (struct node){.info = offer};
  int result = fi_fabric(offer->fabric_attr, &node->fabric, NULL);
  if (result == 0) result = fi_domain(node->fabric, offer, &node->domain, NULL);
  if (result == 0) result = fi_av_open(node->domain, &av_attr, &node->av, NULL);
  if (result == 0) result = fi_cq_open(node->domain, &cq_attr, &node->cq, NULL);
  if (result == 0) result = fi_control(&node->cq->fid, FI_GETWAIT, &node->wait_fd);
  if (result == 0) result = fi_endpoint(node->domain, offer, &node->ep, NULL);
  if (result == 0) result = fi_ep_bind(node->ep, &node->av->fid, 0);
  if (result == 0) result = fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV);
  check_call(result, "cannot open an endpoint");
}

void close_node(struct node* node) {
  if (node->ep != NULL) fi_close(&node->ep->fid);
  fi_close(&node->cq->fid);
  fi_close(&node->av->fid);
  fi_close(&node->domain->fid);
  fi_close(&node->fabric->fid);
  fi_freeinfo(node->info);
}

void sleep_on(struct node* node, struct pollfd* others, int count, int wait_ms) {
  struct pollfd all[kMostOthers + 1] = {{node->wait_fd, POLLIN, 0}};
  struct fid* queue = &node->cq->fid;
  for (int i = 0; i < count; ++i) all[i + 1] = (struct pollfd){others[i].fd, others[i].events, 0};
  if (poll(all, count + 1, fi_trywait(node->fabric, &queue, 1) == 0 ? wait_ms : 0) < 0 && errno != EINTR)
    quit(kFailure, "poll: %s", strerror(errno));
  for (int i = 0; i < count; ++i) others[i] = all[i + 1];
}

int watch_stop_signals(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  const int descriptor = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor < 0) quit(kFailure, "signalfd: %s", strerror(errno));
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  return descriptor;
}
