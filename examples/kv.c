/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A hash table with chained buckets and values of any size, in a server that runs no code for it. A GET and
 * a PUT are one request each. With FI_RDMO_WORKER set, the server is stopped while its clients work.
 */
#include "team.h"

enum { kServer = 0, kClient = 1, kTableKey = 1, kKeysInBucket = 4, kLongest = 100000, kUsual = 1000 };

struct key {
  char text[16];
};

/* The table starts with the address of its free space. The buckets follow, each the address of an entry. */
enum { kFreeAt = 0, kBucketsAt = 8 };

struct entry {
  uint64_t next; /* first, so that a bucket can stand for an entry */
  uint64_t value_at;
  uint64_t length;
  uint64_t room;
  struct key key;
};

/* The input of a PUT. That of a GET is the key alone. */
static struct {
  struct key key;
  char value[kLongest];
} item;

static size_t count; /* of keys */
static size_t buckets;
static struct fi_rdmo_chain_result* result;

static uint64_t bucket_of(const struct key* key) {
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof key->text; ++i) hash = mix(hash + (uint8_t)key->text[i]);
  return kBucketsAt + hash % buckets * sizeof(uint64_t);
}

/* ---- With RDMOs: a chain for each operation ---- */

enum { kBucket, kLength, kEntry, kValue, kScratch }; /* registers */
enum { kWalk, kAbsent, kGrow, kFill };               /* labels */
enum { kOk, kNotFound };                             /* statuses */

#define AT(reg) fi_rdmo_at(0, reg, 0)
#define FIELD(name) fi_rdmo_at(0, kEntry, offsetof(struct entry, name))

static struct fi_rdmo_chain get_chain, put_chain;

/* Goes on with the key's entry in kEntry, or else at kAbsent. */
static void add_search(struct fi_rdmo_chain* chain) {
  fi_rdmo_chain_set(chain, kEntry, fi_rdmo_reg(kBucket));
  fi_rdmo_chain_label(chain, kWalk);
  fi_rdmo_chain_load(chain, kEntry, FIELD(next), 8);
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(kEntry), FI_RDMO_CHAIN_EQ, fi_rdmo_const(0), kAbsent);
  fi_rdmo_chain_compare(chain, kScratch, FIELD(key), fi_rdmo_input(0), fi_rdmo_const(sizeof(struct key)));
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(kScratch), FI_RDMO_CHAIN_NE, fi_rdmo_const(0), kWalk);
}

static void build_get(struct fi_rdmo_chain* chain) {
  fi_rdmo_chain_init(chain);
  add_search(chain);
  fi_rdmo_chain_load(chain, kValue, FIELD(value_at), 8);
  fi_rdmo_chain_load(chain, kLength, FIELD(length), 8);
  fi_rdmo_chain_read(chain, AT(kValue), fi_rdmo_reg(kLength));
  fi_rdmo_chain_stop(chain, fi_rdmo_const(kOk));
  fi_rdmo_chain_label(chain, kAbsent);
  fi_rdmo_chain_stop(chain, fi_rdmo_const(kNotFound));
  CHECK(fi_rdmo_chain_end(chain));
}

/* Space is never freed. A PUT to a full table leads out of the region, so it fails and changes nothing. */
static void build_put(struct fi_rdmo_chain* chain) {
  const struct fi_rdmo_place free_space = fi_rdmo_at_addr(0, kFreeAt);
  fi_rdmo_chain_init(chain);
  add_search(chain);
  fi_rdmo_chain_load(chain, kValue, FIELD(value_at), 8);
  fi_rdmo_chain_load(chain, kScratch, FIELD(room), 8);
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(kLength), FI_RDMO_CHAIN_LE, fi_rdmo_reg(kScratch), kFill);
  fi_rdmo_chain_branch(chain, kGrow);

  fi_rdmo_chain_label(chain, kAbsent);
  fi_rdmo_chain_atomic(chain, kEntry, free_space, FI_UINT64, FI_SUM, fi_rdmo_const(sizeof(struct entry)));
  fi_rdmo_chain_write(chain, FIELD(key), fi_rdmo_input(0), fi_rdmo_const(sizeof(struct key)));
  fi_rdmo_chain_atomic(chain, kScratch, AT(kBucket), FI_UINT64, FI_ATOMIC_WRITE, fi_rdmo_reg(kEntry));
  fi_rdmo_chain_store(chain, FIELD(next), 8, fi_rdmo_reg(kScratch));

  fi_rdmo_chain_label(chain, kGrow);
  fi_rdmo_chain_compute(chain, kScratch, fi_rdmo_reg_plus(kLength, 7), FI_RDMO_CHAIN_AND,
                        fi_rdmo_const(~7ULL));
  fi_rdmo_chain_atomic(chain, kValue, free_space, FI_UINT64, FI_SUM, fi_rdmo_reg(kScratch));
  fi_rdmo_chain_store(chain, FIELD(value_at), 8, fi_rdmo_reg(kValue));
  fi_rdmo_chain_store(chain, FIELD(room), 8, fi_rdmo_reg(kScratch));

  fi_rdmo_chain_label(chain, kFill);
  fi_rdmo_chain_write(chain, AT(kValue), fi_rdmo_input(sizeof(struct key)), fi_rdmo_reg(kLength));
  fi_rdmo_chain_store(chain, FIELD(length), 8, fi_rdmo_reg(kLength));
  CHECK(fi_rdmo_chain_end(chain));
}

