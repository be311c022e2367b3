/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A log on three replicas, by Raft's rules. The replicas run none of this: each only lends a checked log. A
 * record is committed once a majority has made it durable in the epoch of the primary that wrote it, and all
 * records before it are then committed too.
 */
#ifndef EXAMPLES_QUORUM_H
#define EXAMPLES_QUORUM_H

#include <math.h>

#include "node.h"

enum { kReplicas = 3, kMajority = 2, kLogKey = 1, kLongestRecord = 1 << 16, kFetchBytes = 1 << 18 };
static const double kPatience = 0.5; /* seconds for which a primary waits for one replica alone */
static const double kPause = 0.005;  /* before a replica is tried again */

struct service {
  const char* host;
  char port[6];
};

/* The replicas become addresses 0, 1 and 2. */
static inline void open_client(struct node* node, const struct service* services) {
  open_node_with(node, FI_RMA_PMEM, FI_PROGRESS_MANUAL, NULL, NULL);
  for (int i = 0; i < kReplicas; ++i)
    EXPECT(fi_av_insertsvc(node->av, services[i].host, services[i].port, NULL, 0, NULL) == 1);
}

/* Waits a moment for a request to end, well or not. False if none has. */
static inline bool next_end(struct node* node, struct fi_cq_err_entry* end) {
  struct fi_cq_data_entry entry;
  const ssize_t count = fi_cq_sread(node->cq, &entry, 1, NULL, 5);
  *end = (struct fi_cq_err_entry){.op_context = count == 1 ? entry.op_context : NULL};
  return count == 1 || (count == -FI_EAVAIL && fi_cq_readerr(node->cq, end, 0) == 1);
}

/* ---- The primary's requests ---- */

/* A request's memory. A stopped replica may answer long after we have moved on, and it is freed then. */
struct call {
  int replica;
  int error;
  uint64_t epoch;
  uint64_t end; /* of an append's record */
  struct fi_rdmo_log_state state;
  uint64_t data[];
};

struct replica {
  enum {
    kLost,
    kClaimed, /* `claimed` is its state */
    kBack,    /* it had our epoch already */
    kMatched  /* it has our log, once the appends in flight have landed */
  } phase;
  struct fi_rdmo_log_state claimed;
  uint64_t posted;  /* its tail after those appends */
  uint64_t durable; /* how much of our log it has made durable in our epoch */
  bool was_truncated;
  double retry_at;
};

struct primary {
  struct node node;
  uint64_t epoch;
  uint64_t highest_epoch; /* that we have heard of */
  bool is_elected;
  bool is_deposed;
  struct fi_rdmo_log_state base; /* the log that we took over */
  uint64_t tail;                 /* before the record that is being committed */
  struct replica replicas[kReplicas];
  int pending[kReplicas];
  struct call* awaited;
};

static inline struct call* new_call(const struct primary* self, size_t bytes) {
  struct call* call = malloc(sizeof *call + bytes);
  EXPECT(call != NULL);
  *call = (struct call){.epoch = self->epoch};
  return call;
}

static inline void on_end(struct primary* self, struct call* call, int error, uint64_t number) {
  struct replica* replica = &self->replicas[call->replica];
  const bool has_our_epoch = error == FI_RDMO_EEPOCH && number == self->epoch;
  --self->pending[call->replica];
  if (error == FI_ENOSPC) errx(1, "replica %d is full", call->replica);
  if (error == FI_RDMO_EEPOCH && number > self->highest_epoch) self->highest_epoch = number;
  if (self->highest_epoch > self->epoch || (has_our_epoch && !self->is_elected)) self->is_deposed = true;
  call->error = error;
  if (call == self->awaited) {
    self->awaited = NULL;
    return;
  }
  if (call->epoch != self->epoch) {
    /* Nobody needs this answer any more. */
  } else if (error != 0) {
    replica->phase = has_our_epoch ? kBack : kLost;
  } else if (call->end == 0) {
    replica->phase = kClaimed;
    replica->claimed = call->state;
  } else if (call->end > replica->durable) {
    replica->durable = call->end;
  }
  free(call);
}

/* Takes the result of posting a call. A replica for which too much is queued counts as lost. */
static inline void start(struct primary* self, struct call* call, int replica, ssize_t result) {
  call->replica = replica;
  ++self->pending[replica];
  if (result != 0) on_end(self, call, (int)-result, 0);
}

static inline void collect(struct primary* self) {
  struct fi_cq_err_entry end;
  if (next_end(&self->node, &end)) on_end(self, end.op_context, end.err, end.data);
}

/* As start, and waits. If no answer comes, the call is left behind, and a new one takes its place. */
static inline bool ask(struct primary* self, struct call** call, int replica, ssize_t result) {
  self->awaited = *call;
  start(self, *call, replica, result);
  for (const double until = now() + kPatience; self->awaited != NULL && now() < until;) collect(self);
  if (self->awaited == NULL) return (*call)->error == 0;
  self->awaited = NULL;
  self->replicas[replica].phase = kLost;
  (*call)->epoch = 0;
  *call = new_call(self, kFetchBytes);
  return false;
}

