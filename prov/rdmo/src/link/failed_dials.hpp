// SPDX-License-Identifier: BSD-2-Clause
// Why the preferred links have not reached one peer. It is logged once the outcome is known.
#pragma once

#include <string>

#include "os/error.hpp"
#include "wire/address.hpp"

namespace rdmo {

class FailedDials {
 public:
  // The link's channel has closed with this errno, before it was open.
  void add(LinkKind link, const Address& peer, int error) noexcept;
  // The link's dial has thrown.
  void add(LinkKind link, const std::exception& lack) noexcept;

  // These two log what was added, and forget it. Only a peer's first detour is a warning.
  void on_reached(const Address& peer, LinkKind link) noexcept;
  void on_unreached(const Address& peer) noexcept;

 private:
  void append(LinkKind link, const char* why) noexcept;
  void clear() noexcept;

  std::string reasons_;
  LinkKind first_ = LinkKind::kShm;  // The link of the first reason.
  bool lacks_here_ = false;          // A reason lies with this process or host.
  bool warned_ = false;
};

}  // namespace rdmo
