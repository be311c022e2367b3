#pragma once

#include <cstddef>
#include <utility>

namespace rdmo {

struct Peer;

// The first base of Peer, so that this header need not know the rest.
struct PeerCount {
  size_t references = 0;
};

// Keeps a peer's record. The endpoint's lock covers the count.
class PeerRef {
 public:
  PeerRef() = default;
  explicit PeerRef(PeerCount* peer) noexcept : peer_(peer) {
    if (peer_ != nullptr) ++peer_->references;
  }
  PeerRef(const PeerRef& other) noexcept : PeerRef(other.peer_) {}
  PeerRef(PeerRef&& other) noexcept : peer_(std::exchange(other.peer_, nullptr)) {}
  PeerRef& operator=(PeerRef other) noexcept {
    std::swap(peer_, other.peer_);
    return *this;
  }
  ~PeerRef() {
    if (peer_ != nullptr && --peer_->references == 0) [[unlikely]]
      release(*peer_);
  }

  // For one that is empty.
  void start(PeerCount& peer) noexcept {
    peer_ = &peer;
    ++peer.references;
  }

  [[nodiscard]] PeerCount* identity() const noexcept { return peer_; }
  explicit operator bool() const noexcept { return peer_ != nullptr; }

  template <class Complete = Peer>
  Complete& operator*() const noexcept {
    return *static_cast<Complete*>(peer_);
  }
  template <class Complete = Peer>
  Complete* operator->() const noexcept {
    return static_cast<Complete*>(peer_);
  }

 private:
  static void release(PeerCount& peer) noexcept;

  PeerCount* peer_ = nullptr;
};

}  // namespace rdmo
