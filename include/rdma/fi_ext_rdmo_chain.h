/* SPDX-License-Identifier: BSD-2-Clause */

/* Part of <rdma/fi_ext_rdmo.h>: remote operations that the initiator composes. See fi_rdmo_chain(3). */
#ifndef FI_EXT_RDMO_CHAIN_H
#define FI_EXT_RDMO_CHAIN_H

#include <rdma/fi_ext_rdmo.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A right of fi_mr_reg: chains may use the region, as far as its other rights go. */
#define FI_RDMO_CHAIN (1ULL << 62)

#define FI_RDMO_CHAIN_STEPS 64 /* and as many labels */
#define FI_RDMO_CHAIN_REGS 16
#define FI_RDMO_CHAIN_KEYS 4

/* The budget of one run: its steps, those of them that write, and the bytes that they move or compare. */
#define FI_RDMO_CHAIN_STEP_BUDGET 4096
#define FI_RDMO_CHAIN_WRITE_BUDGET 256
#define FI_RDMO_CHAIN_BYTE_BUDGET (16U << 20)
#define FI_RDMO_EBUDGET ELOOP

/* ---- Operands ---- */

/* A register plus a constant, modulo 2^64. */
struct fi_rdmo_value {
  unsigned reg;
  uint64_t plus;
};
#define FI_RDMO_NO_REG_ 0xffffffffU

static inline struct fi_rdmo_value fi_rdmo_reg_plus(unsigned reg, uint64_t plus) {
  const struct fi_rdmo_value value = {reg, plus};
  return value;
}

static inline struct fi_rdmo_value fi_rdmo_reg(unsigned reg) { return fi_rdmo_reg_plus(reg, 0); }

static inline struct fi_rdmo_value fi_rdmo_const(uint64_t number) {
  return fi_rdmo_reg_plus(FI_RDMO_NO_REG_, number);
}

/* An RMA address in the region of one of the call's keys, or an offset in its input. */
struct fi_rdmo_place {
  unsigned region; /* an index into the keys, or FI_RDMO_CHAIN_INPUT */
  struct fi_rdmo_value addr;
};
#define FI_RDMO_CHAIN_INPUT 0xffU

static inline struct fi_rdmo_place fi_rdmo_at(unsigned region, unsigned reg, uint64_t plus) {
  const struct fi_rdmo_place place = {region, {reg, plus}};
  return place;
}

static inline struct fi_rdmo_place fi_rdmo_at_addr(unsigned region, uint64_t addr) {
  return fi_rdmo_at(region, FI_RDMO_NO_REG_, addr);
}

static inline struct fi_rdmo_place fi_rdmo_input(uint64_t offset) {
  return fi_rdmo_at_addr(FI_RDMO_CHAIN_INPUT, offset);
}

/* Both are of unsigned numbers. A shift by 64 or more gives 0. */
enum fi_rdmo_arithmetic {
  FI_RDMO_CHAIN_ADD,
  FI_RDMO_CHAIN_SUB,
  FI_RDMO_CHAIN_MUL,
  FI_RDMO_CHAIN_AND,
  FI_RDMO_CHAIN_OR,
  FI_RDMO_CHAIN_XOR,
  FI_RDMO_CHAIN_SHL,
  FI_RDMO_CHAIN_SHR
};
enum fi_rdmo_comparison {
  FI_RDMO_CHAIN_EQ,
  FI_RDMO_CHAIN_NE,
  FI_RDMO_CHAIN_LT,
  FI_RDMO_CHAIN_LE,
  FI_RDMO_CHAIN_GT,
  FI_RDMO_CHAIN_GE
};

/* ---- The code, which the builder and the executor check alike ---- */

