/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A language model's KV cache moves from the process that has read a prompt to the one that will generate
 * from it. Each keeps the cache in pages of its own pool, wherever its allocator had room. The receiver
 * watches one word, which counts the pages that have landed. With -DON_GPU, the pools are on a GPU.
 */
#include "pool.h"
#include "team.h"

enum { kPageBytes = 4096, kPoolKey = 1, kWordKey = 2, kPrefill = 0, kDecode = 1, kPrompts = 20 };

static size_t count;      /* of a prompt's pages */
static size_t pool_pages; /* twice that */
static struct pool pool;
static _Atomic uint64_t landed;

/* Where a process keeps a prompt's pages. A real receiver would send its table to the sender. */
static uint32_t* page_table(int rank) {
  uint32_t* table = allocate(pool_pages * sizeof *table);
  for (size_t i = 0; i < pool_pages; ++i) {
    const size_t other = mix(2 * i + (size_t)rank) % (i + 1);
    table[i] = table[other];
    table[other] = (uint32_t)i;
  }
  return table;
}

/* ---- With RDMOs: a request for each 1024 pages, which also counts them ---- */

static void send_paged(struct node* node, const uint32_t* ours, const uint32_t* theirs) {
  for (size_t first = 0; first < count; first += FI_RDMO_MAX_PAGES) {
    const struct fi_rdmo_pages pages = {
        .page_size = kPageBytes,
        .count = count - first < FI_RDMO_MAX_PAGES ? count - first : FI_RDMO_MAX_PAGES,
        .base = pool.base,
        .desc = fi_mr_desc(pool.region),
        .local = &ours[first],
        .key = kPoolKey,
        .remote = &theirs[first]};
    const struct fi_rdmo_signal signal = {.key = kWordKey, .value = pages.count, .op = FI_SUM};
    POST(node, fi_rdmo_write_pages(node->ep, &pages, kDecode, &signal, NULL));
  }
  complete_all(node);
}

/* ---- Without: a write for each page, a wait for all of them, and an atomic ---- */

static void send_singly(struct node* node, const uint32_t* ours, const uint32_t* theirs) {
  const uint64_t sent = count;
  for (size_t i = 0; i < count; ++i) {
    POST(node, fi_write(node->ep, pool.base + (size_t)ours[i] * kPageBytes, kPageBytes,
                        fi_mr_desc(pool.region), kDecode, (uint64_t)theirs[i] * kPageBytes, kPoolKey, NULL));
  }
  complete_all(node);
  POST(node, fi_atomic(node->ep, &sent, 1, NULL, kDecode, 0, kWordKey, FI_UINT64, FI_SUM, NULL));
  complete_all(node);
}

typedef void send_function(struct node* node, const uint32_t* ours, const uint32_t* theirs);

/* Fills a prompt's pages, or checks them and that nothing else in the pool was written. */
static void visit_pages(const uint32_t* table, uint64_t prompt, bool fills) {
  if (!fills) load_view(&pool);
  for (size_t i = 0; i < pool_pages; ++i) {
    uint64_t* words = (uint64_t*)(pool.view + (size_t)table[i] * kPageBytes);
    const uint64_t first = mix(prompt * count + i);
    for (size_t j = 0; j < kPageBytes / sizeof *words; ++j) {
      const uint64_t value = i < count ? first + j : 0;
      if (fills) words[j] = value;
      EXPECT(words[j] == value);
    }
  }
  if (fills) store_view(&pool);
}

static void run_prompts(struct node* node, int rank, uint32_t* const* tables, send_function* send,
                        const char* label) {
  static uint64_t prompts;
  double spent = 0;
  for (int i = 0; i < kPrompts; ++i) {
    ++prompts;
    if (rank == kPrefill) visit_pages(tables[kPrefill], prompts, true);
    barrier(node);
    const double began = now();
    if (rank == kPrefill) send(node, tables[kPrefill], tables[kDecode]);
    spent += now() - began;
    if (rank != kDecode) continue;
    while (landed < prompts * count) progress(node, 0);
    visit_pages(tables[kDecode], prompts, false);
  }
  if (rank == kPrefill) print_time(label, now() - spent);
}

static void work(struct node* node, int rank) {
  uint32_t* const tables[] = {page_table(kPrefill), page_table(kDecode)};
  pool = open_pool(node, pool_pages * kPageBytes, kPoolKey);
  struct fid_mr* word_region = expose(node, (void*)&landed, sizeof landed, kWordKey);
  run_prompts(node, rank, tables, send_paged, "paged writes with a signal");
  run_prompts(node, rank, tables, send_singly, "without RDMOs: writes, a wait, an atomic");
  barrier(node);
  CHECK(fi_close(&word_region->fid));
  CHECK(fi_close(&pool.region->fid));
}

int main(int argc, char** argv) {
  count = count_argument(argc, argv, "pages of a prompt", 2000);
  pool_pages = 2 * count;
  run_team_with(POOL_CAPS, 2, work);
  printf("ok: %d prompts of %zu pages were whole when their signal came\n", 2 * kPrompts, count);
  return 0;
}
