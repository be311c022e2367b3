// SPDX-License-Identifier: BSD-2-Clause
// Four clients at a time use a few keys of a hash table, and some are killed. Its history has to be
// linearizable.
#include <sys/mman.h>

#include <atomic>
#include <list>

#include "chains/history.hpp"
#include "chains/remote_chain.hpp"
#include "worker/memory.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::chains {
namespace {

constexpr size_t kClients = 4;
constexpr size_t kKills = 3;
constexpr size_t kHotKeys = 3;
constexpr size_t kMostEvents = 600;
constexpr size_t kLongestValue = 40 * kKiB;
constexpr size_t kTableBytes = 2 * kMiB;

// The table is the address of its free space, and one bucket. A PUT replaces a key's whole entry.
enum TableWord : uint64_t { kFreeWord = 0, kBucketWord = 8, kFirstEntry = 16 };
enum EntryField : uint64_t { kNextField = 0, kKeyField = 8, kLengthField = 16, kValueField = 24 };
enum TableRegister : unsigned { kKey, kLength, kLink, kEntry, kNew, kScratch };
enum TableLabel : unsigned { kWalk, kSearched };

fi_rdmo_place field(unsigned entry, uint64_t offset) { return fi_rdmo_at(0, entry, offset); }

// Leaves the key's entry, or 0, in kEntry, and the address of the word that leads there in kLink.
void add_search(fi_rdmo_chain* chain) {
  fi_rdmo_chain_set(chain, kEntry, fi_rdmo_const(kBucketWord));
  fi_rdmo_chain_label(chain, kWalk);
  fi_rdmo_chain_set(chain, kLink, fi_rdmo_reg(kEntry));
  fi_rdmo_chain_load(chain, kEntry, field(kLink, kNextField), 8);
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(kEntry), FI_RDMO_CHAIN_EQ, fi_rdmo_const(0), kSearched);
  fi_rdmo_chain_load(chain, kScratch, field(kEntry, kKeyField), 8);
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(kScratch), FI_RDMO_CHAIN_NE, fi_rdmo_reg(kKey), kWalk);
  fi_rdmo_chain_label(chain, kSearched);
}

void stop_without_entry(fi_rdmo_chain* chain) {
  fi_rdmo_chain_stop_if(chain, fi_rdmo_reg(kEntry), FI_RDMO_CHAIN_EQ, fi_rdmo_const(0), fi_rdmo_const(0));
}

void build_get(fi_rdmo_chain* chain) {
  add_search(chain);
  stop_without_entry(chain);
  fi_rdmo_chain_load(chain, kLength, field(kEntry, kLengthField), 8);
  fi_rdmo_chain_read(chain, field(kEntry, kValueField), fi_rdmo_reg(kLength));
}

// It links the entry before it fills that, and spoils the old one, so only atomicity keeps the table sound.
void build_put(fi_rdmo_chain* chain) {
  add_search(chain);
  fi_rdmo_chain_load(chain, kNew, fi_rdmo_at_addr(0, kFreeWord), 8);
  fi_rdmo_chain_store(chain, field(kLink, kNextField), 8, fi_rdmo_reg(kNew));
  fi_rdmo_chain_store(chain, field(kNew, kKeyField), 8, fi_rdmo_reg(kKey));
  fi_rdmo_chain_store(chain, field(kNew, kLengthField), 8, fi_rdmo_reg(kLength));
  fi_rdmo_chain_write(chain, field(kNew, kValueField), fi_rdmo_input(0), fi_rdmo_reg(kLength));
  fi_rdmo_chain_compute(chain, kScratch, fi_rdmo_reg_plus(kNew, kValueField), FI_RDMO_CHAIN_ADD,
                        fi_rdmo_reg(kLength));
  fi_rdmo_chain_store(chain, fi_rdmo_at_addr(0, kFreeWord), 8, fi_rdmo_reg(kScratch));
  stop_without_entry(chain);
  fi_rdmo_chain_write(chain, field(kNew, kNextField), field(kEntry, kNextField), fi_rdmo_const(8));
  fi_rdmo_chain_store(chain, field(kEntry, kLengthField), 8, fi_rdmo_const(1));
}

// A value starts with its number. Some are too long to travel with their request.
Bytes value_numbered(uint64_t number) {
  Bytes value = pattern(number % 31 == 0 ? kLongestValue : 8 * (1 + mix(number) % 40), number);
  std::memcpy(value.data(), &number, sizeof number);
  return value;
}

// In shared memory. A client may die after any store.
struct Journal {
  struct Entry {
    std::atomic<uint64_t> value;
    std::atomic<uint64_t> began;
    std::atomic<uint64_t> ended;
  };

  static bool is_put(uint64_t index) { return mix(index) % 2 == 0; }
  static uint64_t key_of(uint64_t index) { return mix(~index) % kHotKeys; }