/* Those from FI_RDMO_STEP_STORE_ on write to their first place. */
enum {
  FI_RDMO_STEP_COMPUTE_,
  FI_RDMO_STEP_BRANCH_,
  FI_RDMO_STEP_STOP_,
  FI_RDMO_STEP_LOAD_,
  FI_RDMO_STEP_READ_,
  FI_RDMO_STEP_COMPARE_,
  FI_RDMO_STEP_STORE_,
  FI_RDMO_STEP_WRITE_,
  FI_RDMO_STEP_APPEND_,
  FI_RDMO_STEP_ATOMIC_,
  FI_RDMO_STEP_CSWAP_
};

/*
 * In the code, a step is the six bytes before `values`, and then the values that its kind has. A value is a
 * byte with its register and these flags, and then its constant unless that is 0.
 */
enum { FI_RDMO_STEP_HEAD_ = 6, FI_RDMO_STEP_VALUES_ = 5, FI_RDMO_HAS_REG_ = 0x40, FI_RDMO_HAS_PLUS_ = 0x80 };
#define FI_RDMO_CHAIN_CODE_ (FI_RDMO_CHAIN_STEPS * (FI_RDMO_STEP_HEAD_ + FI_RDMO_STEP_VALUES_ * 9))

struct fi_rdmo_step_ {
  uint8_t kind;
  uint8_t op;         /* arithmetic, a comparison, or an atomic's fi_op */
  uint8_t type;       /* a word's size, or an atomic's fi_datatype */
  uint8_t to;         /* the register that it sets, or the index of the step that it branches to */
  uint8_t regions[2]; /* of its places, whose addresses are the first values */
  struct fi_rdmo_value values[FI_RDMO_STEP_VALUES_];
};

static inline unsigned fi_rdmo_step_values_(unsigned kind) {
  static const uint8_t counts[] = {2, 2, 3, 1, 2, 3, 2, 3, 4, 2, 5};
  return counts[kind];
}

static inline unsigned fi_rdmo_step_places_(unsigned kind) {
  static const uint8_t counts[] = {0, 0, 0, 1, 1, 2, 1, 2, 2, 1, 1};
  return counts[kind];
}

static inline bool fi_rdmo_step_op_ok_(const struct fi_rdmo_step_* step) {
  const bool is_bitwise = step->op == FI_BOR || step->op == FI_BAND || step->op == FI_BXOR;
  switch (step->kind) {
    case FI_RDMO_STEP_COMPUTE_:
      return step->op <= FI_RDMO_CHAIN_SHR;
    case FI_RDMO_STEP_BRANCH_:
    case FI_RDMO_STEP_STOP_:
      return step->op <= FI_RDMO_CHAIN_GE;
    case FI_RDMO_STEP_LOAD_:
    case FI_RDMO_STEP_STORE_:
      return step->type == 1 || step->type == 2 || step->type == 4 || step->type == 8;
    case FI_RDMO_STEP_ATOMIC_:
      return (step->op <= FI_BXOR || step->op == FI_ATOMIC_WRITE) &&
             step->type <= (is_bitwise ? FI_UINT64 : FI_DOUBLE);
    default:
      return true;
  }
}

/* Takes a step from `code` at `*at`. False if it is malformed, as far as it alone shows. */
static inline bool fi_rdmo_take_step_(const uint8_t* code, size_t len, size_t* at, size_t keys,
                                      struct fi_rdmo_step_* step) {
  if (len - *at < FI_RDMO_STEP_HEAD_ || code[*at] > FI_RDMO_STEP_CSWAP_) return false;
  memcpy(step, code + *at, FI_RDMO_STEP_HEAD_);
  *at += FI_RDMO_STEP_HEAD_;
  for (unsigned i = 0; i < fi_rdmo_step_values_(step->kind); ++i) {
    const unsigned form = *at < len ? code[(*at)++] : FI_RDMO_CHAIN_REGS;
    const unsigned reg = form % FI_RDMO_HAS_REG_;
    if (reg >= FI_RDMO_CHAIN_REGS) return false;
    step->values[i] = fi_rdmo_reg((form & FI_RDMO_HAS_REG_) != 0 ? reg : FI_RDMO_NO_REG_);
    if ((form & FI_RDMO_HAS_PLUS_) == 0) continue;
    if (len - *at < sizeof(uint64_t)) return false;
    memcpy(&step->values[i].plus, code + *at, sizeof(uint64_t));
    *at += sizeof(uint64_t);
  }
  for (unsigned i = 0; i < fi_rdmo_step_places_(step->kind); ++i) {
    const bool is_written = i == 0 && step->kind >= FI_RDMO_STEP_STORE_;
    if (step->regions[i] >= keys && (is_written || step->regions[i] != FI_RDMO_CHAIN_INPUT)) return false;
  }
  return fi_rdmo_step_op_ok_(step) && (step->kind == FI_RDMO_STEP_BRANCH_ || step->to < FI_RDMO_CHAIN_REGS);
}

