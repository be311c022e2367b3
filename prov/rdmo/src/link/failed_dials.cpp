// SPDX-License-Identifier: BSD-2-Clause
#include "link/failed_dials.hpp"

#include <cerrno>
#include <utility>

#include "os/log.hpp"
#include "wire/keys.hpp"

namespace rdmo {
namespace {

const char* why_dial_ended(int error) noexcept {
  switch (error) {
    case ECONNRESET:
      return "the peer hung up, and its log says why";
    case ECONNREFUSED:
      return "the peer's port is closed";
    case ETIMEDOUT:
    case EHOSTUNREACH:
      return "the peer's host did not answer";
    case ETOOMANYREFS:
      return "this user has had too many descriptors in flight for FI_RDMO_TIMEOUT; raise ulimit -n";
    case ENOMEM:
      return "out of memory";
    default:
      return "the connection could not be set up";
  }
}

}  // namespace

void FailedDials::add(LinkKind link, const Address& peer, int error) noexcept {
  // A named service's address does not say which links it has, and it hangs up on the others.
  if (peer.is_named() && link != LinkKind::kShm && error == ECONNRESET) return;
  // The link has warned of a dead path itself, once for all peers.
  if (error == ENOLINK) return;
  lacks_here_ = lacks_here_ || error == ETOOMANYREFS;
  append(link, why_dial_ended(error));
}

void FailedDials::add(LinkKind link, const std::exception& lack) noexcept {
  lacks_here_ = true;
  append(link, lack.what());
}

void FailedDials::append(LinkKind link, const char* why) noexcept {
  if (reasons_.empty()) first_ = link;
  try {
    reasons_ += std::string("; ") + name_of(link) + ": " + why;
  } catch (const std::bad_alloc&) {
    log_warn("cannot dial by %s: %s", name_of(link), why);
  }
}

void FailedDials::on_reached(const Address& peer, LinkKind link) noexcept {
  // The peer may have dialled us meanwhile, by the very link that failed for us.
  if (reasons_.empty() || link == first_) return clear();
  try {
    (std::exchange(warned_, true) ? log_info : log_warn)("the peer at %s is reached by %s%s",
                                                         shown_address(peer).to_string().c_str(),
                                                         name_of(link), reasons_.c_str());
  } catch (const std::bad_alloc&) {
    log_warn("a peer is reached by %s%s", name_of(link), reasons_.c_str());
  }
  clear();
}

void FailedDials::on_unreached(const Address& peer) noexcept {
  const auto log = lacks_here_ ? log_warn : log_info;
  try {
    log("no link reaches the peer at %s%s", shown_address(peer).to_string().c_str(), reasons_.c_str());
  } catch (const std::bad_alloc&) {
    log("no link reaches a peer%s", reasons_.c_str());
  }
  clear();
}

void FailedDials::clear() noexcept {
  std::string().swap(reasons_);
  lacks_here_ = false;
}

}  // namespace rdmo
