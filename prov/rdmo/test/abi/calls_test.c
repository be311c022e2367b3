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
  PIN_FIELD(struct fi_rdmo_mem_ops, size, 0, 8);
  PIN_FIELD(struct fi_rdmo_mem_ops, alloc, 8, 8);
  PIN_FIELD(struct fi_rdmo_mem_ops, free, 16, 8);
  assert_true(_Generic(ops.alloc, int (*)(size_t, void**): true, default: false));
  assert_true(_Generic(ops.free, int (*)(void*): true, default: false));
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
