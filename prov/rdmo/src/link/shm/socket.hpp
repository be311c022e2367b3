// The Unix socket beside a shm channel: it passes the memory, wakes a sleeper, and tells of a death.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include <optional>

#include "os/fd.hpp"
#include "wire/address.hpp"

namespace rdmo::shm {

// An abstract name, so nothing outlives a crash. Anyone can list those, so it is a hash of the address.
class SocketName {
 public:
  explicit SocketName(const Address& address);

  // Throws FI_EADDRINUSE if the name is taken.
  [[nodiscard]] Fd bind() const;

  enum class Attempt : uint8_t { kConnected, kBusy, kNobody };
  [[nodiscard]] Attempt connect(const Fd& socket) const noexcept;

 private:
  sockaddr_un name_{};
  socklen_t length_ = 0;
};

Fd open_socket();

// Passes a descriptor of shared memory. False if the peer has gone.
[[nodiscard]] bool send_memory(const Fd& socket, const Fd& memory) noexcept;
// Takes the channel's shared memory. Empty if it has not come yet, and throws if it never will.
Fd receive_memory(const Fd& socket);

// Reads one byte. Unless that only wakes us, `passed` gets its descriptor, which is empty if there was no
// room for it. Returns as recv.
ssize_t receive_byte(const Fd& socket, std::optional<Fd>& passed);

[[nodiscard]] bool is_our_user(const Fd& socket) noexcept;
// The process at the other end, if it is our user's and we can name it; else 0.
pid_t neighbour_pid(const Fd& socket) noexcept;

// Has the other end closed, or shut down its sending?
bool has_hung_up(const Fd& socket) noexcept;

}  // namespace rdmo::shm
