/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Remote direct memory operations of the rdmo provider, for C99 and C++. See fi_rdmo(7), which names the
 * page for each function.
 *
 * Only checked logs and their files need librdmo. The rest is inline, so a program links with libfabric
 * alone.
 */
#ifndef FI_EXT_RDMO_H
#define FI_EXT_RDMO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_rdmo_log.h>
#include <rdma/fi_rma.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ep_attr->protocol: "RDMO" in ASCII. It lacks FI_PROV_SPECIFIC, which Mercury refuses. */
#define FI_PROTO_RDMO 0x52444d4fU

/* fi_getopt at level FI_OPT_ENDPOINT: a uint32_t, the version of these extensions. */
#define FI_OPT_RDMO_VERSION (-(0xd30 << 16))
#define FI_RDMO_VERSION 2
/* Likewise, of an enabled endpoint: 1 while a worker executes the requests that are aimed at it, else 0. */
#define FI_OPT_RDMO_WORKER (FI_OPT_RDMO_VERSION + 1)

/* Operations of fi_atomic*, with datatype FI_UINT8. */
#define FI_RDMO_OP_APPEND ((enum fi_op)480)     /* the remote address is a log */
#define FI_RDMO_OP_APPEND_PTR ((enum fi_op)481) /* it is a word: the next RMA address to fill */
#define FI_RDMO_OP_FLUSH ((enum fi_op)482)      /* no data, address or key */

/* A flag of fi_writemsg: as FI_RDMO_OP_APPEND. As a right of fi_mr_reg: appends to the log that starts the
 * region. */
#define FI_RDMO_APPEND (1ULL << 63)

/*
 * fi_open_ops on a domain: memory that neighbours and a worker can map. It is zeroed and page-aligned,
 * belongs to the process, and is not inherited by fork. Close its regions before freeing it. Both return 0 or
 * a negative error.
 */
#define FI_RDMO_MEM_OPS "rdmo mem ops v1"
struct fi_rdmo_mem_ops {
  size_t size;
  int (*alloc)(size_t bytes, void** memory);
  int (*free)(void* memory);
};

/* ---- The initiator ---- */

/* Ask before using anything above: other providers misread the extensions. */
static inline bool fi_rdmo_supported(struct fid_ep* ep) {
  uint32_t version = 0;
  size_t size = sizeof version;
  return fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_RDMO_VERSION, &version, &size) == 0 && version >= 1;
}

/* Places one record at the tail of a remote log. */
static inline ssize_t fi_rdmo_append(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                     fi_addr_t dest, uint64_t log_addr, uint64_t key, void* context) {
  return fi_atomic(ep, buf, len, desc, dest, log_addr, key, FI_UINT8, FI_RDMO_OP_APPEND, context);
}

/* As fi_rdmo_append, and the target's receive queue gets `data` once the record is visible. */
static inline ssize_t fi_rdmo_appenddata(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                         uint64_t data, fi_addr_t dest, uint64_t log_addr, uint64_t key,
                                         void* context) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): drops const without a warning, in C and C++. */
  const struct fi_ioc record = {(void*)(uintptr_t)buf, len};
  const struct fi_rma_ioc log = {log_addr, len, key};
  const struct fi_msg_atomic msg = {&record,           &desc,   1,   dest, &log, 1, FI_UINT8,
                                    FI_RDMO_OP_APPEND, context, data};
  return fi_atomicmsg(ep, &msg, FI_REMOTE_CQ_DATA | FI_COMPLETION);
}

/* As fi_rdmo_append, and `position` gets the position that fi_rdmo_log_read takes. */
static inline ssize_t fi_rdmo_fetch_append(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                           uint64_t* position, void* position_desc, fi_addr_t dest,
                                           uint64_t log_addr, uint64_t key, void* context) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  const struct fi_ioc record = {(void*)(uintptr_t)buf, len};
  const struct fi_rma_ioc log = {log_addr, len, key};
  const struct fi_msg_atomic msg = {&record,           &desc,   1, dest, &log, 1, FI_UINT8,
                                    FI_RDMO_OP_APPEND, context, 0};
  struct fi_ioc result = {position, sizeof *position};
  return fi_fetch_atomicmsg(ep, &msg, &result, &position_desc, 1, FI_COMPLETION);
}

static inline ssize_t fi_rdmo_write_pieces_(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                            fi_addr_t dest, const struct fi_rma_iov* pieces, size_t count,
                                            void* context, uint64_t flags) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  const struct iovec local = {(void*)(uintptr_t)buf, len};
  const struct fi_msg_rma msg = {&local, &desc, 1, dest, pieces, count, context, 0};
  return fi_writemsg(ep, &msg, flags | FI_COMPLETION);
}

