/* SPDX-License-Identifier: BSD-2-Clause */

/* The public header from C99: the stored format and the consumer's functions. */
#include <rdma/fi_ext_rdmo.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { kRing = FI_RDMO_LOG_RING, kFramed = FI_RDMO_LOG_FRAMED, kHeader = 256, kRoom = 128 };

static struct {
  struct fi_rdmo_log header;
  unsigned char data[kRoom];
} memory;

static struct fi_rdmo_log* fresh_log(size_t capacity, uint32_t flags) {
  memset(&memory, 0xee, sizeof memory);
  assert_int_equal(fi_rdmo_log_init(&memory.header, fi_rdmo_log_size(capacity), flags), 0);
  return &memory.header;
}

/* These two play the executor, by the stored format alone. */
static void put_word(size_t offset, uint64_t word) { memcpy(memory.data + offset, &word, sizeof word); }

static void put_record(size_t offset, const char* text, uint64_t new_tail) {
  put_word(offset, strlen(text));
  memcpy(memory.data + offset + 8, text, strlen(text));
  memory.header.tail = new_tail;
}

static void expect_oldest(struct fi_rdmo_log* log, size_t offset, size_t expected_len) {
  size_t len = 999;
  assert_ptr_equal(fi_rdmo_log_peek(log, &len), memory.data + offset);
  assert_int_equal(len, expected_len);
}

static void expect_nothing_at(const struct fi_rdmo_log* log, uint64_t position) {
  uint64_t moved = position;
  size_t len = 999;
  assert_null(fi_rdmo_log_read(log, &moved, &len));
  assert_int_equal(len, 0);
  assert_int_equal(moved, position);
}

static void the_stored_header_keeps_its_bytes(void** state) {
  uint64_t words[kHeader / 8] = {0, 0x0000000300000001ULL, 64, 0x637834e6b2e782a5ULL};
  struct fi_rdmo_log* log = fresh_log(64, kRing | kFramed);
  (void)state;
  memcpy(words, "RDMO-LOG", 8);
  assert_int_equal(sizeof *log, kHeader);
  assert_int_equal(__alignof__(struct fi_rdmo_log), 64);
  assert_memory_equal(log, words, kHeader);
  assert_int_equal(offsetof(struct fi_rdmo_log, tail), 64);
  assert_int_equal(offsetof(struct fi_rdmo_log, head), 128);
  assert_int_equal(memory.data[0], 0xee);
}

static void sizes_include_the_header_and_do_not_overflow(void** state) {
  (void)state;
  assert_int_equal(fi_rdmo_log_size(100), kHeader + 100);
  assert_int_equal(fi_rdmo_log_size(SIZE_MAX - kHeader), SIZE_MAX);
  assert_int_equal(fi_rdmo_log_size(SIZE_MAX - kHeader + 1), 0);
  assert_int_equal(fi_rdmo_log_max_record(fresh_log(101, 0)), 101);
  assert_int_equal(fi_rdmo_log_max_record(fresh_log(101, kRing)), 101);
  assert_int_equal(fi_rdmo_log_max_record(fresh_log(101, kFramed)), 88);
  assert_int_equal(fi_rdmo_log_max_record(fresh_log(104, kRing | kFramed)), 40);
}

static void init_refuses_bad_arguments_and_changes_nothing(void** state) {
  struct fi_rdmo_log* log = fresh_log(64, 0);
  const struct fi_rdmo_log before = *log;
  void* misaligned = (unsigned char*)log + 8;
  (void)state;
  assert_int_equal(fi_rdmo_log_init(NULL, kHeader + 64, 0), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(misaligned, kHeader + 64, 0), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader - 1, 0), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader, 0), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader + 7, kFramed), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader + 15, kRing | kFramed), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader + 64, FI_RDMO_LOG_WAIT), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader + 64, 32), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_init(log, kHeader + 64, FI_RDMO_LOG_CHECKED), -FI_ENOSYS); /* No librdmo. */
  assert_memory_equal(log, &before, kHeader);
}

static void an_unframed_ring_gives_bytes_up_to_the_wrap(void** state) {
  struct fi_rdmo_log* log = fresh_log(100, kRing);
  (void)state;
  expect_nothing_at(log, 0);
  log->head = 290;
  log->tail = 330;
  expect_oldest(log, 90, 10);
  fi_rdmo_log_release(log, 3);
  expect_oldest(log, 93, 7);
  fi_rdmo_log_release(log, 7);
  expect_oldest(log, 0, 30);
  fi_rdmo_log_release(log, 31);
  assert_int_equal(fi_rdmo_log_head(log), 330);
  assert_int_equal(fi_rdmo_log_tail(log), 330);
}