/* Fills `steps`, which has FI_RDMO_CHAIN_STEPS, and `count`. Returns 0, or the number of a malformed step. */
static inline unsigned fi_rdmo_parse_chain_(const uint8_t* code, size_t len, size_t keys,
                                            struct fi_rdmo_step_* steps, unsigned* count) {
  unsigned taken = 0;
  for (size_t at = 0; at < len; ++taken) {
    if (taken == FI_RDMO_CHAIN_STEPS || !fi_rdmo_take_step_(code, len, &at, keys, &steps[taken]))
      return taken + 1;
  }
  for (unsigned i = 0; i < taken; ++i) {
    if (steps[i].kind == FI_RDMO_STEP_BRANCH_ && steps[i].to > taken) return i + 1;
  }
  *count = taken;
  return 0;
}

/* ---- Building ---- */

/* It holds no pointer, so it may be copied, and needs no freeing. */
struct fi_rdmo_chain {
  unsigned bad_step; /* once fi_rdmo_chain_end has failed: the step's number, counted from 1 */

  unsigned steps_;
  unsigned code_len_;
  unsigned keys_; /* 0 until the chain has been checked */
  bool writes_;
  uint8_t first_use_[FI_RDMO_CHAIN_KEYS]; /* the number of a step, or 0 */
  uint8_t label_at_[FI_RDMO_CHAIN_STEPS]; /* likewise */
  uint8_t label_of_[FI_RDMO_CHAIN_STEPS]; /* of a branch */
  uint16_t code_at_[FI_RDMO_CHAIN_STEPS];
  uint8_t code_[FI_RDMO_CHAIN_CODE_];
};

static inline void fi_rdmo_chain_init(struct fi_rdmo_chain* chain) { memset(chain, 0, sizeof *chain); }

/* A number that does not fit becomes one that is invalid everywhere. */
static inline uint8_t fi_rdmo_byte_(uint64_t number) { return number < 0xfe ? (uint8_t)number : 0xfe; }

static inline void fi_rdmo_chain_spoil_(struct fi_rdmo_chain* chain) {
  chain->keys_ = 0;
  if (chain->bad_step == 0) chain->bad_step = chain->steps_ + 1;
}

