// SPDX-License-Identifier: BSD-2-Clause
#include "abi/error_texts.hpp"

namespace rdmo {
namespace {

// Beyond this many, a new name takes the place of the oldest.
constexpr size_t kMostPeerNames = (1 << (31 - Fault::kCodeBits)) - 1;

}  // namespace

int ErrorTexts::code_of(const Failure& failure) noexcept {
  const size_t number = failure.peer ? number_of(*failure.peer) : 0;
  return failure.fault.code() | static_cast<int>(number << Fault::kCodeBits);
}

size_t ErrorTexts::number_of(const PeerName& peer) noexcept {
  if (latest_ != 0 && peers_[latest_ - 1] == peer) return latest_;
  auto place = static_cast<size_t>(std::ranges::find(peers_, peer) - peers_.begin());
  if (place == kMostPeerNames) {
    place = replaced_++ % kMostPeerNames;
    peers_[place] = peer;
  } else if (place == peers_.size()) {
    try {
      peers_.push_back(peer);
    } catch (const std::bad_alloc&) {
      return 0;
    }
  }
  return latest_ = place + 1;
}

std::string ErrorTexts::describe(int code) const {
  std::string text = Fault::from_code(code).describe();
  const size_t number = static_cast<unsigned>(code) >> Fault::kCodeBits;
  if (number == 0 || number > peers_.size()) return text;
  const PeerName& peer = peers_[number - 1];
  text += " (peer " + peer.address.to_string();
  if (peer.index != FI_ADDR_NOTAVAIL) text += ", fi_addr " + std::to_string(peer.index);
  if (peer.pid != 0) text += ", pid " + std::to_string(peer.pid);
  if (peer.worker != ShownAddress{}) text += ", worker " + peer.worker.to_string();
  return text + ")";
}

}  // namespace rdmo
