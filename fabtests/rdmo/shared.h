/* SPDX-License-Identifier: BSD-2-Clause */

/* What the client/server programs share. Any failure prints one line and ends the process. */
#ifndef FABTESTS_SHARED_H
#define FABTESTS_SHARED_H

#include <stdlib.h>
#include <time.h>

#include <rdma/fi_domain.h>
#include <rdma/fi_ext_rdmo.h>

struct ft_program {
  const char* summary;
  const char* const* operations; /* for -o; the first is the default, and NULL ends them */
  const size_t* sizes;           /* used without -S */
  size_t size_count;
};

struct ft_options {
  const char* provider;
  const char* fabric;
  const char* domain;
  const char* source;
  const char* source_port;
  const char* server; /* NULL in the server itself */
  const char* server_port;
  size_t operation; /* an index into the program's operations */
  size_t iterations;
  size_t size; /* SIZE_MAX without -S */
  size_t timeout_s;
};

struct ft_session {
  struct ft_options options;
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* tx_cq;
  struct fid_cq* rx_cq;
  struct fid_ep* ep;
  fi_addr_t peer;
  uint64_t last_key;
  time_t deadline;
};

/* Registered memory of the server, and how the client names it. */
struct ft_region {
  uint64_t address;
  uint64_t key;
  unsigned char* memory; /* NULL in the client */
  struct fid_mr* mr;
};

#define FT_COUNT(array) (sizeof(array) / sizeof *(array))

__attribute__((noreturn, format(printf, 1, 2))) void ft_fail(const char* format, ...);

/* Exits with ENODATA or ENOSYS for those results, which upstream's drivers read as "not run". */
void ft_check(ssize_t result, const char* what);
#define FT_CHECK(call) ft_check(call, #call)

/* Repeats `call` while it answers -FI_EAGAIN. */
#define FT_POST(session, call)                                  \
  do {                                                          \
    ssize_t posted_ = 0;                                        \
    while ((posted_ = (call)) == -FI_EAGAIN) ft_pause(session); \
    ft_check(posted_, #call);                                   \
  } while (0)

/* ---- options.c ---- */

struct ft_options ft_parse_options(int argc, char** argv, const struct ft_program* program);

/* ---- session.c ---- */

/* Opens an endpoint and meets the peer: the client finds the server by host and port, and sends its name. */
void ft_open(struct ft_session* session, const struct ft_options* options);
void ft_close(struct ft_session* session);

typedef void ft_test(struct ft_session* session, size_t size);

/* A whole program: both sides run `test` once for each size. */
int ft_main(int argc, char** argv, const struct ft_program* program, ft_test* test);

static inline bool ft_is_client(const struct ft_session* session) { return session->options.server != NULL; }

/*
 * Both sides call these. The server registers zeroed memory, lets `prepare` fill it unless that is NULL, and
 * only then tells the client.
 */
struct ft_region ft_share(struct ft_session* session, size_t bytes, void (*prepare)(void*, size_t));
void ft_unshare(struct ft_session* session, struct ft_region* region);

/* ---- transfer.c ---- */

/* Drives progress, gives way to other processes, and fails after --timeout without a completion. */
void ft_pause(struct ft_session* session);
void ft_renew_deadline(struct ft_session* session);

/* The next entry of `cq`, whose `err` is 0 for a success. */
struct fi_cq_err_entry ft_next(struct ft_session* session, struct fid_cq* cq);

/* Waits until `count` transmits have succeeded. */
void ft_await(struct ft_session* session, size_t count);

/* Control messages. They block, and nothing else may complete on their queue meanwhile. */
void ft_send(struct ft_session* session, const void* message, size_t bytes);
void ft_receive(struct ft_session* session, void* message, size_t bytes);
void ft_sync(struct ft_session* session);

/* Zeroed, and aligned for a log. */
void* ft_allocate(size_t bytes);

/* Fills memory with bytes that depend on their offset alone, so both sides can compute them. */
void ft_fill(void* memory, size_t bytes);

/* Patterned bytes, of which ft_record gives `size` that differ from one index to the next. */
unsigned char* ft_pattern(size_t size);
unsigned char* ft_record(unsigned char* pattern, size_t index);

void ft_verify(const void* actual, const void* expected, size_t bytes, const char* what);

/* For ft_share: a framed log, and a framed ring whose appends wait for room. */
void ft_prepare_log(void* memory, size_t bytes);
void ft_prepare_ring(void* memory, size_t bytes);
size_t ft_log_bytes(size_t records, size_t size);

/* Waits for the log's next record, compares it and releases it. */
void ft_consume(struct ft_session* session, struct fi_rdmo_log* log, const void* expected, size_t size);

#endif /* FABTESTS_SHARED_H */