  [[nodiscard]] std::vector<Event> history_of(uint64_t key) const {
    std::vector<Event> history;
    for (uint64_t i = 0; i < kMostEvents; ++i) {
      const Entry& entry = entries[i];
      if (key_of(i) != key || entry.began == 0) continue;
      history.push_back(
          {is_put(i), entry.value, entry.began, entry.ended != 0 ? entry.ended.load() : Event::kNever});
    }
    return history;
  }

  size_t events;  // That are to be begun.
  std::atomic<uint64_t> clock = 1;
  std::atomic<uint64_t> taken = 0;
  std::array<Entry, kMostEvents> entries{};
};

void be_client(Journal& journal, Channel& parent) {
  const auto target = parent.receive<Address>();
  const auto table = parent.receive<Remote>();
  const Chain get(build_get);
  const Chain put(build_put);
  Initiator self(target);
  Runner runner(self, {table.key}, kLongestValue);
  ASSERT_EQ(self.flush(), 0);
  parent.barrier();
  for (uint64_t i = journal.taken++; i < journal.events; i = journal.taken++) {
    Journal::Entry& entry = journal.entries[i];
    const Bytes value = Journal::is_put(i) ? value_numbered(entry.value = i + 1) : Bytes{};
    entry.began = ++journal.clock;
    ASSERT_EQ(runner.run(Journal::is_put(i) ? put : get, {Journal::key_of(i), value.size()}, value), 0);
    const uint64_t ended = ++journal.clock;
    if (const Bytes found = runner.output(); !found.empty()) {
      uint64_t number = 0;
      std::memcpy(&number, found.data(), std::min(found.size(), sizeof number));
      ASSERT_EQ(found, value_numbered(number));
      entry.value = number;
    }
    entry.ended = ended;
  }
}

void check_table(const worker::Daemon* daemon, worker::Kind kind, size_t events = kMostEvents) {
  void* shared = mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  const std::shared_ptr<Journal> journal(new (shared) Journal{events},
                                         [](Journal* it) { munmap(it, sizeof *it); });
  std::list<Peer> clients;
  for (size_t i = 0; i < kClients + kKills; ++i)
    clients.emplace_back([&](Channel& parent) { be_client(*journal, parent); });
  Node target(daemon != nullptr ? daemon->attaching() : Options{});
  const worker::Memory table(target, kind, kTableBytes, kChainAccess);
  *table->as<uint64_t>(kFreeWord) = kFirstEntry;
  for (Peer& client : clients) {
    client.send(target.address());
    client.send(table->remote());
  }
  for (Peer& client : clients) client.await();
  auto spare = clients.begin();
  for (size_t i = 0; i < kClients; ++i) spare++->notify();
  for (size_t kills = 1; kills <= kKills; ++kills) {
    wait_until([&] { return journal->taken >= kills * events / (kKills + 2); });
    clients.front().kill();
    clients.pop_front();
    spare++->notify();
  }
  for (Peer& client : clients) client.join();
  for (uint64_t key = 0; key < kHotKeys; ++key) {
    const std::vector<Event> history = journal->history_of(key);
    EXPECT_GT(history.size(), events / kHotKeys / 2);
    EXPECT_TRUE(is_linearizable(history)) << "key " << key;
  }
}

TEST_IF(!on_nic(), ChainTable, IsLinearizableWhileClientsDie) { check_table(nullptr, worker::Kind::kHeap); }

TEST_IF(!on_nic() && !with_worker(), ChainTable, IsLinearizableInAWorker) {
  const worker::Daemon daemon;
  check_table(&daemon, worker::Kind::kAllocated);
  // A relayed load ends later, so other clients' chains arrive in the midst of one.
  const worker::Daemon relaying({.settings = {{"FI_RDMO_CMA", "no"}}});
  check_table(&relaying, worker::Kind::kHeap, kMostEvents / 4);
}

TEST_IF(worker::once_only(), ChainTable, HasACheckerThatTellsHistoriesApart) {
  const Event first{true, 1, 2, 3};
  const Event second{true, 2, 4, 9};
  const Event unfinished{true, 2, 4};
  const auto got = [](uint64_t value, uint64_t time) { return Event{false, value, time, time + 1}; };
  EXPECT_TRUE(is_linearizable({first, second, got(1, 5), got(2, 7), got(2, 10)}));
  EXPECT_TRUE(is_linearizable({first, unfinished, got(1, 10), got(2, 12)}));
  EXPECT_TRUE(is_linearizable({first, unfinished, got(1, 10)}));
  EXPECT_FALSE(is_linearizable({first, second, got(1, 10)}));
  EXPECT_FALSE(is_linearizable({first, second, got(2, 5), got(1, 7)}));
  EXPECT_FALSE(is_linearizable({first, unfinished, got(2, 10), got(1, 12)}));
  EXPECT_FALSE(is_linearizable({first, got(0, 5)}));
  EXPECT_FALSE(is_linearizable({first, got(3, 5)}));
  EXPECT_FALSE(is_linearizable({got(2, 2), second}));
}

}  // namespace
}  // namespace rdmo::test::chains
