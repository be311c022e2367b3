/* SPDX-License-Identifier: BSD-2-Clause */

#include "probe.h"

#include <netdb.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_ext_rdmo.h>

#include "report.h"

enum { kPatienceMs = 30000, kMostPorts = 256 };

static const char kPortPrefix[] = "the RDMA port ";

/* What the provider first said of each port. */
static struct {
  const char* name;
  const char* verdict;
  bool warns;
} ports[kMostPorts];
static size_t port_count;

static const char* first_warning;
static const char* carrier_warning;

static int log_enabled(const struct fi_provider* provider, enum fi_log_level level,
                       enum fi_log_subsys subsystem, uint64_t flags) {
  (void)subsystem, (void)flags;
  return (level == FI_LOG_WARN || level == FI_LOG_INFO) && strcmp(provider->name, "rdmo") == 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int log_ready(const struct fi_provider* provider, enum fi_log_level level,
                     enum fi_log_subsys subsystem, uint64_t flags, uint64_t* show_time) {
  (void)show_time;
  return log_enabled(provider, level, subsystem, flags);
}

/* `rest` is the port's name, a space, and the verdict. */
static void note_port(const char* rest, bool warns) {
  const int length = (int)strcspn(rest, " ");
  const char* name = text("%.*s", length, rest);
  for (size_t i = 0; i < port_count; ++i) {
    if (strcmp(ports[i].name, name) == 0) return;
  }
  if (port_count == kMostPorts) return;
  ports[port_count].name = name;
  ports[port_count].verdict = text("it%.*s", (int)strcspn(rest + length, "\n"), rest + length);
  ports[port_count++].warns = warns;
}

void report_ports(bool verbs_works) {
  for (size_t i = 0; i < port_count; ++i) {
    if (strstr(ports[i].verdict, "not used")) {
      report_check(ports[i].name, ports[i].warns ? kWarning : kOff, ports[i].verdict, NULL);
    } else if (verbs_works) {
      report_check(ports[i].name, kOk, ports[i].verdict, NULL);
    } else {
      report_check(ports[i].name, kWarning, "it was chosen, but the check of verbs failed on it", NULL);
    }
  }
}

static void log_line(const struct fi_provider* provider, enum fi_log_level level,
                     enum fi_log_subsys subsystem, const char* function, int line, const char* message) {
  (void)function, (void)line;
  if (!log_enabled(provider, level, subsystem, 0)) return;
  if (strncmp(message, kPortPrefix, strlen(kPortPrefix)) == 0) {
    note_port(message + strlen(kPortPrefix), level == FI_LOG_WARN);
    return;
  }
  /* A missing carrier fails no probe, so it must not hide the reason why one does. */
  const char** kept = strstr(message, "has no carrier") ? &carrier_warning : &first_warning;
  if (*kept == NULL && level == FI_LOG_WARN) {
    *kept = text("%.*s", (int)strcspn(message, "\n"), message);
  }
}

const char* missing_carrier(void) { return carrier_warning; }

void capture_warnings(void) {
  static struct fi_ops_log ops = {.enabled = log_enabled, .ready = log_ready, .log = log_line};
  static struct fid_logging logging = {.ops = &ops};
  /* Without it the reports are only less exact. */
  (void)fi_import_log(FI_VERSION(1, 17), 0, &logging);
}

static struct outcome outcome_of(int code) {
  const struct outcome outcome = {
      .error = -code, .warning = first_warning, .why = first_warning ? first_warning : fi_strerror(-code)};
  first_warning = NULL;
  return outcome;
}

static int find_offer(uint32_t address_format, struct fi_info** info) {
  struct fi_info* hints = fi_allocinfo();
  if (hints == NULL) return -FI_ENOMEM;
  hints->addr_format = address_format;
  hints->fabric_attr->prov_name = text("rdmo");
  const int code = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);
  fi_freeinfo(hints);
  return code;
}

struct outcome probe_offer(void) {
  struct fi_info* info = NULL;
  const int code = find_offer(FI_FORMAT_UNSPEC, &info);
  fi_freeinfo(info);
  return outcome_of(code);
}

