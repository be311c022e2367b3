/* SPDX-License-Identifier: BSD-2-Clause */

/* For the provider and for librdmo, which have to agree. */
#ifndef RDMO_VOLATILE_FILE_SYSTEM_H
#define RDMO_VOLATILE_FILE_SYSTEM_H

#include <linux/magic.h>
#include <stdbool.h>
#include <sys/vfs.h>

/* Does the file system live in memory, where a sync succeeds and keeps nothing? */
static inline bool rdmo_is_volatile(const struct statfs* system) {
  return system->f_type == TMPFS_MAGIC || system->f_type == RAMFS_MAGIC || system->f_type == HUGETLBFS_MAGIC;
}

#endif /* RDMO_VOLATILE_FILE_SYSTEM_H */