/* The step's values are the addresses of its places, and then the others. */
static inline void fi_rdmo_chain_add_(struct fi_rdmo_chain* chain, unsigned kind, unsigned op, size_t type,
                                      unsigned to, const struct fi_rdmo_place* places, unsigned place_count,
                                      const struct fi_rdmo_value* values, unsigned value_count) {
  uint8_t* head = chain->code_ + chain->code_len_;
  uint8_t* next = NULL;
  chain->keys_ = 0;
  if (chain->steps_ == FI_RDMO_CHAIN_STEPS) {
    fi_rdmo_chain_spoil_(chain);
    return;
  }
  head[offsetof(struct fi_rdmo_step_, kind)] = (uint8_t)kind;
  head[offsetof(struct fi_rdmo_step_, op)] = fi_rdmo_byte_(op);
  head[offsetof(struct fi_rdmo_step_, type)] = fi_rdmo_byte_(type);
  head[offsetof(struct fi_rdmo_step_, to)] = chain->label_of_[chain->steps_] = fi_rdmo_byte_(to);
  for (unsigned i = 0; i < place_count; ++i) {
    head[offsetof(struct fi_rdmo_step_, regions) + i] = places[i].region == FI_RDMO_CHAIN_INPUT
                                                            ? (uint8_t)FI_RDMO_CHAIN_INPUT
                                                            : fi_rdmo_byte_(places[i].region);
  }
  next = head + FI_RDMO_STEP_HEAD_;
  for (unsigned i = 0; i < place_count + value_count; ++i) {
    const struct fi_rdmo_value value = i < place_count ? places[i].addr : values[i - place_count];
    const unsigned reg = value.reg < FI_RDMO_CHAIN_REGS ? value.reg : FI_RDMO_CHAIN_REGS;
    *next++ = (uint8_t)((value.reg != FI_RDMO_NO_REG_ ? reg | FI_RDMO_HAS_REG_ : 0) |
                        (value.plus != 0 ? FI_RDMO_HAS_PLUS_ : 0));
    if (value.plus == 0) continue;
    memcpy(next, &value.plus, sizeof value.plus);
    next += sizeof value.plus;
  }
  chain->code_at_[chain->steps_++] = (uint16_t)chain->code_len_;
  chain->code_len_ = (unsigned)(next - chain->code_);
}

/* Names the step that is added next, or the chain's end. */
static inline void fi_rdmo_chain_label(struct fi_rdmo_chain* chain, unsigned label) {
  if (label < FI_RDMO_CHAIN_STEPS && chain->label_at_[label] == 0) {
    chain->label_at_[label] = (uint8_t)(chain->steps_ + 1);
  } else {
    fi_rdmo_chain_spoil_(chain);
  }
}

static inline void fi_rdmo_chain_compute(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_value left,
                                         enum fi_rdmo_arithmetic op, struct fi_rdmo_value right) {
  const struct fi_rdmo_value values[] = {left, right};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_COMPUTE_, op, 0, to, NULL, 0, values, 2);
}

static inline void fi_rdmo_chain_set(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_value value) {
  fi_rdmo_chain_compute(chain, to, value, FI_RDMO_CHAIN_ADD, fi_rdmo_const(0));
}

static inline void fi_rdmo_chain_branch_if(struct fi_rdmo_chain* chain, struct fi_rdmo_value left,
                                           enum fi_rdmo_comparison op, struct fi_rdmo_value right,
                                           unsigned label) {
  const struct fi_rdmo_value values[] = {left, right};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_BRANCH_, op, 0, label, NULL, 0, values, 2);
}

static inline void fi_rdmo_chain_branch(struct fi_rdmo_chain* chain, unsigned label) {
  fi_rdmo_chain_branch_if(chain, fi_rdmo_const(0), FI_RDMO_CHAIN_EQ, fi_rdmo_const(0), label);
}

static inline void fi_rdmo_chain_stop_if(struct fi_rdmo_chain* chain, struct fi_rdmo_value left,
                                         enum fi_rdmo_comparison op, struct fi_rdmo_value right,
                                         struct fi_rdmo_value status) {
  const struct fi_rdmo_value values[] = {left, right, status};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_STOP_, op, 0, 0, NULL, 0, values, 3);
}

static inline void fi_rdmo_chain_stop(struct fi_rdmo_chain* chain, struct fi_rdmo_value status) {
  fi_rdmo_chain_stop_if(chain, fi_rdmo_const(0), FI_RDMO_CHAIN_EQ, fi_rdmo_const(0), status);
}

/* A word has 1, 2, 4 or 8 bytes. */
static inline void fi_rdmo_chain_load(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_place word,
                                      size_t size) {
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_LOAD_, 0, size, to, &word, 1, NULL, 0);
}

static inline void fi_rdmo_chain_store(struct fi_rdmo_chain* chain, struct fi_rdmo_place word, size_t size,
                                       struct fi_rdmo_value value) {
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_STORE_, 0, size, 0, &word, 1, &value, 1);
}

