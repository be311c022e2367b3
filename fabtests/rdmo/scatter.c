/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Scatter, gather and scatter-accumulate: one call, 1024 pieces, in two regions with different keys. Whoever
 * receives the data repeats the call on a model, and compares all of it, the gaps between pieces included.
 */
#include "shared.h"

enum Operation { kScatter, kGather, kSum };

enum { kPieces = 1024, kRegions = 2, kSlots = kPieces / kRegions, kGapBytes = 8 };

struct layout {
  size_t piece_bytes;
  size_t region_bytes;
  size_t slots_used;
  struct ft_region regions[kRegions];
};

/* Piece i is in region i % kRegions. An odd stride visits the slots out of order, and each once. */
static size_t offset_of(const struct layout* layout, size_t piece, size_t round) {
  const size_t slot = (piece / kRegions * 77 + round) % layout->slots_used;
  return slot * (layout->piece_bytes + kGapBytes);
}

static void transfer(struct ft_session* session, const struct layout* layout, void* local, size_t round) {
  struct fi_rma_iov pieces[kPieces];
  for (size_t i = 0; i < kPieces; ++i) {
    const struct ft_region* region = &layout->regions[i % kRegions];
    pieces[i] =
        (struct fi_rma_iov){region->address + offset_of(layout, i, round), layout->piece_bytes, region->key};
  }
  const struct iovec whole = {local, kPieces * layout->piece_bytes};
  const struct fi_msg_rma message = {
      .msg_iov = &whole, .iov_count = 1, .addr = session->peer, .rma_iov = pieces, .rma_iov_count = kPieces};
  if (session->options.operation == kGather) {
    FT_POST(session, fi_readmsg(session->ep, &message, FI_COMPLETION));
  } else {
    FT_POST(session, fi_writemsg(session->ep, &message, FI_COMPLETION));
  }
  memset(pieces, 0xff, sizeof pieces); /* the array is the caller's again */
  ft_await(session, 1);
}

static void accumulate(struct ft_session* session, const struct layout* layout, void* local, size_t round) {
  const size_t words = layout->piece_bytes / sizeof(uint64_t);
  struct fi_rma_ioc pieces[kPieces];
  for (size_t i = 0; i < kPieces; ++i) {
    const struct ft_region* region = &layout->regions[i % kRegions];
    pieces[i] = (struct fi_rma_ioc){region->address + offset_of(layout, i, round), words, region->key};
  }
  const struct fi_ioc whole = {local, kPieces * words};
  const struct fi_msg_atomic message = {.msg_iov = &whole,
                                        .iov_count = 1,
                                        .addr = session->peer,
                                        .rma_iov = pieces,
                                        .rma_iov_count = kPieces,
                                        .datatype = FI_UINT64,
                                        .op = FI_SUM};
  FT_POST(session, fi_atomicmsg(session->ep, &message, FI_COMPLETION));
  ft_await(session, 1);
}

static void add_words(void* sums, const void* addends, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) ((uint64_t*)sums)[i] += ((const uint64_t*)addends)[i];
}

static void check_gathered(const struct layout* layout, const unsigned char* local, unsigned char** models,
                           size_t round) {
  for (size_t i = 0; i < kPieces; ++i) {
    ft_verify(local + i * layout->piece_bytes, models[i % kRegions] + offset_of(layout, i, round),
              layout->piece_bytes, "a gathered piece");
  }
}

static void check_regions(const struct layout* layout, const unsigned char* local, unsigned char** models,
                          size_t round, bool sum) {
  for (size_t i = 0; i < kPieces; ++i) {
    unsigned char* place = models[i % kRegions] + offset_of(layout, i, round);
    if (sum) {
      add_words(place, local + i * layout->piece_bytes, layout->piece_bytes);
    } else {
      memcpy(place, local + i * layout->piece_bytes, layout->piece_bytes);
    }
  }
  for (size_t i = 0; i < kRegions; ++i) {
    ft_verify(layout->regions[i].memory, models[i], layout->region_bytes, "a region");
  }
}

static void run_round(struct ft_session* session, const struct layout* layout, unsigned char* local,
                      unsigned char** models, size_t round) {
  const size_t operation = session->options.operation;
  if (ft_is_client(session)) {
    (operation == kSum ? accumulate : transfer)(session, layout, local, round);
    if (operation == kGather) check_gathered(layout, local, models, round);
  }
  ft_sync(session);
  if (!ft_is_client(session) && operation != kGather) {
    check_regions(layout, local, models, round, operation == kSum);
  }
  ft_sync(session);
}

/* The regions differ in content, so a piece read under the wrong key shows. */
static void fill_inverted(void* memory, size_t bytes) {
  ft_fill(memory, bytes);
  for (size_t i = 0; i < bytes; ++i) ((unsigned char*)memory)[i] ^= 0xff;
}

static void test_scatter(struct ft_session* session, size_t size) {
  void (*const fill[kRegions])(void*, size_t) = {ft_fill, fill_inverted};
  const bool sum = session->options.operation == kSum;
  /* Sums use whole words, and half of the slots, so each gets two pieces. */
  struct layout layout = {.piece_bytes = sum ? (size + 7) / 8 * 8 : size,
                          .slots_used = sum ? kSlots / 2 : kSlots};
  layout.region_bytes = kSlots * (layout.piece_bytes + kGapBytes);
  unsigned char* models[kRegions];
  for (size_t i = 0; i < kRegions; ++i) {
    layout.regions[i] = ft_share(session, layout.region_bytes, fill[i]);
    models[i] = ft_allocate(layout.region_bytes);
    fill[i](models[i], layout.region_bytes);
  }
  unsigned char* local = ft_pattern(kPieces * layout.piece_bytes);
  for (size_t round = 0; round < session->options.iterations; ++round) {
    run_round(session, &layout, local, models, round);
  }
  free(local);
  for (size_t i = 0; i < kRegions; ++i) {
    free(models[i]);
    ft_unshare(session, &layout.regions[i]);
  }
}

int main(int argc, char** argv) {
  static const char* const kOperations[] = {"write", "read", "sum", NULL};
  static const size_t kSizes[] = {1, 8, 32, 33, 1000};
  const struct ft_program program = {
      "Writes, reads or adds to 1024 places in one call. A size is one piece's.", kOperations, kSizes,
      FT_COUNT(kSizes)};
  return ft_main(argc, argv, &program, test_scatter);
}