/* NULL if it fails, or if the log is no longer ours. */
static inline struct fi_rdmo_records* fetch(struct primary* self, struct call** call, int replica,
                                            struct fi_rdmo_log_mark from) {
  struct fi_rdmo_records* records = (struct fi_rdmo_records*)(*call)->data;
  const ssize_t result =
      fi_rdmo_fetch_records(self->node.ep, records, kFetchBytes, from, 0, replica, 0, kLogKey, *call, 0);
  return ask(self, call, replica, result) && records->log.epoch == self->epoch ? records : NULL;
}

/* ---- Repairing a replica, with two calls' buffers ---- */

/* Finds the last mark that it shares with the source, and drops what it has after that. */
static inline bool truncate_replica(struct primary* self, struct call** calls, int replica, int source,
                                    struct fi_rdmo_log_mark* mark) {
  *mark = (struct fi_rdmo_log_mark){0, 0};
  for (uint64_t began = UINT64_MAX; mark->position != began;) {
    const struct fi_rdmo_records* ours = fetch(self, &calls[0], source, *mark);
    const struct fi_rdmo_records* theirs = ours ? fetch(self, &calls[1], replica, *mark) : NULL;
    struct fi_rdmo_record our = {0}, their = {0};
    if (theirs == NULL) return false;
    began = mark->position;
    while (fi_rdmo_records_next(ours, &our) && fi_rdmo_records_next(theirs, &their) &&
           our.end.checksum == their.end.checksum)
      *mark = our.end;
  }
  /* A truncation that we have lost track of may yet land, and drop more. Only a new epoch fences it. */
  if (self->replicas[replica].was_truncated) self->is_deposed = true;
  self->replicas[replica].was_truncated = true;
  return !self->is_deposed &&
         ask(self, calls, replica,
             fi_rdmo_truncate(self->node.ep, self->epoch, *mark, NULL, replica, 0, kLogKey, *calls));
}

/* Copies from a source whose log ends at `end`. The mark is the replica's tail. */
static inline bool catch_up(struct primary* self, struct call** calls, int replica, int source,
                            struct fi_rdmo_log_mark* mark, uint64_t end) {
  do {
    const struct fi_rdmo_records* records = fetch(self, calls, source, *mark);
    if (records == NULL) {
      if ((*calls)->error != FI_RDMO_EDIVERGED || !truncate_replica(self, calls, replica, source, mark))
        return false;
      continue;
    }
    *mark = records->end;
    if (!ask(self, calls, replica,
             fi_rdmo_copy_records(self->node.ep, self->epoch, records, NULL, replica, 0, kLogKey, *calls)))
      return false;
  } while (mark->position < end);
  return true;
}

/* Gives it our log. If it lacks some, that takes a source with the record that ends at `end`. */
static inline void repair(struct primary* self, int replica, int source, uint64_t end) {
  struct replica* it = &self->replicas[replica];
  struct call* calls[] = {new_call(self, kFetchBytes), new_call(self, kFetchBytes)};
  bool ok =
      ask(self, calls, replica, fi_rdmo_query(self->node.ep, &(*calls)->state, replica, 0, kLogKey, *calls));
  const struct fi_rdmo_log_state state = (*calls)->state;
  struct fi_rdmo_log_mark mark = {state.tail, state.checksum};
  ok = ok && state.epoch == self->epoch;
  /* Nothing has landed since our claim, not even what an old primary had queued. */
  if (ok && it->phase == kClaimed) EXPECT(state.checksum == it->claimed.checksum);
  if (state.tail < self->tail || (state.last_epoch != self->epoch && state.checksum != self->base.checksum))
    ok = ok && source >= 0 && catch_up(self, calls, replica, source, &mark, end);
  ok = ok && ask(self, calls, replica, fi_rdmo_commit(self->node.ep, replica, *calls));
  it->phase = ok ? kMatched : kLost;
  if (ok) it->posted = it->durable = mark.position;
  free(calls[0]);
  free(calls[1]);
}

/* ---- The primary ---- */

static inline void claim_if_lost(struct primary* self, int replica) {
  struct replica* it = &self->replicas[replica];
  if (it->phase != kLost || self->pending[replica] != 0 || now() < it->retry_at) return;
  struct call* call = new_call(self, 0);
  it->retry_at = now() + kPause;
  start(self, call, replica,
        fi_rdmo_claim(self->node.ep, self->epoch, &call->state, replica, 0, kLogKey, call));
}

static inline void send_record(struct primary* self, int replica, const void* data, size_t length,
                               uint64_t end) {
  const struct fi_rdmo_condition at = {self->epoch, self->tail};
  struct call* call = new_call(self, length);
  call->end = self->replicas[replica].posted = end;
  start(self, call, replica,
        fi_rdmo_append_if(self->node.ep, memcpy(call->data, data, length), length, NULL, at, replica, 0,
                          kLogKey, call, FI_COMMIT_COMPLETE));
}

