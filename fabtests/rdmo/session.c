/* SPDX-License-Identifier: BSD-2-Clause */

/* Opening and closing: the endpoint, the peer and shared regions. */
#include <rdma/fi_cm.h>
#include <stdio.h>

#include "shared.h"

enum { kMaxName = 256 };

static const uint32_t kApiVersion = FI_VERSION(1, 17);

static char* copy_of(const char* text) { return text ? strdup(text) : NULL; }

static struct fi_info* make_hints(const struct ft_options* options) {
  struct fi_info* hints = fi_allocinfo();
  if (!hints) ft_fail("out of memory");
  hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE | FI_DIRECTED_RECV;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->name = copy_of(options->domain);
  hints->fabric_attr->name = copy_of(options->fabric);
  hints->fabric_attr->prov_name = copy_of(options->provider);
  return hints;
}

/* One query takes one host, so a client's own address has to go into the hints. */
static void add_source(struct fi_info* hints, const struct ft_options* options) {
  struct fi_info* source = NULL;
  FT_CHECK(fi_getinfo(kApiVersion, options->source, options->source_port, FI_SOURCE, hints, &source));
  hints->addr_format = source->addr_format;
  hints->src_addr = source->src_addr;
  hints->src_addrlen = source->src_addrlen;
  source->src_addr = NULL;
  fi_freeinfo(source);
}

static struct fi_info* find_provider(const struct ft_options* options) {
  struct fi_info* hints = make_hints(options);
  struct fi_info* info = NULL;
  if (options->server) {
    if (options->source || options->source_port) add_source(hints, options);
    FT_CHECK(fi_getinfo(kApiVersion, options->server, options->server_port, 0, hints, &info));
  } else {
    FT_CHECK(fi_getinfo(kApiVersion, options->source, options->source_port, FI_SOURCE, hints, &info));
  }
  fi_freeinfo(hints);
  return info;
}

static void open_endpoint(struct ft_session* session) {
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
  FT_CHECK(fi_fabric(session->info->fabric_attr, &session->fabric, NULL));
  FT_CHECK(fi_domain(session->fabric, session->info, &session->domain, NULL));
  FT_CHECK(fi_av_open(session->domain, &av_attr, &session->av, NULL));
  FT_CHECK(fi_cq_open(session->domain, &cq_attr, &session->tx_cq, NULL));
  FT_CHECK(fi_cq_open(session->domain, &cq_attr, &session->rx_cq, NULL));
  FT_CHECK(fi_endpoint(session->domain, session->info, &session->ep, NULL));
  FT_CHECK(fi_ep_bind(session->ep, &session->av->fid, 0));
  FT_CHECK(fi_ep_bind(session->ep, &session->tx_cq->fid, FI_TRANSMIT));
  FT_CHECK(fi_ep_bind(session->ep, &session->rx_cq->fid, FI_RECV));
  FT_CHECK(fi_enable(session->ep));
  if (!fi_rdmo_supported(session->ep)) ft_check(-FI_ENOSYS, "this provider has no rdmo extensions");
}

static void insert_peer(struct ft_session* session, const void* name) {
  if (fi_av_insert(session->av, name, 1, &session->peer, 0, NULL) != 1) {
    ft_fail("the peer's address is not valid");
  }
}

static void meet_peer(struct ft_session* session) {
  char name[kMaxName] = {0};
  if (ft_is_client(session)) {
    size_t length = sizeof name;
    insert_peer(session, session->info->dest_addr);
    FT_CHECK(fi_getname(&session->ep->fid, name, &length));
    ft_send(session, name, sizeof name);
  } else {
    ft_receive(session, name, sizeof name);
    insert_peer(session, name);
  }
}

/* Sides with different options would wait for each other, or report corruption. */
static void compare_options(struct ft_session* session) {
  const uint64_t ours[] = {session->options.operation, session->options.iterations, session->options.size};
  uint64_t theirs[FT_COUNT(ours)];
  ft_send(session, ours, sizeof ours);
  ft_receive(session, theirs, sizeof theirs);
  if (memcmp(ours, theirs, sizeof ours) != 0) ft_fail("the two sides differ in -o, -I or -S");
}

void ft_open(struct ft_session* session, const struct ft_options* options) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  *session = (struct ft_session){.options = *options, .info = find_provider(options), .peer = FI_ADDR_UNSPEC};
  open_endpoint(session);
  ft_renew_deadline(session);
  meet_peer(session);
  compare_options(session);
}

void ft_close(struct ft_session* session) {
  if (session->ep) FT_CHECK(fi_close(&session->ep->fid));
  FT_CHECK(fi_close(&session->rx_cq->fid));
  FT_CHECK(fi_close(&session->tx_cq->fid));
  FT_CHECK(fi_close(&session->av->fid));
  FT_CHECK(fi_close(&session->domain->fid));
  FT_CHECK(fi_close(&session->fabric->fid));
  fi_freeinfo(session->info);
}

int ft_main(int argc, char** argv, const struct ft_program* program, ft_test* test) {
  const struct ft_options options = ft_parse_options(argc, argv, program);
  const bool all_sizes = options.size == SIZE_MAX;
  const size_t* sizes = all_sizes ? program->sizes : &options.size;
  const size_t size_count = all_sizes ? program->size_count : 1;
  struct ft_session session;
  ft_open(&session, &options);
  printf("%-10s %10s %10s\n", "operation", "bytes", "iterations");
  for (size_t i = 0; i < size_count; ++i) {
    test(&session, sizes[i]);
    printf("%-10s %10zu %10zu  ok\n", program->operations[options.operation], sizes[i], options.iterations);
  }
  ft_close(&session);
  return EXIT_SUCCESS;
}

struct ft_region ft_share(struct ft_session* session, size_t bytes, void (*prepare)(void*, size_t)) {
  struct ft_region region = {0};
  uint64_t name[2];
  if (ft_is_client(session)) {
    ft_receive(session, name, sizeof name);
  } else {
    region.memory = ft_allocate(bytes);
    if (prepare) prepare(region.memory, bytes);
    FT_CHECK(fi_mr_reg(session->domain, region.memory, bytes, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                       ++session->last_key, 0, &region.mr, NULL));
    name[0] = (session->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) ? (uintptr_t)region.memory : 0;
    name[1] = fi_mr_key(region.mr);
    ft_send(session, name, sizeof name);
  }
  region.address = name[0];
  region.key = name[1];
  return region;
}

void ft_unshare(struct ft_session* session, struct ft_region* region) {
  ft_sync(session);
  if (region->mr) FT_CHECK(fi_close(&region->mr->fid));
  free(region->memory);
}