/* Appends all of the records in `buf`, or none. Each piece is one record: its log, its length and its key. */
static inline ssize_t fi_rdmo_append_batch(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                           fi_addr_t dest, const struct fi_rma_iov* records, size_t count,
                                           void* context) {
  return fi_rdmo_write_pieces_(ep, buf, len, desc, dest, records, count, context, FI_RDMO_APPEND);
}

/* Spreads `buf` over remote pieces. */
static inline ssize_t fi_rdmo_scatter(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                      fi_addr_t dest, const struct fi_rma_iov* pieces, size_t count,
                                      void* context) {
  return fi_rdmo_write_pieces_(ep, buf, len, desc, dest, pieces, count, context, 0);
}

/* Fills `buf` from remote pieces. */
static inline ssize_t fi_rdmo_gather(struct fid_ep* ep, void* buf, size_t len, void* desc, fi_addr_t src,
                                     const struct fi_rma_iov* pieces, size_t count, void* context) {
  const struct iovec local = {buf, len};
  const struct fi_msg_rma msg = {&local, &desc, 1, src, pieces, count, context, 0};
  return fi_readmsg(ep, &msg, FI_COMPLETION);
}

/* As fi_rdmo_scatter, but combines each element with the remote one by `op`. Sizes are in elements. */
static inline ssize_t fi_rdmo_accumulate(struct fid_ep* ep, const void* buf, size_t elements, void* desc,
                                         fi_addr_t dest, const struct fi_rma_ioc* pieces, size_t count,
                                         enum fi_datatype datatype, enum fi_op op, void* context) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  const struct fi_ioc local = {(void*)(uintptr_t)buf, elements};
  const struct fi_msg_atomic msg = {&local, &desc, 1, dest, pieces, count, datatype, op, context, 0};
  return fi_atomicmsg(ep, &msg, FI_COMPLETION);
}

/*
 * Completes after all earlier one-sided operations to `dest`, with the first failure since the last flush
 * among those that had no completion of their own.
 */
static inline ssize_t fi_rdmo_flush(struct fid_ep* ep, fi_addr_t dest, void* context) {
  return fi_atomic(ep, NULL, 0, NULL, dest, 0, 0, FI_UINT8, FI_RDMO_OP_FLUSH, context);
}

/* As fi_rdmo_flush, and completes once all of the peer's durable regions are on stable storage. */
static inline ssize_t fi_rdmo_commit(struct fid_ep* ep, fi_addr_t dest, void* context) {
  const struct fi_msg_atomic msg = {NULL, NULL, 0, dest, NULL, 0, FI_UINT8, FI_RDMO_OP_FLUSH, context, 0};
  return fi_atomicmsg(ep, &msg, FI_COMMIT_COMPLETE | FI_COMPLETION);
}

/* ---- Signals and paged transfers ---- */

/* An aligned remote word, which changes after a request's data has landed, and only if it has. */
struct fi_rdmo_signal {
  uint64_t addr;
  uint64_t key;
  uint64_t value;
  enum fi_op op; /* FI_ATOMIC_WRITE sets the word to `value`, and FI_SUM adds that */
};

/* With this flag, a message's `data` is the address of the struct below. Hooks copy a message, but not that.
 */
#define FI_RDMO_SIGNAL_ (1ULL << 61)
struct fi_rdmo_signal_data_ { /* NOLINT(readability-identifier-naming) */
  struct fi_rdmo_signal signal;
  uint64_t data;
};

/* As fi_writemsg, FI_RDMO_APPEND included, with a signal unless that is NULL. */
static inline ssize_t fi_rdmo_writemsg_signal(struct fid_ep* ep, const struct fi_msg_rma* msg,
                                              const struct fi_rdmo_signal* signal, uint64_t flags) {
  struct fi_rdmo_signal_data_ both;
  struct fi_msg_rma copy;
  if (msg == NULL || signal == NULL) return fi_writemsg(ep, msg, flags);
  memcpy(&both.signal, signal, sizeof *signal);
  both.data = msg->data;
  copy = *msg;
  copy.data = (uintptr_t)&both;
  return fi_writemsg(ep, &copy, flags | FI_RDMO_SIGNAL_);
}

static inline ssize_t fi_rdmo_one_signal_(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                          fi_addr_t dest, uint64_t addr, uint64_t key,
                                          const struct fi_rdmo_signal* signal, void* context,
                                          uint64_t flags) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  const struct iovec local = {(void*)(uintptr_t)buf, len};
  const struct fi_rma_iov remote = {addr, len, key};
  const struct fi_msg_rma msg = {&local, &desc, 1, dest, &remote, 1, context, 0};
  return fi_rdmo_writemsg_signal(ep, &msg, signal, flags | FI_COMPLETION);
}

