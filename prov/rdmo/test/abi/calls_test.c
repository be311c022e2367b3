/* SPDX-License-Identifier: BSD-2-Clause */

/* The header alone: its constants, its layouts, and the standard call that each inline function makes. */
#include <stdio.h>

#include "abi_test.h"

#define PIN_FIELD(type, field, offset, size)       \
  assert_int_equal(offsetof(type, field), offset); \
  assert_int_equal(sizeof(((type*)0)->field), size)

void constants_keep_their_values(void** state) {
  (void)state;
  assert_int_equal(FI_RDMO_OP_APPEND, 480);
  assert_int_equal(FI_RDMO_OP_APPEND_PTR, 481);
  assert_int_equal(FI_RDMO_OP_FLUSH, 482);
  assert_int_equal(FI_RDMO_APPEND, 0x8000000000000000ULL);
  assert_int_equal(FI_RDMO_CHAIN, 0x4000000000000000ULL);
  assert_int_equal(FI_RDMO_OP_CHAIN_, 497);
  assert_int_equal(FI_RDMO_OP_READING_CHAIN_, 498);
  assert_int_equal(FI_OPT_RDMO_VERSION, -0x0d300000);
  assert_int_equal(FI_OPT_RDMO_WORKER, -0x0d2fffff);
  assert_int_equal(FI_RDMO_VERSION, 2);
  assert_string_equal(FI_RDMO_MEM_OPS, "rdmo mem ops v1");
  assert_int_equal(FI_RDMO_LOG_RING, 1);
  assert_int_equal(FI_RDMO_LOG_FRAMED, 2);
  assert_int_equal(FI_RDMO_LOG_WAIT, 4);
  assert_int_equal(FI_RDMO_LOG_STRICT, 8);
  assert_int_equal(FI_RDMO_LOG_MAGIC, 0x474f4c2d4f4d4452ULL);
  assert_int_equal(FI_RDMO_LOG_FORMAT, 1);
  assert_int_equal(FI_RDMO_LOG_ALIGN, 64);
  assert_int_equal(FI_RDMO_LOG_SKIP, 0xffffffffffffffffULL);
  assert_int_equal(FI_RDMO_LOG_CHECKED, 16);
  assert_int_equal(FI_RDMO_LOG_FORMAT_CHECKED, 2);
  assert_int_equal(FI_RDMO_LOG_READ_ONLY, 0x80000000U);
  assert_int_equal(FI_RDMO_LOG_AT_HEAD, 0xffffffffffffffffULL);
  assert_int_equal(FI_RDMO_LOG_IN_MEMORY_, 0);
  assert_int_equal(FI_RDMO_LOG_IN_FILE_, 1);
  assert_int_equal(FI_RDMO_LOG_SYNC_FAILED_, 2);
  assert_int_equal(FI_RDMO_NEXT_EPOCH, 0xffffffffffffffffULL);
  assert_int_equal(FI_RDMO_ANY_TAIL, 0xffffffffffffffffULL);
  assert_int_equal(FI_RDMO_FETCH_DURABLE, 1);
  assert_int_equal(FI_RDMO_EEPOCH, 1);
  assert_int_equal(FI_RDMO_ETAIL, 29);
  assert_int_equal(FI_RDMO_ECLOSED, 108);
  assert_int_equal(FI_RDMO_ENORECORD, 14);
  assert_int_equal(FI_RDMO_ERELEASED, 61);
  assert_int_equal(FI_RDMO_EDIVERGED, 116);
  assert_int_equal(FI_RDMO_EDAMAGED, 264);
}