struct outcome probe_hmem_offer(void) {
  struct fi_info* info = NULL;
  struct fi_info* hints = fi_allocinfo();
  if (hints == NULL) return outcome_of(-FI_ENOMEM);
  hints->caps = FI_HMEM;
  hints->domain_attr->mr_mode = FI_MR_HMEM;
  hints->fabric_attr->prov_name = text("rdmo");
  const uint32_t version = fi_version() < FI_VERSION(1, 18) ? fi_version() : FI_VERSION(1, 18);
  const int code = fi_getinfo(version, NULL, NULL, 0, hints, &info);
  fi_freeinfo(hints);
  fi_freeinfo(info);
  return outcome_of(code);
}

const char* probe_address(void) {
  struct fi_info* info = NULL;
  char host[NI_MAXHOST] = "an unknown address";
  if (outcome_of(find_offer(FI_SOCKADDR, &info)).error == 0) {
    getnameinfo(info->src_addr, (socklen_t)info->src_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST);
  }
  fi_freeinfo(info);
  return text("%s", host);
}

struct node {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* ep;
  char inbox;
};

static int open_node(struct node* node) {
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
  int code = find_offer(FI_FORMAT_UNSPEC, &node->info);
  if (code == 0) code = fi_fabric(node->info->fabric_attr, &node->fabric, NULL);
  if (code == 0) code = fi_domain(node->fabric, node->info, &node->domain, NULL);
  if (code == 0) code = fi_av_open(node->domain, &av_attr, &node->av, NULL);
  if (code == 0) code = fi_cq_open(node->domain, &cq_attr, &node->cq, NULL);
  if (code == 0) code = fi_endpoint(node->domain, node->info, &node->ep, NULL);
  if (code == 0) code = fi_ep_bind(node->ep, &node->av->fid, 0);
  if (code == 0) code = fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV);
  if (code == 0) code = fi_enable(node->ep);
  return code;
}

static void close_node(const struct node* node) {
  if (node->ep) fi_close(&node->ep->fid);
  if (node->cq) fi_close(&node->cq->fid);
  if (node->av) fi_close(&node->av->fid);
  if (node->domain) fi_close(&node->domain->fid);
  if (node->fabric) fi_close(&node->fabric->fid);
  fi_freeinfo(node->info);
}

static int await_completion(struct fid_cq* cq) {
  struct fi_cq_entry entry;
  struct fi_cq_err_entry failure = {0};
  const ssize_t count = fi_cq_sread(cq, &entry, 1, NULL, kPatienceMs);
  if (count == -FI_EAVAIL && fi_cq_readerr(cq, &failure, 0) == 1) return -failure.err;
  if (count == -FI_EAGAIN) return -FI_ETIMEDOUT;
  return count == 1 ? 0 : (int)count;
}

static int transfer(struct node* node) {
  char name[FI_NAME_MAX];
  size_t name_bytes = sizeof name;
  fi_addr_t receiver = 0;
  int code = fi_getname(&node->ep->fid, name, &name_bytes);
  if (code == 0 && fi_av_insert(node->av, name, 1, &receiver, 0, NULL) != 1) code = -FI_EINVAL;
  if (code == 0) code = (int)fi_recv(node->ep, &node->inbox, 1, NULL, FI_ADDR_UNSPEC, NULL);
  if (code == 0) code = (int)fi_send(node->ep, "x", 1, NULL, receiver, NULL);
  if (code == 0) code = await_completion(node->cq);
  if (code == 0) code = await_completion(node->cq);
  return code == 0 && node->inbox != 'x' ? -FI_EIO : code;
}

struct outcome probe_transfer(void) {
  struct node node = {0};
  uint32_t has_worker = 0;
  size_t size = sizeof has_worker;
  int code = open_node(&node);
  if (code == 0) code = fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_RDMO_WORKER, &has_worker, &size);
  if (code == 0) code = transfer(&node);
  close_node(&node);
  struct outcome outcome = outcome_of(code);
  outcome.has_worker = has_worker != 0;
  return outcome;
}