static void a_framed_log_gives_one_record_at_a_time(void** state) {
  struct fi_rdmo_log* log = fresh_log(64, kFramed);
  (void)state;
  put_record(0, "ninebytes", 24);
  put_record(24, "", 32);
  put_record(32, "last", 48);
  expect_oldest(log, 8, 9);
  fi_rdmo_log_release(log, 9);
  expect_oldest(log, 32, 0);
  fi_rdmo_log_release(log, 0);
  expect_oldest(log, 40, 4);
  fi_rdmo_log_release(log, 4);
  fi_rdmo_log_release(log, 4);
  assert_int_equal(fi_rdmo_log_head(log), 48);
}

static void a_skip_mark_leads_to_the_start_of_the_ring(void** state) {
  struct fi_rdmo_log* log = fresh_log(64, kRing | kFramed);
  (void)state;
  log->head = 112;
  put_word(48, FI_RDMO_LOG_SKIP);
  put_record(0, "twelve bytes", 152);
  assert_int_equal(fi_rdmo_log_check(log, kHeader + 64), 0);
  expect_oldest(log, 8, 12);
  fi_rdmo_log_release(log, 12);
  assert_int_equal(fi_rdmo_log_head(log), 152);
}

static void read_advances_and_frees_nothing(void** state) {
  struct fi_rdmo_log* log = fresh_log(64, kRing | kFramed);
  uint64_t position = 0;
  size_t len = 0;
  (void)state;
  put_record(0, "one", 16);
  put_record(16, "two", 32);
  assert_memory_equal(fi_rdmo_log_read(log, &position, &len), "one", 3);
  assert_memory_equal(fi_rdmo_log_read(log, &position, &len), "two", 3);
  assert_int_equal(position, 32);
  assert_int_equal(fi_rdmo_log_head(log), 0);
  expect_nothing_at(log, 32);
  expect_nothing_at(log, 17);
  expect_nothing_at(log, 8);
  fi_rdmo_log_release(log, 3);
  expect_nothing_at(log, 0);
}

static void only_a_ring_forgets_what_it_released(void** state) {
  struct fi_rdmo_log* log = fresh_log(64, kFramed);
  uint64_t position = 0;
  size_t len = 0;
  (void)state;
  put_record(0, "kept", 16);
  fi_rdmo_log_release(log, 4);
  assert_ptr_equal(fi_rdmo_log_read(log, &position, &len), memory.data + 8);
}

static struct fi_rdmo_log* sound_log(void) {
  struct fi_rdmo_log* log = fresh_log(64, kFramed);
  put_record(0, "record", 16);
  assert_int_equal(fi_rdmo_log_check(log, kHeader + 64), 0);
  return log;
}

static int check_memory(void) { return fi_rdmo_log_check(&memory.header, sizeof memory); }

static void check_finds_each_kind_of_damage(void** state) {
  (void)state;
  assert_int_equal(fi_rdmo_log_check(NULL, sizeof memory), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_check(sound_log(), kHeader - 1), -FI_EINVAL);
  assert_int_equal(fi_rdmo_log_check(sound_log(), kHeader + 63), -FI_EINVAL);
  sound_log()->magic = 0;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->format = FI_RDMO_LOG_FORMAT_CHECKED;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->format = FI_RDMO_LOG_FORMAT_CHECKED + 1;
  assert_int_equal(check_memory(), -FI_ENOSYS);
  sound_log()->flags = 0;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->capacity = 72;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->head = 24;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->tail = 72;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log()->tail = 8;
  assert_int_equal(check_memory(), -FI_EINVAL);
  sound_log();
  put_word(0, UINT64_MAX - 1);
  assert_int_equal(check_memory(), -FI_EINVAL);
  put_word(0, FI_RDMO_LOG_SKIP);
  assert_int_equal(check_memory(), -FI_EINVAL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_stored_header_keeps_its_bytes),
      cmocka_unit_test(sizes_include_the_header_and_do_not_overflow),
      cmocka_unit_test(init_refuses_bad_arguments_and_changes_nothing),
      cmocka_unit_test(an_unframed_ring_gives_bytes_up_to_the_wrap),
      cmocka_unit_test(a_framed_log_gives_one_record_at_a_time),
      cmocka_unit_test(a_skip_mark_leads_to_the_start_of_the_ring),
      cmocka_unit_test(read_advances_and_frees_nothing),
      cmocka_unit_test(only_a_ring_forgets_what_it_released),
      cmocka_unit_test(check_finds_each_kind_of_damage),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