static void run(struct node* node, const struct fi_rdmo_chain* chain, size_t length, size_t room) {
  const struct fi_rdmo_chain_call call = {.keys = {kTableKey},
                                          .regs = {[kBucket] = bucket_of(&item.key), [kLength] = length},
                                          .input = &item,
                                          .input_len = sizeof item.key + length,
                                          .result = result,
                                          .result_size = sizeof *result + room};
  POST(node, fi_rdmo_run_chain(node->ep, chain, &call, kServer, NULL, 0));
  complete_all(node);
}

static void put_by_chain(struct node* node, size_t length) { run(node, &put_chain, length, 0); }

static const void* get_by_chain(struct node* node, size_t room, size_t* length) {
  run(node, &get_chain, 0, room);
  return result->status == kOk ? fi_rdmo_chain_output(result, length) : NULL;
}

/* ---- Without: a round trip for each link. It is safe for one client; more would need locks as well. ---- */

static void read_now(struct node* node, void* to, size_t bytes, uint64_t at) {
  POST(node, fi_read(node->ep, to, bytes, NULL, kServer, at, kTableKey, NULL));
  complete_all(node);
}

/* The address of the key's entry, or 0. */
static uint64_t search(struct node* node, struct entry* entry, uint64_t* first) {
  read_now(node, first, sizeof *first, bucket_of(&item.key));
  for (uint64_t at = *first; at != 0; at = entry->next) {
    read_now(node, entry, sizeof *entry, at);
    if (memcmp(&entry->key, &item.key, sizeof item.key) == 0) return at;
  }
  return 0;
}

static void put_by_rma(struct node* node, size_t length) {
  struct entry entry;
  uint64_t first = 0;
  const uint64_t found = search(node, &entry, &first);
  uint64_t at = found;
  if (found == 0) entry = (struct entry){.next = first, .key = item.key};
  if (found == 0 || length > entry.room) {
    entry.room = (length + 7) & ~7ULL;
    const uint64_t bytes = entry.room + (found == 0 ? sizeof entry : 0);
    POST(node, fi_fetch_atomic(node->ep, &bytes, 1, NULL, &entry.value_at, NULL, kServer, kFreeAt, kTableKey,
                               FI_UINT64, FI_SUM, NULL));
    complete_all(node);
    if (found == 0) at = entry.value_at + entry.room;
  }
  entry.length = length;
  POST(node, fi_write(node->ep, item.value, length, NULL, kServer, entry.value_at, kTableKey, NULL));
  POST(node, fi_write(node->ep, &entry, sizeof entry, NULL, kServer, at, kTableKey, NULL));
  if (found == 0)
    POST(node, fi_write(node->ep, &at, sizeof at, NULL, kServer, bucket_of(&item.key), kTableKey, NULL));
  complete_all(node);
}

static const void* get_by_rma(struct node* node, size_t room, size_t* length) {
  struct entry entry;
  uint64_t first = 0;
  if (search(node, &entry, &first) == 0) return NULL;
  EXPECT(entry.length <= room);
  *length = entry.length;
  read_now(node, result, entry.length, entry.value_at);
  return result;
}

/* ---- The job ---- */