void layouts_keep_their_fields(void** state) {
  const struct fi_rdmo_mem_ops ops = {0};
  (void)state;
  assert_int_equal(sizeof(struct fi_rdmo_log), 256);
  assert_int_equal(_Alignof(struct fi_rdmo_log), 64);
  PIN_FIELD(struct fi_rdmo_log, magic, 0, 8);
  PIN_FIELD(struct fi_rdmo_log, format, 8, 4);
  PIN_FIELD(struct fi_rdmo_log, flags, 12, 4);
  PIN_FIELD(struct fi_rdmo_log, capacity, 16, 8);
  PIN_FIELD(struct fi_rdmo_log, seal, 24, 8);
  PIN_FIELD(struct fi_rdmo_log, tail, 64, 8);
  PIN_FIELD(struct fi_rdmo_log, head, 128, 8);
  assert_int_equal(sizeof(struct fi_rdmo_chain_result), 144);
  PIN_FIELD(struct fi_rdmo_chain_result, status, 8, 8);
  PIN_FIELD(struct fi_rdmo_chain_result, regs, 16, 128);
  PIN_FIELD(struct fi_rdmo_mem_ops, size, 0, 8);
  PIN_FIELD(struct fi_rdmo_mem_ops, alloc, 8, 8);
  PIN_FIELD(struct fi_rdmo_mem_ops, free, 16, 8);
  assert_true(_Generic(ops.alloc, int (*)(size_t, void**): true, default: false));
  assert_true(_Generic(ops.free, int (*)(void*): true, default: false));
}

void checked_logs_keep_their_fields(void** state) {
  (void)state;
  PIN_FIELD(struct fi_rdmo_log, epoch, 32, 8);
  PIN_FIELD(struct fi_rdmo_log, closed, 40, 8);
  PIN_FIELD(struct fi_rdmo_log, storage, 48, 8);
  PIN_FIELD(struct fi_rdmo_log, cut_end, 56, 8);
  PIN_FIELD(struct fi_rdmo_log, durable, 72, 8);
  PIN_FIELD(struct fi_rdmo_log, reusable, 80, 8);
  PIN_FIELD(struct fi_rdmo_log, truncations, 88, 8);
  assert_int_equal(sizeof(struct fi_rdmo_log_mark), 16);
  PIN_FIELD(struct fi_rdmo_log_mark, position, 0, 8);
  PIN_FIELD(struct fi_rdmo_log_mark, checksum, 8, 8);
  assert_int_equal(sizeof(struct fi_rdmo_record), 48);
  PIN_FIELD(struct fi_rdmo_record, len, 0, 8);
  PIN_FIELD(struct fi_rdmo_record, position, 8, 8);
  PIN_FIELD(struct fi_rdmo_record, epoch, 16, 8);
  PIN_FIELD(struct fi_rdmo_record, end, 24, 16);
  PIN_FIELD(struct fi_rdmo_record, data, 40, 8);
  assert_int_equal(sizeof(struct fi_rdmo_log_state), 64);
  PIN_FIELD(struct fi_rdmo_log_state, epoch, 0, 8);
  PIN_FIELD(struct fi_rdmo_log_state, head, 8, 8);
  PIN_FIELD(struct fi_rdmo_log_state, tail, 16, 8);
  PIN_FIELD(struct fi_rdmo_log_state, durable, 24, 8);
  PIN_FIELD(struct fi_rdmo_log_state, last_epoch, 32, 8);
  PIN_FIELD(struct fi_rdmo_log_state, checksum, 40, 8);
  PIN_FIELD(struct fi_rdmo_log_state, capacity, 48, 8);
  PIN_FIELD(struct fi_rdmo_log_state, flags, 56, 4);
  PIN_FIELD(struct fi_rdmo_log_state, closed, 60, 4);
  assert_int_equal(sizeof(struct fi_rdmo_condition), 16);
  PIN_FIELD(struct fi_rdmo_condition, epoch, 0, 8);
  PIN_FIELD(struct fi_rdmo_condition, tail, 8, 8);
  assert_int_equal(sizeof(struct fi_rdmo_records), 112);
  PIN_FIELD(struct fi_rdmo_records, bytes, 0, 8);
  PIN_FIELD(struct fi_rdmo_records, count, 8, 8);
  PIN_FIELD(struct fi_rdmo_records, start, 16, 16);
  PIN_FIELD(struct fi_rdmo_records, end, 32, 16);
  PIN_FIELD(struct fi_rdmo_records, log, 48, 64);
  assert_int_equal(sizeof(struct fi_rdmo_log_file), 48);
  PIN_FIELD(struct fi_rdmo_log_file, bytes, 8, 8);
  PIN_FIELD(struct fi_rdmo_log_file, mr_flags, 16, 8);
  PIN_FIELD(struct fi_rdmo_log_file, end, 24, 8);
  PIN_FIELD(struct fi_rdmo_log_file, torn, 32, 8);
  assert_int_equal(offsetof(struct fi_rdmo_log_file, log), 0);
}

/* An endpoint that writes each call down. Pointers are small numbers, and nothing follows them. */
static char call[256];