/* Adds bytes to the output. */
static inline void fi_rdmo_chain_read(struct fi_rdmo_chain* chain, struct fi_rdmo_place from,
                                      struct fi_rdmo_value len) {
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_READ_, 0, 0, 0, &from, 1, &len, 1);
}

static inline void fi_rdmo_chain_write(struct fi_rdmo_chain* chain, struct fi_rdmo_place dest,
                                       struct fi_rdmo_place from, struct fi_rdmo_value len) {
  const struct fi_rdmo_place places[] = {dest, from};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_WRITE_, 0, 0, 0, places, 2, &len, 1);
}

/* `to` gets 0, 1 or -1, with the sign that memcmp gives. */
static inline void fi_rdmo_chain_compare(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_place left,
                                         struct fi_rdmo_place right, struct fi_rdmo_value len) {
  const struct fi_rdmo_place places[] = {left, right};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_COMPARE_, 0, 0, to, places, 2, &len, 1);
}

/* `to` gets the record's position. `epoch` is 0 unless the log has been claimed. */
static inline void fi_rdmo_chain_append(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_place log,
                                        struct fi_rdmo_place from, struct fi_rdmo_value len,
                                        struct fi_rdmo_value epoch) {
  const struct fi_rdmo_place places[] = {log, from};
  const struct fi_rdmo_value values[] = {len, epoch};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_APPEND_, 0, 0, to, places, 2, values, 2);
}

/* `to` gets the word's old bits. */
static inline void fi_rdmo_chain_atomic(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_place word,
                                        enum fi_datatype datatype, enum fi_op op,
                                        struct fi_rdmo_value operand) {
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_ATOMIC_, op, datatype, to, &word, 1, &operand, 1);
}

/* If a word of 8 bytes is as expected within one mask, it becomes as desired within the other. */
static inline void fi_rdmo_chain_cswap(struct fi_rdmo_chain* chain, unsigned to, struct fi_rdmo_place word,
                                       struct fi_rdmo_value expected, struct fi_rdmo_value expected_mask,
                                       struct fi_rdmo_value desired, struct fi_rdmo_value desired_mask) {
  const struct fi_rdmo_value values[] = {expected, expected_mask, desired, desired_mask};
  fi_rdmo_chain_add_(chain, FI_RDMO_STEP_CSWAP_, 0, 0, to, &word, 1, values, 4);
}

static inline void fi_rdmo_chain_resolve_labels_(struct fi_rdmo_chain* chain) {
  for (unsigned i = 0; i < chain->steps_; ++i) {
    uint8_t* head = chain->code_ + chain->code_at_[i];
    const unsigned label = chain->label_of_[i];
    if (head[offsetof(struct fi_rdmo_step_, kind)] != FI_RDMO_STEP_BRANCH_) continue;
    head[offsetof(struct fi_rdmo_step_, to)] =
        (uint8_t)((label < FI_RDMO_CHAIN_STEPS ? chain->label_at_[label] : 0) - 1);
  }
}

/* Checks the chain. Returns 0, or -FI_EINVAL and sets `bad_step`. */
static inline int fi_rdmo_chain_end(struct fi_rdmo_chain* chain) {
  struct fi_rdmo_step_ steps[FI_RDMO_CHAIN_STEPS];
  unsigned count = 0;
  fi_rdmo_chain_resolve_labels_(chain);
  if (chain->bad_step == 0)
    chain->bad_step = fi_rdmo_parse_chain_(chain->code_, chain->code_len_, FI_RDMO_CHAIN_KEYS, steps, &count);
  if (chain->bad_step != 0) return -FI_EINVAL;
  chain->keys_ = 1;
  for (; count != 0; --count) {
    const struct fi_rdmo_step_* step = &steps[count - 1];
    if (step->kind >= FI_RDMO_STEP_STORE_) chain->writes_ = true;
    for (unsigned i = 0; i < fi_rdmo_step_places_(step->kind); ++i) {
      const unsigned region = step->regions[i];
      if (region >= FI_RDMO_CHAIN_KEYS) continue;
      chain->first_use_[region] = (uint8_t)count;
      if (region >= chain->keys_) chain->keys_ = region + 1;
    }
  }
  return 0;
}

