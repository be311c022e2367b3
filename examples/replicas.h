/* SPDX-License-Identifier: BSD-2-Clause */

/* Stands in for three hosts, each of which lends a log's file on a known port, as `rdmo-log serve` does. */
#ifndef EXAMPLES_REPLICAS_H
#define EXAMPLES_REPLICAS_H

#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "quorum.h"

static struct service services[kReplicas];
static char directory[PATH_MAX - 16];
static char paths[kReplicas][PATH_MAX];

/* The kernel gives out higher ports, so nobody is handed ours while a replica is down. */
static inline int free_port_from(int port) {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  for (; port < 32768; ++port) {
    address.sin_port = htons((uint16_t)port);
    if (bind(probe, (struct sockaddr*)&address, sizeof address) == 0 && close(probe) == 0) return port;
  }
  err(1, "no port is free");
}

static inline void place_replicas(void) {
  (void)snprintf(directory, sizeof directory, "%s/rdmo-XXXXXX",
                 getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp");
  if (mkdtemp(directory) == NULL) err(1, "%s", directory);
  for (int i = 0, port = 10000 + getpid() % 2000 * 10; i < kReplicas; ++i) {
    port = free_port_from(port + 1);
    services[i].host = "127.0.0.1";
    (void)snprintf(services[i].port, sizeof services[i].port, "%hu", (unsigned short)port);
    (void)snprintf(paths[i], sizeof paths[i], "%s/%c", directory, 'a' + i);
  }
}

static inline void remove_replicas(void) {
  for (int i = 0; i < kReplicas; ++i) unlink(paths[i]);
  rmdir(directory);
}

/* Makes or recovers the log. From then on a replica only has to make progress, and with a worker not even
 * that. */
static inline void open_replica(struct node* node, int replica, size_t capacity) {
  struct fi_rdmo_log_file file;
  struct fid_mr* region = NULL;
  CHECK(fi_rdmo_log_open(paths[replica], capacity, 0, &file));
  if (file.mr_flags == 0) errx(1, "nothing is durable in %s; set TMPDIR", directory);
  open_node_with(node, FI_RMA_PMEM, FI_PROGRESS_MANUAL, services[replica].host, services[replica].port);
  CHECK(fi_mr_reg(node->domain, file.log, file.bytes, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, kLogKey,
                  file.mr_flags, &region, NULL));
}

/* Runs `work` in a process that does not outlive this one. */
static inline pid_t spawn(void (*work)(int), int argument) {
  const pid_t parent = getpid();
  (void)fflush(stdout);
  const pid_t child = fork();
  if (child < 0) err(1, "fork");
  if (child > 0) return child;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  work(argument);
  _exit(0);
}

static inline void crash(pid_t process) {
  EXPECT(kill(process, SIGKILL) == 0 && waitpid(process, NULL, 0) == process);
}

#endif /* EXAMPLES_REPLICAS_H */
