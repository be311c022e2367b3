// SPDX-License-Identifier: BSD-2-Clause
// Plays the provider that owns an endpoint's queue, counter and receive context, as fi_peer(3) describes it.
// The suite runs on other versions of libfabric than it is built with, so the structures are spelled out.
#pragma once

#include <list>

#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {

// A fid_peer_cq or a fid_peer_cntr, and the context that passes one.
struct OwnedByOwner {
  fid handle{};
  const void* table;
};
struct PeerContext {
  size_t size = sizeof(PeerContext);
  void* object;
};

// fi_peer_rx_entry, in which fields move by the version.
class OwnerEntry {
 public:
  uint64_t& source() { return words_[start() + 1]; }
  uint64_t& length() { return words_[start() + 2]; }
  uint64_t& tag() { return words_[start() + 3]; }
  uint64_t& cq_data() { return has_cq_data() ? words_[start() + 4] : words_.back(); }
  uint64_t& flags() { return words_[rest()]; }
  void post(Buffer& buffer, void* descriptor) {
    buffer_ = {buffer.data(), buffer.size()};
    descriptor_ = descriptor;
    words_[rest() + 1] = reinterpret_cast<uintptr_t>(&buffer);
    words_[rest() + 2] = 1;
    words_[rest() + 3] = reinterpret_cast<uintptr_t>(&descriptor_);
    words_[rest() + 6] = reinterpret_cast<uintptr_t>(&buffer_);
  }
  [[nodiscard]] const iovec& buffer() const { return buffer_; }
  [[nodiscard]] uint64_t context() const { return words_[rest() + 1]; }

  static bool has_cq_data() { return fi_version() >= FI_VERSION(1, 19); }

 private:
  static size_t start() { return fi_version() < FI_VERSION(2, 3) ? 2 : 0; }
  static size_t rest() { return start() + (has_cq_data() ? 5 : 4); }

  std::array<uint64_t, 16> words_{};
  iovec buffer_{};
  void* descriptor_ = nullptr;
};

// It registers each buffer as it lends it, as lnx does, and fails the test if it is called outside its lock.
class Owner {
 public:
  struct PeerCalls {
    size_t size;
    std::array<int (*)(OwnerEntry*), 2> start;
    std::array<int (*)(OwnerEntry*), 2> discard;
  };
  struct Context {
    fid_ep handle{};
    const void* table;
    const PeerCalls* peer = nullptr;
  };

  static Options options(fi_threading threading = FI_THREAD_SAFE);
  // The table of a receive context's owner, with its size first.
  static std::vector<uintptr_t> receive_table();

  explicit Owner(fi_threading threading);
  ~Owner();

  // Inserts an address with this id, and returns its index.
  fi_addr_t insert(const Address& address, fi_addr_t id);
  // Returns what the provider's start call does, or 0 if the receive is posted.
  int receive(Buffer& buffer, bool tagged, const How& how = {});
  int discard_oldest();
  void drive();
  Completion next(Where where = Where::current());
  void await_unexpected(size_t count, Where where = Where::current());

  Node base;
  std::list<OwnerEntry> posted;
  std::list<OwnerEntry> unexpected;
  std::list<OwnerEntry> lent;
  std::deque<Completion> completions;
  bool refuses = false;             // Entries and messages alike.
  std::array<size_t, 2> counted{};  // Successes and errors.
  Owned<fid_cq> cq;
  Owned<fid_cntr> counter;
  Owned<fid_ep> srx;
  Owned<fid_ep> ep;

 private:
  struct Calls;

  auto locked(auto body);
  int get(bool tagged, fi_addr_t source, size_t length, uint64_t tag, OwnerEntry** entry);
  void lend(std::list<OwnerEntry>& from, std::list<OwnerEntry>::iterator entry);
  ssize_t write(const Completion& completion);

  const std::vector<uintptr_t> table_ = receive_table();
  OwnedByOwner queue_;
  OwnedByOwner counter_;
  Context context_{.table = table_.data()};
  std::list<OwnerEntry> unqueued_;
  std::deque<Region> regions_;
  std::vector<const void*> reported_;  // The contexts of lent entries that have completed.
  bool is_locked_ = false;
};

}  // namespace rdmo::test::messaging
