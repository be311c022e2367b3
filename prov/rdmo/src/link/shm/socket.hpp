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
// A socket that is bound to the address's name. Throws an Error that names the address if that is taken.
Fd bind_name(const Address& address);

// Passes a descriptor of shared memory, and returns 0 or an errno. That is ETOOMANYREFS while the user's
// processes have more descriptors in flight, on all their sockets together, than our limit on open files.
[[nodiscard]] int pass_memory(const Fd& socket, const Fd& memory) noexcept;
// In place of pass_memory: tells where `memory` is under /proc, and returns 0 or an errno. It must stay open
// until the peer has opened it, which takes a process of our user in our pid namespace.
[[nodiscard]] int name_memory(const Fd& socket, const Fd& memory) noexcept;
// Takes the channel's shared memory. Empty if it has not come yet, and throws if it never will. If it was
// named and cannot be opened, a bell asks for it to be passed.
Fd receive_memory(const Fd& socket);

void ring_bell(const Fd& socket) noexcept;
// Reads one byte. Unless that only wakes us, `passed` gets its descriptor, which is empty if it could not
// be had. Returns as recv.
ssize_t receive_byte(const Fd& socket, std::optional<Fd>& passed);

[[nodiscard]] bool is_our_user(const Fd& socket) noexcept;
// The process at the other end, if it is our user's and we can name it; else 0.
pid_t neighbour_pid(const Fd& socket) noexcept;

}  // namespace rdmo::shm
