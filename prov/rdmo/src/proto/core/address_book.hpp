// The content of an address vector. An fi_addr_t is an index, for maps and tables alike.
#pragma once

#include <rdma/fabric.h>

#include <deque>
#include <optional>
#include <queue>
#include <unordered_set>
#include <vector>

#include "base/list.hpp"
#include "wire/keys.hpp"

namespace rdmo {

class AddressBook : Immovable {
 public:
  class Watcher {
   public:
    virtual void on_removed(fi_addr_t index, const Address& address) noexcept = 0;

   protected:
    ~Watcher() = default;
  };

  // Takes the lowest free index, even for an address that is there already. Completions give `id` as their
  // source, or without one the index.
  fi_addr_t insert(const Address& address, std::optional<fi_addr_t> id = {});
  // False if it is not there.
  bool set_id(fi_addr_t index, fi_addr_t id);
  // False if it is not there.
  bool remove(fi_addr_t index);

  [[nodiscard]] const Address* at(fi_addr_t index) const noexcept {
    return index < entries_.size() && entries_[index].magic != 0 ? &entries_[index] : nullptr;
  }
  // FI_ADDR_NOTAVAIL if it is not there.
  [[nodiscard]] fi_addr_t find(const Address& address) const noexcept {
    return find_alias(alias_of(address));
  }
  [[nodiscard]] fi_addr_t find_alias(const Address& alias) const noexcept;
  [[nodiscard]] fi_addr_t id_at(fi_addr_t index) const noexcept {
    return index < ids_.size() ? ids_[index] : index;
  }
  // No entry has this index or a higher one.
  [[nodiscard]] fi_addr_t index_limit() const noexcept { return entries_.size(); }
  // Changes whenever an answer of find or id_at may.
  [[nodiscard]] uint64_t edition() const noexcept { return edition_; }

  void watch(Watcher& watcher) { watchers_.push_back(&watcher); }
  void forget(Watcher& watcher) noexcept { std::erase(watchers_, &watcher); }

 private:
  // Hashes and compares indexes by their addresses' aliases, so that each address is stored once.
  struct ByAddress {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    const std::deque<Address>* entries;

    [[nodiscard]] Address of(fi_addr_t index) const noexcept { return alias_of((*entries)[index]); }
    static const Address& of(const Address& alias) noexcept { return alias; }
    // Not noexcept, so that libstdc++ keeps each hash in its node, which has the room.
    size_t operator()(const auto& key) const { return AddressHash()(of(key)); }
    bool operator()(const auto& a, const auto& b) const noexcept { return of(a) == of(b); }
  };

  void extend_ids(fi_addr_t index);

  std::deque<Address> entries_;
  std::vector<fi_addr_t> ids_;  // As far as the last entry that has been given one.
  std::unordered_multiset<fi_addr_t, ByAddress, ByAddress> indexes_{0, ByAddress{&entries_},
                                                                    ByAddress{&entries_}};
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> free_;
  uint64_t edition_ = 1;
  std::vector<Watcher*> watchers_;
};

}  // namespace rdmo
