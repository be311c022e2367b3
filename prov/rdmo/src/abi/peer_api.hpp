// SPDX-License-Identifier: BSD-2-Clause
// The structures of fi_peer(3), through which another provider owns our queues. They are no part of
// libfabric's stable ABI, and one binary meets them in four layouts:
//
//   libfabric     an entry starts with two links   has cq_data   foreach_unspec_addr   get_* take
//   1.17, 1.18    yes                              no            no                    arguments
//   1.19 to 1.22  yes                              yes           yes                   arguments
//   2.0 to 2.2    yes                              yes           yes                   a struct
//   2.3 on        no                               yes           yes                   a struct
#pragma once

#include <rdma/fi_endpoint.h>

#include <optional>

#include "base/iov.hpp"

namespace rdmo::peer_api {

// fi_peer_cq_context, fi_peer_cntr_context and fi_peer_srx_context.
template <class Object>
struct Import {
  size_t size;
  Object* object;
};

// The object behind the context of a call with FI_PEER. Null if that, or its table, is missing or too short.
template <class Object>
Object* imported(const void* context, size_t table_bytes = sizeof(*Object{}.owner)) noexcept {
  const auto* import = static_cast<const Import<Object>*>(context);
  if (import == nullptr || import->size < sizeof *import || import->object == nullptr) return nullptr;
  const auto* table = import->object->owner;
  return table != nullptr && table->size >= table_bytes ? import->object : nullptr;
}

// fid_peer_cq
struct Queue {
  struct Table {
    size_t size;
    ssize_t (*write)(Queue*, void* context, uint64_t flags, size_t length, void* buffer, uint64_t data,
                     uint64_t tag, fi_addr_t source);
    ssize_t (*write_error)(Queue*, const fi_cq_err_entry*);
  };

  fid handle;
  const Table* owner;
};

// fid_peer_cntr
struct Counter {
  struct Table {
    size_t size;
    void (*add)(Counter*);
    void (*add_error)(Counter*);
  };

  fid handle;
  const Table* owner;
};

// fi_peer_rx_entry, which only Layout can read.
struct Entry;

// fid_peer_srx
struct Receives {
  // The rest of it differs between versions.
  struct Table {
    size_t size;
  };
  struct PeerTable {
    size_t size;
    std::array<int (*)(Entry*), 2> start;  // Untagged, then tagged.
    std::array<int (*)(Entry*), 2> discard;
  };

  fid_ep handle;
  const Table* owner;
  const PeerTable* peer;
};

// fi_peer_match_attr
struct Match {
  fi_addr_t source;
  size_t length;
  uint64_t tag;
};

// What an owner has posted.
struct Posted {
  uint64_t flags;
  void* context;
  size_t count;
  void** descriptors;
  void* peer_context;
  void* owner_context;
  iovec* list;
};

// The fields of entries, as the running libfabric has them.
Posted& posted_in(Entry* entry) noexcept;
// Tells the owner of an unexpected message's CQ data, as far as its entries have room.
void set_cq_data(Entry* entry, uint64_t data) noexcept;

// The calls of the owner of a receive context.
class Owner {
 public:
  using SourceFinder = fi_addr_t (*)(Entry*);

  // Throws unless `context` leads to a table in the layout of the running libfabric.
  explicit Owner(const void* context);

  void accept(const Receives::PeerTable& table) const noexcept { receives_->peer = &table; }
  // 0 with a posted entry, -FI_ENOENT with one for `queue`, or another error with none.
  int get(bool tagged, Match match, Entry*& entry) const noexcept;
  int queue(bool tagged, Entry* entry) const noexcept;
  void free(Entry* entry) const noexcept;
  // Has the owner ask again for the sources that it lacks. Before libfabric 1.19 it cannot.
  void update_sources(SourceFinder finder) const noexcept;

 private:
  template <class Function>
  Function* slot(size_t number) const noexcept {
    return load<Function*>(reinterpret_cast<const std::byte*>(receives_->owner) +
                           (number + 1) * sizeof(void*));
  }

  Receives* const receives_;
};

}  // namespace rdmo::peer_api
