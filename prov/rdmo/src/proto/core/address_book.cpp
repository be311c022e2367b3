#include "proto/core/address_book.hpp"

#include <algorithm>

namespace rdmo {

fi_addr_t AddressBook::insert(const Address& address, std::optional<fi_addr_t> id) {
  const bool fresh = free_.empty();
  const fi_addr_t index = fresh ? entries_.size() : free_.top();
  if (id) extend_ids(index);
  (fresh ? entries_.emplace_back() : entries_[index]) = address;
  try {
    indexes_.insert(index);
  } catch (...) {
    entries_[index].magic = 0;
    if (fresh) entries_.pop_back();
    throw;
  }
  if (!fresh) free_.pop();
  if (index < ids_.size()) ids_[index] = id.value_or(index);
  ++edition_;
  return index;
}

bool AddressBook::set_id(fi_addr_t index, fi_addr_t id) {
  if (at(index) == nullptr) return false;
  extend_ids(index);
  ids_[index] = id;
  ++edition_;
  return true;
}

void AddressBook::extend_ids(fi_addr_t index) {
  while (ids_.size() <= index) ids_.push_back(ids_.size());
}

bool AddressBook::remove(fi_addr_t index) {
  if (at(index) == nullptr) return false;
  free_.push(index);
  indexes_.erase(std::find(indexes_.find(index), indexes_.end(), index));
  const Address address = entries_[index];
  entries_[index].magic = 0;
  ++edition_;
  for (Watcher* watcher : watchers_) watcher->on_removed(index, address);
  return true;
}

fi_addr_t AddressBook::find_alias(const Address& alias) const noexcept {
  const auto found = indexes_.find(alias);
  return found != indexes_.end() ? *found : FI_ADDR_NOTAVAIL;
}

}  // namespace rdmo
