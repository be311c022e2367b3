// SPDX-License-Identifier: BSD-2-Clause
// A completion queue or a counter with FI_PEER. Endpoints report to it as to any other, and a read passes
// that on to the provider that owns it.
#pragma once

#include "abi/cq.hpp"
#include "abi/peer_api.hpp"

namespace rdmo {

class ImportedCq : public Cq {
 public:
  // `ordinary` is the table of a queue of our own.
  ImportedCq(Domain& its_domain, size_t size, peer_api::Queue& owner, const fi_ops_cq& ordinary)
      : Cq(its_domain, false, size), owner_(owner), ordinary_(ordinary) {
    is_imported = true;
  }

  // Drives the endpoints, and gives the owner what has completed.
  void progress();
  // Needs Imports::calls. False if the owner has refused an entry, which then waits for the next call.
  [[nodiscard]] bool forward() noexcept;
  [[nodiscard]] const fi_ops_cq& ordinary() const noexcept { return ordinary_; }

 private:
  // fi_cq_err_entry, with room for what a later libfabric has added.
  struct Error {
    fi_cq_err_entry entry;
    std::array<uint64_t, 4> added;
  };

  [[nodiscard]] bool take_more() noexcept;

  peer_api::Queue& owner_;
  const fi_ops_cq& ordinary_;
  // What has been taken from the queue, and not yet accepted by the owner.
  std::array<Completion, 32> taken_{};
  std::span<const Completion> unwritten_;
  std::optional<Error> error_;
};

int open_imported_cq(Domain& domain, size_t size, const fi_ops_cq& ordinary, fid_cq** cq,
                     void* context) noexcept;
int open_imported_cntr(Domain& domain, fid_cntr** cntr, void* context) noexcept;

}  // namespace rdmo
