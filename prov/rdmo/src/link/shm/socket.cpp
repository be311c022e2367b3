#include "link/shm/socket.hpp"

#include <poll.h>
#include <unistd.h>

#include "link/shm/layout.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "wire/sodium.hpp"

namespace rdmo::shm {
namespace {

// A message of one byte, which is the layout's version, and one descriptor.
struct MemoryMessage : Immovable {
  uint8_t version = kLayoutVersion;
  iovec part{&version, sizeof version};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};

  MemoryMessage() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));  // No room for a second, which we would have to close.
  }
};

}  // namespace

SocketName::SocketName(const Address& address) {
  struct {
    NetAddress target;
    Secret secret;
  } const identity{address.target, address.secret};
  const auto hash = digest_of<std::array<uint8_t, crypto_generichash_BYTES_MIN>>(bytes_of(identity));
  constexpr std::string_view kPrefix{"\0rdmo-", 6};
  name_.sun_family = AF_UNIX;
  kPrefix.copy(name_.sun_path, kPrefix.size());
  sodium_bin2hex(&name_.sun_path[kPrefix.size()], 2 * hash.size() + 1, hash.data(), hash.size());
  length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + kPrefix.size() + 2 * hash.size());
}

Fd SocketName::bind() const {
  Fd socket = open_socket();
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&name_), length_) != 0)
    throw_errno("binding the shm socket");
  return socket;
}

SocketName::Attempt SocketName::connect(const Fd& socket) const noexcept {
  const NoCancel no_cancel;
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&name_), length_) == 0)
    return Attempt::kConnected;
  return errno == EAGAIN || errno == EINTR ? Attempt::kBusy : Attempt::kNobody;
}

Fd open_socket() {
  return Fd::open("socket", [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

bool send_memory(const Fd& socket, const Fd& memory) noexcept {
  const NoCancel no_cancel;
  MemoryMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  store(CMSG_DATA(rights), memory.get());
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == 1;
}

namespace {

ssize_t receive_message(const Fd& socket, MemoryMessage& message, Fd& passed) {
  ssize_t received = 0;
  const auto receive = [&] {
    received = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = received > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
    const bool has_one =
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int));
    return has_one ? load<int>(CMSG_DATA(rights)) : -1;
  };
  passed = Fd::adopt(std::ref(receive));  // A copy would allocate, at every wake-up.
  return received;
}

ucred credentials_of(const Fd& socket) noexcept {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 ? peer
                                                                                : ucred{0, ~uid_t{0}, 0};
}

}  // namespace

ssize_t receive_byte(const Fd& socket, std::optional<Fd>& passed) {
  MemoryMessage message;
  Fd fd;
  const ssize_t received = receive_message(socket, message, fd);
  if (received > 0 && message.version != 0) passed = std::move(fd);
  return received;
}

Fd receive_memory(const Fd& socket) {
  MemoryMessage message;
  Fd memory;
  const ssize_t received = receive_message(socket, message, memory);
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (received <= 0) throw Error(ECONNRESET, "the peer has gone");
  if (!memory && (message.header.msg_flags & MSG_CTRUNC) != 0) {
    throw Error(EMFILE, "no descriptor is left; raise the limit on open files (ulimit -n)");
  }
  if (!memory || message.version != kLayoutVersion)
    throw Error(EPROTO, "the peer uses another shared-memory layout");
  return memory;
}

bool is_our_user(const Fd& socket) noexcept { return credentials_of(socket).uid == geteuid(); }

pid_t neighbour_pid(const Fd& socket) noexcept {
  return is_our_user(socket) ? credentials_of(socket).pid : 0;
}

bool has_hung_up(const Fd& socket) noexcept {
  const NoCancel no_cancel;
  pollfd watched{socket.get(), POLLRDHUP, 0};
  return poll(&watched, 1, 0) == 1;
}

}  // namespace rdmo::shm
