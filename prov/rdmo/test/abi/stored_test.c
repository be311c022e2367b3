/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * abi-test DIRECTORY: the plugin's ops table, and the stored logs in DIRECTORY, one for each mode. Those of
 * format 1 are release 0.1's. They are never written again: a new format gets new files beside them.
 */
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "abi_test.h"

enum {
  kRing = 1,
  kFramed = 2,
  kWait = 4,
  kStrict = 8,
  kChecked = 16,
  kKey = 1,
  kFileKey = 2,
  kDeadlineMs = 300000
};

static struct image {
  struct fi_rdmo_log log;
  unsigned char data[256];
} image;

/* The capacity is no power of two. */
static size_t bytes_of(uint32_t flags) { return 256 + (flags & kChecked ? 200 : 120); }

static const char* directory;
static struct fi_info* info;
static struct fid_fabric* fabric;
static struct fid_domain* domain;
static struct fid_av* av;
static struct fid_cq* cq;
static struct fid_ep* ep;
static struct fid_mr* region;

static int open_endpoint(void** state) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
  char name[FI_NAME_MAX];
  size_t name_bytes = sizeof name;
  (void)state;
  hints->caps = FI_RMA | FI_ATOMIC | FI_RMA_PMEM;
  hints->fabric_attr->prov_name = strdup("rdmo");
  const bool failed = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
                      fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
                      fi_av_open(domain, &av_attr, &av, NULL) || fi_cq_open(domain, &cq_attr, &cq, NULL) ||
                      fi_endpoint(domain, info, &ep, NULL) || fi_ep_bind(ep, &av->fid, 0) ||
                      fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(ep) ||
                      fi_getname(&ep->fid, name, &name_bytes) ||
                      fi_av_insert(av, name, 1, NULL, 0, NULL) != 1 ||
                      fi_mr_reg(domain, &image, sizeof image, FI_REMOTE_WRITE, 0, kKey, 0, &region, NULL);
  fi_freeinfo(hints);
  return failed;
}

static int close_endpoint(void** state) {
  (void)state;
  fi_freeinfo(info);
  return region == NULL || fi_close(&region->fid) || fi_close(&ep->fid) || fi_close(&cq->fid) ||
         fi_close(&av->fid) || fi_close(&domain->fid) || fi_close(&fabric->fid);
}

static void await(ssize_t posted) {
  struct fi_cq_entry entry;
  assert_int_equal(posted, 0);
  assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, kDeadlineMs), 1);
}

static void append(const char* record) {
  const struct fi_rdmo_condition held = {image.log.epoch, FI_RDMO_ANY_TAIL};
  await(held.epoch == 0 ? fi_rdmo_append(ep, record, strlen(record), NULL, 0, 0, kKey, NULL)
                        : fi_rdmo_append_if(ep, record, strlen(record), NULL, held, 0, 0, kKey, NULL, 0));
}

/* What the files were made by. In a ring the last record meets the wrap. */
static void write_history(uint32_t flags) {
  static const char kOld[] = "thirty-two bytes, since released";
  const int old_records = !(flags & kRing) ? 1 : (flags & kFramed) ? 2 : 7;
  memset(&image, 0, sizeof image);
  assert_int_equal(fi_rdmo_log_init(&image.log, bytes_of(flags), flags), 0);
  for (int i = 0; i < old_records; ++i) {
    append(kOld);
    fi_rdmo_log_release(&image.log, strlen(kOld));
  }
  append("first");
  if (flags & kChecked) await(fi_rdmo_claim(ep, 7, NULL, 0, 0, kKey, NULL));
  append("");
  append("the last record");
}

static void load(uint32_t flags) {
  char path[4096];
  (void)snprintf(path, sizeof path, "%s/format%d%s%s%s%s.bin", directory, flags & kChecked ? 2 : 1,
                 flags & kRing ? "-ring" : "", (flags & (kFramed | kChecked)) == kFramed ? "-framed" : "",
                 flags & kWait ? "-wait" : "", flags & kStrict ? "-strict" : "");
  FILE* file = fopen(path, "rb");
  if (file == NULL) fail_msg("cannot open %s", path);
  memset(&image, 0, sizeof image);
  assert_int_equal(fread(&image, 1, sizeof image, file), bytes_of(flags));
  assert_int_equal(fclose(file), 0);
}

