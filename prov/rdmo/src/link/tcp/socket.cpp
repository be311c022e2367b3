#include "link/tcp/socket.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo::tcp {
namespace {

using std::chrono::milliseconds;

constexpr int kTcpRtoMaxMs = 44;      // TCP_RTO_MAX_MS, since Linux 6.15.
constexpr uint8_t kTcpCloseWait = 8;  // TCP_CLOSE_WAIT, whose header clashes with the kernel's.

// Fields that this kernel does not report are zero.
tcp_info info_of(const Fd& socket) noexcept {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length);
  return info;
}

void set_option(const Fd& socket, int level, int name, int64_t value) noexcept {
  const int narrow = static_cast<int>(std::min<int64_t>(value, INT32_MAX));
  setsockopt(socket.get(), level, name, &narrow, sizeof narrow);
}

Fd stream_socket(int family) {
  return Fd::adopt([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

ssize_t without_interruption(auto call) noexcept {
  const NoCancel no_cancel;
  for (;;) {
    const ssize_t result = call();
    if (result >= 0) return result;
    if (errno != EINTR) return -errno;
  }
}

}  // namespace

Fd bind_socket(NetAddress& where) {
  Fd socket = stream_socket(where.family());
  if (!socket) throw_errno("socket");
  // With SO_REUSEADDR, two sockets that do not listen yet can be given the same free port.
  if (where.port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!where.is_v4()) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  const std::string call = "bind to " + where.to_string();
  sockaddr_storage address{};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = where.to_sockaddr(address);
  if (bind(socket.get(), generic, length) != 0) throw_errno(call.c_str());
  // Accepted sockets inherit the option, so that their remains do not keep a successor from this port.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (getsockname(socket.get(), generic, &length) != 0) throw_errno("getsockname");
  where.port = NetAddress::from_sockaddr(&address, length).value_or(where).port;
  return socket;
}

Fd listen_in_range(NetAddress& where, const PortRange& ports) {
  Fd socket;
  ports.take_one([&](uint16_t port) {
    NetAddress tried{where.ip, port};
    try {
      socket = bind_socket(tried);
    } catch (const Error& error) {
      if (error.fi_errno() != EADDRINUSE && error.fi_errno() != EACCES) throw;
      return error.fi_errno();
    }
    if (listen(socket.get(), SOMAXCONN) != 0) return errno;
    where = tried;
    return 0;
  });
  return socket;
}

Fd connect_socket(const NetAddress& peer, std::chrono::seconds timeout) {
  Fd socket = stream_socket(peer.family());
  if (!socket && errno == EAFNOSUPPORT) return {};
  if (!socket) throw_errno("socket");
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, milliseconds(timeout).count());
  sockaddr_storage address{};
  const socklen_t length = peer.to_sockaddr(address);
  const NoCancel no_cancel;
  if (connect(socket.get(), reinterpret_cast<sockaddr*>(&address), length) == 0) return socket;
  if (errno == EINPROGRESS || errno == EINTR) return socket;
  // These come from a route that is unreachable, prohibited or a black hole.
  if (errno == EHOSTUNREACH || errno == EACCES || errno == EINVAL) errno = ENETUNREACH;
  throw_errno("connect");
}

void tune_socket(const Fd& socket, std::chrono::seconds timeout) noexcept {
  constexpr int64_t kLongestSeconds = 32767;
  const int64_t interval = std::clamp<int64_t>(timeout.count() / 6, 1, kLongestSeconds / 2);
  const int64_t idle = timeout.count() < 6 ? 1 : 2 * interval;
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // TCP_USER_TIMEOUT would also end a connection whose peer is alive and keeps its window closed.
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT,
             std::clamp<int64_t>((timeout.count() - idle) / interval, 1, 127));
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  // Otherwise the probes of a closed window drift to two minutes apart. Fifteen retries must outlast
  // `timeout`.
  set_option(socket, IPPROTO_TCP, kTcpRtoMaxMs, 1000 * std::min<int64_t>(idle, 120));
}

void set_dscp(const Fd& socket, uint8_t dscp) noexcept {
  set_option(socket, IPPROTO_IP, IP_TOS, dscp << 2);
  set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, dscp << 2);
}

ssize_t send_some(const Fd& socket, Bytes first, std::span<const iovec> rest, bool corks) noexcept {
  const int flags = MSG_NOSIGNAL | (corks ? MSG_MORE : 0);
  if (rest.empty()) {
    return without_interruption([&] { return send(socket.get(), first.data(), first.size(), flags); });
  }
  std::array<iovec, 1 + kMaxBodyRuns> pieces;
  pieces[0] = {const_cast<std::byte*>(first.data()), first.size()};
  std::ranges::copy(rest, &pieces[1]);
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = 1 + rest.size();
  return without_interruption([&] { return sendmsg(socket.get(), &message, flags); });
}

void send_corked(const Fd& socket) noexcept { set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

ssize_t receive_some(const Fd& socket, MutableBytes to) noexcept {
  const ssize_t result = without_interruption([&] { return recv(socket.get(), to.data(), to.size(), 0); });
  return result == 0 ? -ECONNRESET : result;
}

bool discard_input(const Fd& socket) noexcept {
  // MSG_TRUNC copies nothing, and this is more than any receive buffer holds. A sanitizer's recv would take
  // the result for bytes written.
  const ssize_t result = without_interruption([&] {
    return syscall(SYS_recvfrom, socket.get(), nullptr, size_t{INT32_MAX}, MSG_TRUNC, nullptr, nullptr);
  });
  return result > 0 || result == -EAGAIN;
}

size_t unacknowledged_bytes(const Fd& socket) noexcept {
  int bytes = 0;
  ioctl(socket.get(), SIOCOUTQ, &bytes);
  return static_cast<size_t>(std::max(bytes, 0));
}

// The SYN counts as one byte.
bool was_ever_acknowledged(const Fd& socket) noexcept { return info_of(socket).tcpi_bytes_acked > 1; }

bool has_ended_cleanly(const Fd& socket) noexcept { return info_of(socket).tcpi_state == kTcpCloseWait; }

void reset_on_close(const Fd& socket) noexcept {
  const linger none{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

std::optional<Headroom> headroom_of(const Fd& socket) noexcept {
  const size_t in_flight = unacknowledged_bytes(socket);
  const tcp_info info = info_of(socket);
  if (info.tcpi_notsent_bytes != 0) return std::nullopt;
  const auto left = [](size_t limit, size_t used) { return limit - std::min(limit, used); };
  const Headroom room{left(info.tcpi_snd_wnd, in_flight), left(info.tcpi_snd_cwnd, info.tcpi_unacked)};
  // Only a probe reopens a window whose update was lost, and the kernel probes only for data that waits.
  return in_flight != 0 ? room : Headroom{std::max(room.bytes, kKiB), std::max<size_t>(room.packets, 1)};
}

bool is_silent(const Fd& socket, std::chrono::seconds timeout) noexcept {
  const tcp_info info = info_of(socket);
  // The last answer may be old because we have not asked since. An answer clears both counts, and the latest
  // question may still be on its way.
  const bool unanswered = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 3;
  return unanswered && milliseconds(info.tcpi_last_ack_recv) >= timeout;
}

}  // namespace rdmo::tcp