#define NOTE(...) ((void)snprintf(call + strlen(call), sizeof call - strlen(call), __VA_ARGS__), 0)
#define AT(number) ((void*)(number))

static ssize_t note_atomic(struct fid_ep* ep, const void* buf, size_t count, void* desc, fi_addr_t dest,
                           uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op,
                           void* context) {
  (void)ep;
  return NOTE("atomic type %d op %d: %zu+%zu desc %zu, peer %lu, %lu key %lu, context %zu", datatype, op,
              (size_t)buf, count, (size_t)desc, dest, addr, key, (size_t)context);
}

static ssize_t note_atomicmsg(struct fid_ep* ep, const struct fi_msg_atomic* msg, uint64_t flags) {
  const struct fi_rma_ioc* last = &msg->rma_iov[msg->rma_iov_count - 1];
  (void)ep;
  assert_int_equal(msg->iov_count, 1);
  return NOTE(
      "atomicmsg %#lx type %d op %d: %zu+%zu desc %zu, peer %lu, %zu to %lu+%zu key %lu, context %zu, data "
      "%lu",
      flags, msg->datatype, msg->op, (size_t)msg->msg_iov->addr, msg->msg_iov->count, (size_t)*msg->desc,
      msg->addr, msg->rma_iov_count, last->addr, last->count, last->key, (size_t)msg->context, msg->data);
}

static ssize_t note_fetch(struct fid_ep* ep, const struct fi_msg_atomic* msg, struct fi_ioc* result,
                          void** result_desc, size_t result_count, uint64_t flags) {
  assert_int_equal(result_count, 1);
  (void)NOTE("into %zu+%zu desc %zu by ", (size_t)result->addr, result->count, (size_t)*result_desc);
  return note_atomicmsg(ep, msg, flags);
}

static ssize_t note_compare(struct fid_ep* ep, const struct fi_msg_atomic* msg, const struct fi_ioc* compare,
                            void** compare_desc, size_t compare_count, struct fi_ioc* result,
                            void** result_desc, size_t result_count, uint64_t flags) {
  (void)compare_desc;
  (void)result_desc;
  assert_int_equal(compare_count, 1);
  for (size_t i = 0; i < compare->count / 8; ++i) (void)NOTE("%lx ", ((const uint64_t*)compare->addr)[i]);
  if (result_count != 0) (void)NOTE("into %zu+%zu ", (size_t)result->addr, result->count);
  return note_atomicmsg(ep, msg, flags);
}

static ssize_t note_rma(const char* name, const struct fi_msg_rma* msg, uint64_t flags) {
  const struct fi_rma_iov* last = &msg->rma_iov[msg->rma_iov_count - 1];
  assert_int_equal(msg->iov_count, 1);
  return NOTE("%s %#lx: %zu+%zu desc %zu, peer %lu, %zu to %lu+%zu key %lu, context %zu", name, flags,
              (size_t)msg->msg_iov->iov_base, msg->msg_iov->iov_len, (size_t)*msg->desc, msg->addr,
              msg->rma_iov_count, last->addr, last->len, last->key, (size_t)msg->context);
}

static ssize_t note_writemsg(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags) {
  (void)ep;
  return note_rma("writemsg", msg, flags);
}

static ssize_t note_readmsg(struct fid_ep* ep, const struct fi_msg_rma* msg, uint64_t flags) {
  (void)ep;
  return note_rma("readmsg", msg, flags);
}

static void expect_call(ssize_t result, const char* expected) {
  assert_int_equal(result, 0);
  assert_string_equal(call, expected);
  call[0] = '\0';
}

