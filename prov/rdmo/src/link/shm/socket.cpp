#include "link/shm/socket.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "link/shm/layout.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "wire/referral.hpp"
#include "wire/sodium.hpp"

namespace rdmo::shm {
namespace {

// The first byte of a message that names memory. A MemoryName follows.
constexpr uint8_t kNamed = 0x80 | kLayoutVersion;

struct MemoryName {
  uint64_t descriptor;
  // Another file may have taken that number, or /proc may show another pid namespace.
  uint64_t device;
  uint64_t inode;
};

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
  // A secret tells its endpoint apart under any of the host's addresses.
  struct {
    NetAddress target;
    Secret secret;
  } const identity{address.is_named() ? address.target : NetAddress{{}, address.target.port}, address.secret};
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

Fd bind_name(const Address& address) {
  try {
    return SocketName(address).bind();
  } catch (const Error& error) {
    if (error.fi_errno() != EADDRINUSE) throw;
    throw Error(EADDRINUSE, "another endpoint of this host has the address " + address.target.to_string());
  }
}

int pass_memory(const Fd& socket, const Fd& memory) noexcept {
  const NoCancel no_cancel;
  MemoryMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  store(CMSG_DATA(rights), memory.get());
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == 1 ? 0 : errno;
}

int name_memory(const Fd& socket, const Fd& memory) noexcept {
  struct stat status {};
  if (fstat(memory.get(), &status) != 0) return errno;
  std::array<std::byte, 1 + sizeof(MemoryName)> message{std::byte{kNamed}};
  store(&message[1], MemoryName{static_cast<uint64_t>(memory.get()), status.st_dev, status.st_ino});
  const NoCancel no_cancel;
  // A Unix socket takes so short a message whole, or not at all.
  return send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL) > 0 ? 0 : errno;
}

void ring_bell(const Fd& socket) noexcept {
  const char bell = 0;
  const NoCancel no_cancel;
  send(socket.get(), &bell, 1, MSG_NOSIGNAL);
}

namespace {

Fd open_descriptor_of(const char* process, uint64_t descriptor, int flags) {
  std::array<char, 64> path{};
  (void)std::snprintf(path.data(), path.size(), "/proc/%s/fd/%d", process, static_cast<int>(descriptor));
  return Fd::adopt([&] { return open(path.data(), flags | O_CLOEXEC); });
}

// Reads the MemoryName, and opens that memory if it can.
Fd open_named(const Fd& socket) {
  MemoryName name{};
  const NoCancel no_cancel;
  if (recv(socket.get(), &name, sizeof name, 0) != sizeof name) return {};
  const pid_t owner = neighbour_pid(socket);
  if (owner == 0) return {};
  // Opening a device or a pipe has effects, so the file is checked first. A memfd is in no directory.
  const Fd place = open_descriptor_of(std::to_string(owner).c_str(), name.descriptor, O_PATH);
  struct stat status {};
  if (!place || fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0 ||
      status.st_dev != name.device || status.st_ino != name.inode)
    return {};
  return open_descriptor_of("thread-self", static_cast<uint64_t>(place.get()), O_RDWR);
}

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
  if (received > 0 && message.version == kNamed) passed = open_named(socket);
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
  if (message.version == ReferralQuery{}.magic.front()) throw Error(ECONNRESET, "it asks for our worker");
  if (message.version == kNamed) {
    if (!memory) ring_bell(socket);
    return memory;
  }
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

}  // namespace rdmo::shm
