/* SPDX-License-Identifier: BSD-2-Clause */

/* What any libfabric program has: an endpoint with one queue, error checks, and a wait for completions. */
#ifndef EXAMPLES_NODE_H
#define EXAMPLES_NODE_H

#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_rdmo.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CHECK(call) check_code(call, #call)
#define EXPECT(condition) ((condition) ? (void)0 : errx(1, "line %d: expected %s", __LINE__, #condition))

/* Starts an operation, which may have to wait for room. */
#define POST(node, call)                                       \
  do {                                                         \
    ssize_t posted = 0;                                        \
    while ((posted = (call)) == -FI_EAGAIN) progress(node, 0); \
    check_code(posted, #call);                                 \
    ++(node)->pending;                                         \
  } while (0)

struct name {
  char bytes[FI_NAME_MAX];
};

struct node {
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* ep;
  struct name name;
  size_t pending; /* our operations that have not completed */
  size_t notices; /* peers' operations that came with CQ data */
};

static inline void check_code(ssize_t code, const char* call) {
  if (code < 0) errx(1, "%.*s: %s", (int)strcspn(call, "("), call, fi_strerror((int)-code));
}

/* `caps` are those beyond messages, RMA and atomics. With a port, the endpoint is a named service. */
static inline void open_node_with(struct node* node, uint64_t caps, enum fi_progress data_progress,
                                  const char* host, const char* port) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_UNSPEC};
  size_t name_bytes = sizeof node->name;
  EXPECT(hints != NULL);
  /* With no mr_mode, remote addresses are offsets and we choose the keys. */
  hints->caps = FI_MSG | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC | caps;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->iov_limit = FI_RDMO_MAX_PAGES;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = data_progress;
  hints->fabric_attr->prov_name = strdup("rdmo");
  uint32_t version = FI_VERSION(1, 17);
  if (caps & FI_HMEM) {
    hints->domain_attr->mr_mode = FI_MR_HMEM;
    /* rdmo calls CUDA only for programs of 1.18 and later, where libfabric has that version. */
    if (fi_version() > version) version = FI_VERSION(1, 18);
  }
  if (fi_getinfo(version, host, port, host || port ? FI_SOURCE : 0, hints, &info) != 0) {
    if (fi_getinfo(version, NULL, NULL, 0, hints, &info) != 0) {
      errx(1, "libfabric does not offer rdmo%s; rdmo-info says why", caps & FI_HMEM ? " with FI_HMEM" : "");
    }
    errx(1, "cannot serve at %s:%s: no such host or port", host ? host : "*", port ? port : "*");
  }
  *node = (struct node){0};
  CHECK(fi_fabric(info->fabric_attr, &node->fabric, NULL));
  CHECK(fi_domain(node->fabric, info, &node->domain, NULL));
  CHECK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
  CHECK(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
  CHECK(fi_endpoint(node->domain, info, &node->ep, NULL));
  CHECK(fi_ep_bind(node->ep, &node->av->fid, 0));
  CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
  CHECK(fi_enable(node->ep));
  EXPECT(fi_rdmo_supported(node->ep));
  CHECK(fi_getname(&node->ep->fid, &node->name, &name_bytes));
  fi_freeinfo(info);
  fi_freeinfo(hints);
}

static inline void open_node_at(struct node* node, enum fi_progress data_progress, const char* host,
                                const char* port) {
  open_node_with(node, 0, data_progress, host, port);
}

static inline void open_node(struct node* node, enum fi_progress data_progress) {
  open_node_at(node, data_progress, NULL, NULL);
}

static inline void close_node(struct node* node) {
  CHECK(fi_close(&node->ep->fid));
  CHECK(fi_close(&node->cq->fid));
  CHECK(fi_close(&node->av->fid));
  CHECK(fi_close(&node->domain->fid));
  CHECK(fi_close(&node->fabric->fid));
}

/* The peers become addresses 0, 1, 2 and so on. */
static inline void add_peers(struct node* node, const struct name* names, int count) {
  for (int i = 0; i < count; ++i) EXPECT(fi_av_insert(node->av, &names[i], 1, NULL, 0, NULL) == 1);
}

static inline struct fid_mr* expose(struct node* node, void* memory, size_t bytes, uint64_t key) {
  struct fid_mr* region = NULL;
  CHECK(fi_mr_reg(node->domain, memory, bytes, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &region, NULL));
  return region;
}

/* Serves peers and counts completions. Sleeps for up to `wait_ms` until there is one; -1 is no limit. */
static inline void progress(struct node* node, int wait_ms) {
  struct fi_cq_data_entry entries[64];
  const ssize_t count =
      wait_ms == 0 ? fi_cq_read(node->cq, entries, 64) : fi_cq_sread(node->cq, entries, 64, NULL, wait_ms);
  if (count == -FI_EAVAIL) {
    struct fi_cq_err_entry failure = {0};
    CHECK(fi_cq_readerr(node->cq, &failure, 0));
    errx(1, "%s", fi_cq_strerror(node->cq, failure.prov_errno, failure.err_data, NULL, 0));
  }
  if (count == -FI_EAGAIN || count == -FI_EINTR) {
    sched_yield(); /* There may be more processes than cores. */
    return;
  }
  check_code(count, "fi_cq_read");
  for (ssize_t i = 0; i < count; ++i) {
    if (entries[i].flags & FI_REMOTE_CQ_DATA) {
      ++node->notices;
    } else {
      --node->pending;
    }
  }
}

static inline void complete_all(struct node* node) {
  while (node->pending > 0) progress(node, -1);
}

static inline void* allocate(size_t bytes) {
  void* memory = NULL;
  if (posix_memalign(&memory, FI_RDMO_LOG_ALIGN, bytes) != 0) errx(1, "out of memory");
  return memset(memory, 0, bytes);
}

/* The one argument that an example takes. */
static inline size_t count_argument(int argc, char** argv, const char* what, size_t usual) {
  char* end = NULL;
  if (argc == 1) return usual;
  const long count = strtol(argv[1], &end, 10);
  if (argc > 2 || *end != '\0' || count < 1 || count > 10000000) {
    errx(2, "takes one argument: the %s, from 1 to 10000000 (default %zu)", what, usual);
  }
  return (size_t)count;
}

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline void print_time(const char* what, double began) {
  printf("%-44s %9.1f ms\n", what, (now() - began) * 1e3);
  (void)fflush(stdout);
}

/* Scrambles a number: SplitMix64's last step. */
static inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

#endif /* EXAMPLES_NODE_H */
