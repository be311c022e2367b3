/* SPDX-License-Identifier: BSD-2-Clause */

/* Makes sense of a log that may have lost its power. docs/architecture.md says what a file can hold then. */
#ifndef RDMO_RECOVERY_H
#define RDMO_RECOVERY_H

#include <rdma/fi_ext_rdmo_log.h>

struct rdmo_survey {
  uint64_t end;        /* of the intact records */
  uint64_t torn;       /* from there to the tail */
  uint64_t durable;    /* the header's word for what was synced */
  uint64_t last_epoch; /* of the last record that was verified, or 0 */
};

/* Reads only. Returns 0, or an error of fi_rdmo_log_check. */
int rdmo_survey_log(const struct fi_rdmo_log* log, size_t bytes, struct rdmo_survey* survey);

/* Cuts a checked log back to what the survey found. Its records are durable once it has been synced. */
void rdmo_repair_log(struct fi_rdmo_log* log, const struct rdmo_survey* survey);

/* Zeros this range of a log's data where no record of the repaired log lies. */
void rdmo_wipe_free_space(struct fi_rdmo_log* log, uint64_t from, uint64_t to);

#endif /* RDMO_RECOVERY_H */
