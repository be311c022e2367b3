/* SPDX-License-Identifier: BSD-2-Clause */

/* Owns a log's file, and lends it to a named service's clients. The provider or its worker does the rest. */
#include <inttypes.h>
#include <libgen.h>
#include <netdb.h>
#include <rdma/fi_cm.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "file.h"
#include "node.h"
#include "os/volatile_file_system.h"
#include "terminal.h"

enum { kDefaultCapacity = 256 << 20, kProgressMs = 500 };

static struct fi_rdmo_log_file file;
static const char* fresh_path; /* until the log that we have made is served */

static void remove_fresh_file(void) {
  if (fresh_path != NULL && file.log != NULL && fi_rdmo_log_tail(file.log) == 0) unlink(fresh_path);
}

static bool is_loopback(const struct sockaddr* address) {
  if (address->sa_family == AF_INET)
    return ntohl(((struct sockaddr_in*)address)->sin_addr.s_addr) >> 24 == 127;
  const struct in6_addr* ip = &((struct sockaddr_in6*)address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}

/* FI_RDMO_IFACE may narrow a wildcard down to loopback, but the user has still asked for more. */
static bool is_wildcard(const char* host) { return host == NULL || host[strspn(host, "0.:")] == '\0'; }

static struct fi_info* find_safe_offer(const struct address* address) {
  const char* key_file = getenv("FI_RDMO_AUTH_KEY_FILE");
  const bool has_key = key_file != NULL && key_file[strspn(key_file, " \t\r\n")] != '\0';
  /* A socket address shows where the endpoint will listen, and stays a named service with port 0. */
  const bool as_socket = !has_key || strcmp(address->port, "0") == 0;
  struct fi_info* offer = find_offer(address, FI_SOURCE, as_socket ? FI_SOCKADDR : FI_FORMAT_UNSPEC);
  if (!has_key && (is_wildcard(address->host) || !is_loopback(offer->src_addr))) {
    quit(kFailure,
         "%s is beyond loopback, which needs an auth key: set FI_RDMO_AUTH_KEY_FILE, as in rdmo-log(1)",
         address->text);
  }
  return offer;
}

/* Refuses a place where no append could be durable. Returns whether the file exists. */
static bool check_place(const char* path) {
  struct statfs system;
  const bool exists = access(path, F_OK) == 0;
  if (statfs(exists ? path : dirname(text("%s", path)), &system) == 0 && rdmo_is_volatile(&system))
    quit(kFailure, "%s: its file system lives in memory, where nothing is durable", path);
  return exists;
}

static void open_file(const char* path, uint64_t capacity) {
  if (!check_place(path)) fresh_path = path;
  if (progress_is_due()) show_progress("opening %s", path);
  const int error = -fi_rdmo_log_open(path, capacity != 0 ? capacity : kDefaultCapacity, 0, &file);
  if (error != 0) quit_on_file(path, &file, error);
  (void)atexit(remove_fresh_file);
  if (!(file.log->flags & FI_RDMO_LOG_CHECKED)) {
    quit(kFailure, "%s: format 1 has no epochs or checksums; serve a new file, and append this one's `cat`",
         path);
  }
  if (file.torn != 0)
    say("%s: dropped a torn end of %" PRIu64 " bytes at position %" PRIu64, path, file.torn, file.end);
  if (capacity != 0 && file.log->capacity != (capacity & ~7ULL))
    say("%s: the log keeps its size of %" PRIu64 " bytes", path, file.log->capacity);
}

static void print_ready(const struct node* node, const struct address* address) {
  struct sockaddr_storage name;
  size_t bytes = sizeof name;
  char port[NI_MAXSERV];
  (void)snprintf(port, sizeof port, "%s", address->port);
  if (strcmp(port, "0") == 0) {
    check_call(fi_getname(&node->ep->fid, &name, &bytes), "cannot find the port");
    getnameinfo((struct sockaddr*)&name, (socklen_t)bytes, NULL, 0, port, sizeof port, NI_NUMERICSERV);
  }
  clear_progress();
  /* The log is served even if nobody reads this. */
  dprintf(STDOUT_FILENO, "rdmo-log ready on %.*s:%s\n", (int)(strrchr(address->text, ':') - address->text),
          address->text, port);
}

/* A failed sync ends it too, since only a new start recovers the log. */
static void serve_until_stopped(struct node* node, int signals) {
  const char* worker = getenv("FI_RDMO_WORKER");
  const bool looks = isatty(STDERR_FILENO) || (worker != NULL && *worker != '\0');
  uint64_t shown = 0;
  for (struct pollfd stop = {signals, POLLIN, 0}; stop.revents == 0;) {
    /* A client may send CQ data, which nothing here is waiting for. */
    struct fi_cq_entry ignored[64];
    struct fi_cq_err_entry failure = {0};
    if (fi_cq_read(node->cq, ignored, 64) == -FI_EAVAIL) fi_cq_readerr(node->cq, &failure, 0);
    say_warning();
    const uint64_t tail = fi_rdmo_log_tail(file.log);
    if (tail != shown && progress_is_due()) {
      const uint64_t start = (file.log->flags & FI_RDMO_LOG_RING) ? fi_rdmo_log_head(file.log) : 0;
      show_progress("position %" PRIu64 ", %.1f%% full", tail,
                    100.0 * (double)(tail - start) / (double)file.log->capacity);
      shown = tail;
    }
    if (__atomic_load_n(&file.log->storage, __ATOMIC_ACQUIRE) == FI_RDMO_LOG_SYNC_FAILED_) return;
    /* What a worker does to the log does not wake us. */
    sleep_on(node, &stop, 1, looks ? kProgressMs : -1);
  }
}

void serve_file(const char* path, const struct address* address, uint64_t capacity) {
  struct node node;
  struct fid_mr* region = NULL;
  (void)signal(SIGPIPE, SIG_IGN);
  open_node(&node, find_safe_offer(address));
  open_file(path, capacity);
  const int signals = watch_stop_signals();
  /* The region comes first and goes last, so that no client finds the service without its log. */
  check_call(fi_mr_reg(node.domain, file.log, file.bytes, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, kLogKey,
                       file.mr_flags, &region, NULL),
             path);
  check_call(fi_enable(node.ep), text("cannot serve on %s", address->text));
  fresh_path = NULL;
  say_warning();
  print_ready(&node, address);
  serve_until_stopped(&node, signals);

  fi_close(&node.ep->fid);
  node.ep = NULL;
  check_call(fi_close(&region->fid), "the worker has not let go of the log");
  close_node(&node);
  const int error = -fi_rdmo_log_close(&file);
  if (error != 0)
    quit(kFailure, "%s: a sync has failed (%s); serving the file again recovers it", path, strerror(error));
}