void inline_functions_keep_their_calls(void** state) {
  struct fi_ops_atomic atomic = {
      .write = note_atomic, .writemsg = note_atomicmsg, .readwritemsg = note_fetch};
  struct fi_ops_rma rma = {.readmsg = note_readmsg, .writemsg = note_writemsg};
  struct fid_ep ep = {.rma = &rma, .atomic = &atomic};
  const struct fi_rma_iov pieces[] = {{0, 1, 0}, {5, 1, 6}};
  const struct fi_rma_ioc elements[] = {{0, 1, 0}, {5, 1, 6}};
  (void)state;
  expect_call(fi_rdmo_append(&ep, AT(1), 2, AT(3), 4, 5, 6, AT(7)),
              "atomic type 1 op 480: 1+2 desc 3, peer 4, 5 key 6, context 7");
  expect_call(fi_rdmo_flush(&ep, 4, AT(7)), "atomic type 1 op 482: 0+0 desc 0, peer 4, 0 key 0, context 7");
  expect_call(fi_rdmo_appenddata(&ep, AT(1), 2, AT(3), 9, 4, 5, 6, AT(7)),
              "atomicmsg 0x1020000 type 1 op 480: 1+2 desc 3, peer 4, 1 to 5+2 key 6, context 7, data 9");
  expect_call(fi_rdmo_fetch_append(&ep, AT(1), 2, AT(3), AT(16), AT(9), 4, 5, 6, AT(7)),
              "into 16+8 desc 9 by "
              "atomicmsg 0x1000000 type 1 op 480: 1+2 desc 3, peer 4, 1 to 5+2 key 6, context 7, data 0");
  expect_call(fi_rdmo_append_batch(&ep, AT(1), 2, AT(3), 4, pieces, 2, AT(7)),
              "writemsg 0x8000000001000000: 1+2 desc 3, peer 4, 2 to 5+1 key 6, context 7");
  expect_call(fi_rdmo_scatter(&ep, AT(1), 2, AT(3), 4, pieces, 2, AT(7)),
              "writemsg 0x1000000: 1+2 desc 3, peer 4, 2 to 5+1 key 6, context 7");
  expect_call(fi_rdmo_gather(&ep, AT(1), 2, AT(3), 4, pieces, 2, AT(7)),
              "readmsg 0x1000000: 1+2 desc 3, peer 4, 2 to 5+1 key 6, context 7");
  expect_call(fi_rdmo_accumulate(&ep, AT(1), 2, AT(3), 4, elements, 2, FI_UINT64, FI_SUM, AT(7)),
              "atomicmsg 0x1000000 type 7 op 2: 1+2 desc 3, peer 4, 2 to 5+1 key 6, context 7, data 0");
}

static void expect_log_call(ssize_t result, const char* operands, int op, const void* data, size_t bytes) {
  char expected[sizeof call];
  (void)snprintf(
      expected, sizeof expected,
      "%s atomicmsg 0x1000000 type 1 op %d: %zu+%zu desc 0, peer 4, 1 to 5+%zu key 6, context 7, data 0",
      operands, op, (size_t)data, bytes, bytes);
  expect_call(result, expected);
}

void log_functions_keep_their_calls(void** state) {
  struct fi_ops_atomic atomic = {.compwritemsg = note_compare};
  struct fid_ep ep = {.atomic = &atomic};
  const struct fi_rdmo_log_mark mark = {2, 3};
  const struct fi_rdmo_condition condition = {8, 9};
  const struct fi_rdmo_records records = {.bytes = 112, .start = mark};
  (void)state;
  expect_log_call(fi_rdmo_claim(&ep, 1, AT(16), 4, 5, 6, AT(7)), "1 0 0 into 16+64", 490, NULL, 0);
  expect_log_call(fi_rdmo_query(&ep, AT(16), 4, 5, 6, AT(7)), "0 0 0 into 16+64", 491, NULL, 0);
  expect_log_call(fi_rdmo_truncate(&ep, 1, mark, AT(16), 4, 5, 6, AT(7)), "1 2 3 into 16+64", 492, NULL, 0);
  expect_log_call(fi_rdmo_close_log(&ep, 1, NULL, 4, 5, 6, AT(7)), "1 0 0 into 0+0", 493, NULL, 0);
  expect_log_call(fi_rdmo_fetch_records(&ep, AT(16), 200, mark, -1, 4, 5, 6, AT(7), 1),
                  "1ffffffff 2 3 into 16+200", 494, NULL, 0);
  expect_log_call(fi_rdmo_release(&ep, mark, AT(16), 4, 5, 6, AT(7)), "0 2 3 into 16+64", 495, NULL, 0);
  expect_log_call(fi_rdmo_copy_records(&ep, 1, &records, AT(16), 4, 5, 6, AT(7)), "1 2 3 into 16+64", 496,
                  &records, 112);
  expect_log_call(fi_rdmo_append_if(&ep, AT(1), 2, NULL, condition, 4, 5, 6, AT(7), 0), "8 9", 480, AT(1), 2);
}
