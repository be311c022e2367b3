/* SPDX-License-Identifier: BSD-2-Clause */

/* Reads and releases the records of a log in this process, and verifies those that are checked. */
#include "exec/log_records.h"

/* A ring's consumer may not look behind its head. Other logs keep what they have released. */
static struct rdmo_log_view view_now(const struct fi_rdmo_log* log, const struct fi_rdmo_log_mark* mark) {
  const bool from_head = (log->flags & FI_RDMO_LOG_RING) || mark->position >= fi_rdmo_log_head(log);
  const uint64_t head = from_head ? fi_rdmo_log_head(log) : 0;
  const uint64_t tail = fi_rdmo_log_tail(log);
  return rdmo_log_view_of(log, head, tail < head ? head : tail);
}

int fi_rdmo_log_next(const struct fi_rdmo_log* log, struct fi_rdmo_log_mark* mark,
                     struct fi_rdmo_record* record) {
  if (log == NULL || mark == NULL || record == NULL) return -FI_EINVAL;
  if (rdmo_log_step_mapped(log, mark, record)) return 1;
  for (;;) {
    const uint64_t truncations = __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE);
    const struct rdmo_log_view view = view_now(log, mark);
    uint64_t walked = 0;
    /* A record that matches the mark's checksum proves the mark too. */
    if ((view.flags & FI_RDMO_LOG_CHECKED) && mark->checksum != 0 && mark->position >= view.head &&
        mark->position % 8 == 0 && rdmo_log_step(&view, mark, UINT64_MAX, record) == 1)
      return 1;
    int found = rdmo_log_seek(&view, mark, &walked);
    if (found == 0) found = rdmo_log_step(&view, mark, UINT64_MAX, record);
    if (found >= 0) return found;
    /* What looks like damage may be the work of a truncation, or of another's release, since we began. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    const struct rdmo_log_view later = view_now(log, mark);
    if (later.head == view.head && later.tail >= view.tail &&
        __atomic_load_n(&log->truncations, __ATOMIC_ACQUIRE) == truncations)
      return found;
  }
}

const void* fi_rdmo_log_read_checked_(const struct fi_rdmo_log* log, uint64_t* position, size_t* len) {
  struct fi_rdmo_log_mark mark = {*position, 0};
  const struct rdmo_log_view view = view_now(log, &mark);
  struct rdmo_trailer trailer;
  struct fi_rdmo_record record;
  if (mark.position % 8 != 0 || mark.position >= view.tail ||
      rdmo_log_trailer(&view, mark.position, &trailer) != 0)
    return NULL;
  mark.checksum = trailer.checksum;
  if (rdmo_log_step(&view, &mark, UINT64_MAX, &record) != 1) return NULL;
  *position = mark.position;
  *len = (size_t)record.len;
  return record.data;
}

int fi_rdmo_log_release_to(struct fi_rdmo_log* log, struct fi_rdmo_log_mark mark) {
  if (log == NULL) return -FI_EINVAL;
  if (mark.position <= fi_rdmo_log_head(log)) return 0;
  const struct rdmo_log_view view = view_now(log, &mark);
  uint64_t walked = 0;
  const int error = rdmo_log_seek(&view, &mark, &walked);
  if (error == 0) __atomic_store_n(&log->head, mark.position, __ATOMIC_RELEASE);
  return error;
}
