// One shm connection: a ring each way, and the socket beside them.
#pragma once

#include "link/shm/ring.hpp"
#include "link/shm/socket.hpp"
#include "os/shared_memory.hpp"

namespace rdmo::shm {

class ShmLink;

class ShmChannel final : public Channel, Poller::Handler {
 public:
  enum Role : uint8_t { kDialler = 0, kAcceptor = 1 };

  ShmChannel(ShmLink& link, const LinkContext& context, Role role, Fd socket, const Fd& memory);
  ~ShmChannel() override;

  // The socket is connected and the memory has been passed.
  void begin();
  // The peer's backlog was full: connect_again tries until it is not.
  void connect_later(const SocketName& name, Fd memory);
  void connect_again();

  RDMO_INLINE std::byte* reserve(size_t bytes) override { return writer_.reserve(bytes); }

  RDMO_INLINE bool commit(size_t bytes, Urgency /*urgency*/) override {
    writer_.commit(bytes);
    wake_peer();
    return true;
  }

  bool copy_from_peer(MutableBytes to, uint64_t address) override;

  [[nodiscard]] bool has_frame() const noexcept { return reader_.peek() != 0; }

  RDMO_INLINE unsigned deliver(unsigned budget) {
    unsigned delivered = 0;
    for (uint64_t length = reader_.peek(); length != 0; length = reader_.peek()) {
      const Bytes frame = reader_.take(length);
      if (frame.empty()) [[unlikely]] {
        end(EPROTO);
        return 1;
      }
      receiver().on_frame(frame);
      if (reader_.report()) wake_peer();
      if (++delivered == budget) break;
    }
    return delivered;
  }

  // Asks the peer to wake us. False the first time, when it may have a frame under way that it did not fence.
  [[nodiscard]] bool fall_asleep() noexcept;

  // The link's.
  ListHook poll_hook;
  ListHook awake_hook;
  bool hot = false;
  bool used = false;

 private:
  struct Dialling {
    SocketName name;
    Fd memory;
  };

  RDMO_INLINE void wake_peer() noexcept {
    if (peer_.rest.load(std::memory_order_relaxed) != kPolls) [[unlikely]]
      wake_sleeper();
  }
  void wake_sleeper() noexcept;
  void on_ready(uint32_t epoll_events) override;
  void end(int error);
  [[nodiscard]] Layout& layout() const noexcept { return *reinterpret_cast<Layout*>(mapping_.data()); }

  SharedMapping mapping_;
  RingReader reader_;
  Side& self_;
  Side& peer_;
  RingWriter writer_;
  ShmLink& shm_;
  Poller& poller_;
  Fd socket_;
  Poller::Watch watch_;
  std::unique_ptr<Dialling> dialling_;
  bool has_slept_ = false;
  bool ended_ = false;
  pid_t peer_pid_ = 0;  // 0 once we know that we cannot read its memory.
  volatile uint64_t cookie_;
};

}  // namespace rdmo::shm