/* Consumes everything. A bar follows each record of a framed log. */
static void expect_contents(struct fi_rdmo_log* log, uint32_t flags) {
  char contents[256] = "";
  const char* record = NULL;
  size_t length = 0;
  assert_int_equal(fi_rdmo_log_check(log, bytes_of(flags)), 0);
  assert_int_equal(log->flags, flags);
  while ((record = fi_rdmo_log_peek(log, &length))) {
    const size_t used = strlen(contents);
    (void)snprintf(contents + used, sizeof contents - used, "%.*s%s", (int)length, record,
                   flags & kFramed ? "|" : "");
    fi_rdmo_log_release(log, length);
  }
  assert_string_equal(contents, flags & kFramed ? "first||the last record|new|" : "firstthe last recordnew");
}

static const uint32_t kModes[] = {0, 1, 2, 3, 5, 7, 8, 9, 10, 11, 13, 15, 18, 19, 23, 26, 27, 31};
enum { kModeCount = sizeof kModes / sizeof *kModes };

static void stored_logs_are_read_and_appended_to(void** state) {
  (void)state;
  for (const uint32_t* flags = kModes; flags < kModes + kModeCount; ++flags) {
    load(*flags);
    append("new");
    expect_contents(&image.log, *flags);
  }
}

static void stored_logs_open_as_files_and_take_durable_appends(void** state) {
  (void)state;
  for (const uint32_t* flags = kModes; flags < kModes + kModeCount; ++flags) {
    char path[] = "/var/tmp/rdmo-test-XXXXXX";
    struct fi_rdmo_log_file file;
    struct fid_mr* mapped = NULL;
    load(*flags);
    const struct fi_rdmo_condition at = {image.log.epoch, image.log.tail};
    const int copy = mkstemp(path);
    assert_int_equal(write(copy, &image, bytes_of(*flags)), bytes_of(*flags));
    assert_int_equal(close(copy), 0);
    assert_int_equal(fi_rdmo_log_open(path, 0, 0, &file), 0);
    if (!(*flags & kChecked)) assert_memory_equal(file.log, &image, bytes_of(*flags));
    assert_int_equal(
        fi_mr_reg(domain, file.log, file.bytes, FI_REMOTE_WRITE, 0, kFileKey, file.mr_flags, &mapped, NULL),
        0);
    await(fi_rdmo_append_if(ep, "new", 3, NULL, at, 0, 0, kFileKey, NULL,
                            file.mr_flags != 0 ? FI_COMMIT_COMPLETE : 0));
    assert_int_equal(fi_close(&mapped->fid), 0);
    assert_int_equal(fi_rdmo_log_close(&file), 0);
    assert_int_equal(fi_rdmo_log_open(path, 0, 0, &file), 0);
    assert_int_equal(unlink(path), 0);
    expect_contents(file.log, *flags);
    assert_int_equal(fi_rdmo_log_close(&file), 0);
  }
}

/* So that an older release can read what this one writes. */
static void new_logs_equal_the_stored_ones(void** state) {
  (void)state;
  for (const uint32_t* flags = kModes; flags < kModes + kModeCount; ++flags) {
    write_history(*flags);
    const struct image written = image;
    load(*flags);
    assert_memory_equal(&written, &image, sizeof image);
  }
}

static void the_plugin_fills_the_ops_table(void** state) {
  struct table {
    size_t size;
    int (*alloc)(size_t, void**);
    int (*free)(void*);
  };
  void* found = NULL;
  void* memory = NULL;
  (void)state;
  assert_int_equal(fi_open_ops(&domain->fid, "rdmo mem ops v1", 0, &found, NULL), 0);
  const struct table* table = found;
  assert_true(table->size >= 24);
  assert_int_equal(table->alloc(100, &memory), 0);
  assert_int_equal(((const char*)memory)[99], 0);
  assert_int_equal(table->free(memory), 0);
}

int main(int argc, char** argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(constants_keep_their_values),
      cmocka_unit_test(layouts_keep_their_fields),
      cmocka_unit_test(checked_logs_keep_their_fields),
      cmocka_unit_test(inline_functions_keep_their_calls),
      cmocka_unit_test(log_functions_keep_their_calls),
      cmocka_unit_test(new_logs_equal_the_stored_ones),
      cmocka_unit_test(stored_logs_are_read_and_appended_to),
      cmocka_unit_test(stored_logs_open_as_files_and_take_durable_appends),
      cmocka_unit_test(the_plugin_fills_the_ops_table),
  };
  if (argc != 2) return puts("usage: abi-test DIRECTORY_OF_LOGS"), 2;
  directory = argv[1];
  return cmocka_run_group_tests(tests, open_endpoint, close_endpoint) != 0;
}