/* ---- Running ---- */

/* What a chain brings back. Its output follows. */
struct fi_rdmo_chain_result {
  uint64_t bytes; /* this included */
  uint64_t status;
  uint64_t regs[FI_RDMO_CHAIN_REGS];
};

/* One run's arguments. The struct is free again when the call returns, and its buffers on completion. */
struct fi_rdmo_chain_call {
  uint64_t keys[FI_RDMO_CHAIN_KEYS];
  uint64_t regs[FI_RDMO_CHAIN_REGS];
  const void* input;
  size_t input_len;
  struct fi_rdmo_chain_result* result;
  size_t result_size; /* the output's room included */
  uint64_t data;      /* for FI_REMOTE_CQ_DATA */
};

/*
 * Operations of fi_compare_atomicmsg. The data is the registers, the code and the input, and the compare
 * operand is the code's length. Each key has a piece, whose address is the number of the first step that uses
 * it. The first piece's count is that of the data.
 */
enum { FI_RDMO_OP_CHAIN_ = 497, FI_RDMO_OP_READING_CHAIN_ };

/* The chain stays in place and unchanged until the completion. */
static inline ssize_t fi_rdmo_run_chain(struct fid_ep* ep, const struct fi_rdmo_chain* chain,
                                        const struct fi_rdmo_chain_call* call, fi_addr_t dest, void* context,
                                        uint64_t flags) {
  struct fi_ioc data[3];
  struct fi_rma_ioc keys[FI_RDMO_CHAIN_KEYS];
  void* descs[3] = {NULL, NULL, NULL};
  uint64_t code_len = 0;
  const struct fi_ioc operand = {&code_len, sizeof code_len};
  struct fi_ioc result = {NULL, 0};
  struct fi_msg_atomic msg = {data, descs, 3, dest, keys, 0, FI_UINT8, FI_CSWAP, context, 0};
  if (chain == NULL || chain->keys_ == 0 || call == NULL || call->result == NULL) return -FI_EINVAL;
  if (call->result_size < sizeof *call->result) return -FI_ETOOSMALL;
  /* The result's buffer holds the registers until they have left. */
  memcpy(call->result->regs, call->regs, sizeof call->regs);
  data[0].addr = call->result->regs;
  data[0].count = sizeof call->regs;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): drops const without a warning, in C and C++. */
  data[1].addr = (void*)(uintptr_t)chain->code_;
  data[1].count = code_len = chain->code_len_;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): as above. */
  data[2].addr = (void*)(uintptr_t)call->input;
  data[2].count = call->input_len;
  for (unsigned i = 0; i < FI_RDMO_CHAIN_KEYS; ++i) {
    const struct fi_rma_ioc key = {chain->first_use_[i], 0, call->keys[i]};
    keys[i] = key;
  }
  keys[0].count = data[0].count + data[1].count + data[2].count;
  msg.rma_iov_count = chain->keys_;
  msg.op = (enum fi_op)(chain->writes_ ? FI_RDMO_OP_CHAIN_ : FI_RDMO_OP_READING_CHAIN_);
  msg.data = call->data;
  result.addr = call->result;
  result.count = call->result_size;
  return fi_compare_atomicmsg(ep, &msg, &operand, descs, 1, &result, descs, 1, flags | FI_COMPLETION);
}

/* The bytes that the chain has read, in the order of its steps. */
static inline const void* fi_rdmo_chain_output(const struct fi_rdmo_chain_result* result, size_t* len) {
  *len = result->bytes > sizeof *result ? (size_t)(result->bytes - sizeof *result) : 0;
  return result + 1;
}

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_RDMO_CHAIN_H */