struct way {
  const char* label;
  void (*put)(struct node* node, size_t length);
  const void* (*get)(struct node* node, size_t room, size_t* length);
};

/* One key in a thousand has long values. */
static size_t room_of(size_t index) { return index % 1000 == 7 ? kLongest : kUsual; }

/* Sets `item` to a version of a key, and returns the value's length. */
static size_t make_item(size_t index, uint64_t version) {
  const uint64_t seed = mix(index * 4 + version);
  const size_t length = seed % room_of(index);
  memset(&item.key, 0, sizeof item.key);
  (void)snprintf(item.key.text, sizeof item.key.text, "user:%u", (unsigned)index);
  for (size_t i = 0; i < length; ++i) item.value[i] = (char)((seed >> 32) + i);
  return length;
}

/* Each way has keys of its own, which it puts twice. The other way has to find them too. */
static void use_table(struct node* node, const struct way* way, const struct way* other, size_t first) {
  size_t length = 0;
  const double began = now();
  for (uint64_t version = 0; version < 2; ++version) {
    for (size_t i = first; i < first + count; ++i) way->put(node, make_item(i, version));
    for (size_t i = first; i < first + count; ++i) {
      const size_t expected = make_item(i, version);
      const void* value = (i == first ? other : way)->get(node, room_of(i), &length);
      EXPECT(value != NULL && length == expected && memcmp(value, item.value, length) == 0);
    }
  }
  print_time(way->label, began);
  make_item(2 * count, 0);
  EXPECT(way->get(node, kUsual, &length) == NULL);
}

static void be_client(struct node* node) {
  static const struct way by_chain = {"a chain for each GET and PUT", put_by_chain, get_by_chain};
  static const struct way by_rma = {"without RDMOs: dependent reads and writes", put_by_rma, get_by_rma};
  uint64_t stoppable = 0;
  result = allocate(sizeof *result + kLongest);
  build_get(&get_chain);
  build_put(&put_chain);
  POST(node, fi_recv(node->ep, &stoppable, sizeof stoppable, NULL, kServer, NULL));
  complete_all(node);
  read_now(node, result, sizeof(uint64_t), kFreeAt); /* The first contact needs the server. */
  if (stoppable != 0) EXPECT(kill((pid_t)stoppable, SIGSTOP) == 0);
  use_table(node, &by_chain, &by_rma, 0);
  use_table(node, &by_rma, &by_chain, count);
  if (stoppable != 0) EXPECT(kill((pid_t)stoppable, SIGCONT) == 0);
  printf("ok: %zu GETs found their values, while the server %s\n", 4 * count,
         stoppable != 0 ? "was stopped" : "only polled");
  barrier(node);
}

/* Memory from the allocator is what a worker can serve without the server's help. */
static void be_server(struct node* node) {
  struct fi_rdmo_mem_ops* memory = NULL;
  struct fid_mr* region = NULL;
  void* table = NULL;
  uint32_t has_worker = 0;
  size_t option_bytes = sizeof has_worker;
  const size_t used = kBucketsAt + buckets * sizeof(uint64_t);
  size_t bytes = used;
  for (size_t i = 0; i < 2 * count; ++i) bytes += sizeof(struct entry) + 2 * room_of(i);
  CHECK(fi_open_ops(&node->domain->fid, FI_RDMO_MEM_OPS, 0, (void**)&memory, NULL));
  CHECK(memory->alloc(bytes, &table));
  *(uint64_t*)table = used;
  CHECK(fi_mr_reg(node->domain, table, bytes, FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RDMO_CHAIN, 0, kTableKey,
                  0, &region, NULL));
  CHECK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_RDMO_WORKER, &has_worker, &option_bytes));
  const uint64_t stoppable = has_worker ? (uint64_t)getpid() : 0;
  POST(node, fi_send(node->ep, &stoppable, sizeof stoppable, NULL, kClient, NULL));
  complete_all(node);
  barrier(node);
  CHECK(fi_close(&region->fid));
  CHECK(memory->free(table));
}

static void work(struct node* node, int rank) { rank == kServer ? be_server(node) : be_client(node); }

int main(int argc, char** argv) {
  count = count_argument(argc, argv, "keys", 10000);
  buckets = 2 * count / kKeysInBucket + 1;
  run_team_of(2, work);
  return 0;
}