/* As fi_write, with a signal. */
static inline ssize_t fi_rdmo_write_signal(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                           fi_addr_t dest, uint64_t addr, uint64_t key,
                                           const struct fi_rdmo_signal* signal, void* context) {
  return fi_rdmo_one_signal_(ep, buf, len, desc, dest, addr, key, signal, context, 0);
}

/* As fi_rdmo_append, with a signal. */
static inline ssize_t fi_rdmo_append_signal(struct fid_ep* ep, const void* buf, size_t len, void* desc,
                                            fi_addr_t dest, uint64_t log_addr, uint64_t key,
                                            const struct fi_rdmo_signal* signal, void* context) {
  return fi_rdmo_one_signal_(ep, buf, len, desc, dest, log_addr, key, signal, context, FI_RDMO_APPEND);
}

/* The most pages in a call. Ask for as many in the hints' tx_attr->iov_limit. */
#define FI_RDMO_MAX_PAGES 1024

/* Pairs of equal pages, by their indices in a local pool and in a remote one. */
struct fi_rdmo_pages {
  size_t page_size;
  size_t count;
  void* base; /* of the local pool */
  void* desc;
  const uint32_t* local;
  uint64_t addr; /* of the remote pool */
  uint64_t key;
  const uint32_t* remote;
};

struct fi_rdmo_page_lists_ { /* NOLINT(readability-identifier-naming) */
  struct fi_msg_rma msg;
  struct iovec local[FI_RDMO_MAX_PAGES];
  void* descs[FI_RDMO_MAX_PAGES];
  struct fi_rma_iov remote[FI_RDMO_MAX_PAGES];
};

/* Local pages that follow each other become one buffer. */
static inline int fi_rdmo_list_pages_(struct fi_rdmo_page_lists_* lists, const struct fi_rdmo_pages* pages,
                                      fi_addr_t peer, void* context) {
  struct fi_msg_rma msg = {lists->local, lists->descs, 0, peer, lists->remote, 0, context, 0};
  if (pages == NULL || pages->count > FI_RDMO_MAX_PAGES) return -FI_EINVAL;
  if (pages->count != 0 && (pages->base == NULL || pages->local == NULL || pages->remote == NULL))
    return -FI_EINVAL;
  if (pages->page_size > UINT32_MAX) return -FI_EMSGSIZE;
  for (size_t i = 0; i < pages->count; ++i) {
    const struct fi_rma_iov piece = {pages->addr + (uint64_t)pages->remote[i] * pages->page_size,
                                     pages->page_size, pages->key};
    if (piece.addr < pages->addr) return -FI_EINVAL;
    lists->remote[msg.rma_iov_count++] = piece;
    if (i == 0 || pages->local[i] != (uint64_t)pages->local[i - 1] + 1) {
      const struct iovec buffer = {(char*)pages->base + pages->local[i] * pages->page_size, 0};
      lists->descs[msg.iov_count] = pages->desc;
      lists->local[msg.iov_count++] = buffer;
    }
    lists->local[msg.iov_count - 1].iov_len += pages->page_size;
  }
  lists->msg = msg;
  return 0;
}

/* Copies each local page to its remote one, in one request, with a signal unless that is NULL. */
static inline ssize_t fi_rdmo_write_pages(struct fid_ep* ep, const struct fi_rdmo_pages* pages,
                                          fi_addr_t dest, const struct fi_rdmo_signal* signal,
                                          void* context) {
  struct fi_rdmo_page_lists_ lists;
  const int error = fi_rdmo_list_pages_(&lists, pages, dest, context);
  return error != 0 ? error : fi_rdmo_writemsg_signal(ep, &lists.msg, signal, FI_COMPLETION);
}

/* Copies each remote page to its local one, in one request. */
static inline ssize_t fi_rdmo_read_pages(struct fid_ep* ep, const struct fi_rdmo_pages* pages, fi_addr_t src,
                                         void* context) {
  struct fi_rdmo_page_lists_ lists;
  const int error = fi_rdmo_list_pages_(&lists, pages, src, context);
  return error != 0 ? error : fi_readmsg(ep, &lists.msg, FI_COMPLETION);
}

#ifdef __cplusplus
}
#endif

#include <rdma/fi_ext_rdmo_chain.h>
#include <rdma/fi_ext_rdmo_remote_log.h>

#endif /* FI_EXT_RDMO_H */