/* Waits for the faster two. A replica that was lost is repaired once it has answered a claim. */
static inline bool commit(struct primary* self, const void* data, size_t length, double until) {
  const uint64_t end = fi_rdmo_tail_after(&self->base, self->tail, length);
  for (; !self->is_deposed; collect(self)) {
    int holders = 0, source = -1;
    for (int i = 0; i < kReplicas; ++i) {
      holders += self->replicas[i].durable >= end;
      if (self->replicas[i].durable >= end && self->replicas[i].phase == kMatched) source = i;
    }
    for (int i = 0; i < kReplicas; ++i) {
      const struct replica* it = &self->replicas[i];
      const bool is_base = it->claimed.checksum == self->base.checksum && self->tail == self->base.tail;
      claim_if_lost(self, i);
      if (it->phase == kBack || (it->phase == kClaimed && (source >= 0 || is_base)))
        repair(self, i, source, end);
      if (it->phase == kMatched && it->posted == self->tail) send_record(self, i, data, length, end);
    }
    if (holders >= kMajority) {
      self->tail = end;
      return true;
    }
    if (now() > until) break;
  }
  return false;
}

/* One election: claims a majority, and commits an empty record behind the newest of their logs. */
static inline bool take_over(struct primary* self) {
  self->epoch = ++self->highest_epoch;
  self->is_elected = self->is_deposed = false;
  memset(self->replicas, 0, sizeof self->replicas);
  while (!self->is_elected) {
    int votes = 0;
    for (int i = 0; i < kReplicas; ++i) claim_if_lost(self, i);
    collect(self);
    if (self->is_deposed) return false;
    for (int i = 0; i < kReplicas; ++i) {
      const struct fi_rdmo_log_state* log = &self->replicas[i].claimed;
      if (self->replicas[i].phase != kClaimed) continue;
      if (votes++ == 0 || log->last_epoch > self->base.last_epoch ||
          (log->last_epoch == self->base.last_epoch && log->tail > self->base.tail))
        self->base = *log;
    }
    self->is_elected = votes >= kMajority;
  }
  self->tail = self->base.tail;
  /* The one replica that has that log may stop now. */
  return commit(self, "", 0, now() + kPatience);
}

/* False once we are deposed. That record may still be committed by a successor, so its log has the answer. */
static inline bool append(struct primary* self, const void* data, size_t length) {
  EXPECT(length > 0 && length <= kLongestRecord);
  return commit(self, data, length, INFINITY);
}

/* ---- A follower, which only reads ---- */

struct follower {
  struct node node;
  struct fi_rdmo_log_mark delivered;
  struct source {
    struct fi_rdmo_records* records;
    double fetch_at;
    uint64_t from;  /* of the last fetch */
    uint64_t lacks; /* a position that we had reached, and it had not */
    /* While this was its epoch, it had that primary's log up to `durable`, with a record of that epoch. */
    uint64_t epoch;
    uint64_t durable;
  } sources[kReplicas];
};

/* How much of a source's log a second one vouches for. Records of older epochs alone prove nothing. */
static inline uint64_t committed_at(const struct follower* self, struct source* source) {
  const struct fi_rdmo_log_state* log = &source->records->log;
  uint64_t agreed = 0;
  if (log->last_epoch != log->epoch || (log->epoch != source->epoch && log->durable != log->tail)) return 0;
  source->epoch = log->epoch;
  source->durable = log->durable;
  for (const struct source* other = self->sources; other < self->sources + kReplicas; ++other) {
    if (other != source && other->epoch == source->epoch && other->durable > agreed) agreed = other->durable;
  }
  return agreed;
}

/* Waits a moment, and delivers the records that are known to be committed. Empty ones open an epoch. */
static inline void follow(struct follower* self, void (*deliver)(const struct fi_rdmo_record*)) {
  struct fi_cq_err_entry end;
  for (int i = 0; i < kReplicas; ++i) {
    struct source* source = &self->sources[i];
    if (source->records == NULL) source->records = allocate(kFetchBytes);
    if (now() < source->fetch_at) continue;
    source->from = self->delivered.position;
    if (fi_rdmo_fetch_records(self->node.ep, source->records, kFetchBytes, self->delivered, 1000, i, 0,
                              kLogKey, source, FI_RDMO_FETCH_DURABLE) == 0)
      source->fetch_at = INFINITY;
  }
  if (!next_end(&self->node, &end)) return;
  struct source* source = end.op_context;
  if (end.err == FI_RDMO_EDIVERGED) source->lacks = source->from;
  for (const struct source* other = self->sources; other < self->sources + kReplicas; ++other) {
    if (other != source && source->lacks != 0 && other->lacks == source->lacks)
      errx(1, "a majority lacks records that were delivered");
  }
  const uint64_t committed = end.err == 0 ? committed_at(self, source) : 0;
  struct fi_rdmo_record record = {0};
  source->fetch_at = now() + kPause;
  while (committed != 0 && fi_rdmo_records_next(source->records, &record) &&
         record.end.position <= committed) {
    if (record.position < self->delivered.position) continue;
    deliver(&record);
    self->delivered = record.end;
    source->fetch_at = 0;
  }
}

#endif /* EXAMPLES_QUORUM_H */
