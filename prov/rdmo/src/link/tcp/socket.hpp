// The system calls on TCP sockets. None blocks or raises a signal.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

#include "base/bytes.hpp"
#include "link/link.hpp"
#include "os/fd.hpp"
#include "os/net.hpp"

namespace rdmo::tcp {

// Binds a socket to `where`, and replaces a port of zero by the one that was chosen. Throws.
Fd bind_socket(NetAddress& where);
// As bind_socket, with a port of `ports`. The socket listens already, since only that makes the port its own.
Fd listen_in_range(NetAddress& where, const PortRange& ports);
// Starts to connect, and gives up after `timeout`. Empty if the kernel lacks the family of `peer`. Throws.
Fd connect_socket(const NetAddress& peer, std::chrono::seconds timeout);
// For a socket that has been connected or accepted: no delay, and keepalive that gives up after `timeout`.
void tune_socket(const Fd& socket, std::chrono::seconds timeout) noexcept;
// Marks the socket's packets, in either family.
void set_dscp(const Fd& socket, uint8_t dscp) noexcept;

// These return a count or a negative errno. The end of the stream is -ECONNRESET. `rest` has at most
// kMaxBodyRuns buffers.
ssize_t send_some(const Fd& socket, Bytes first, std::span<const iovec> rest = {},
                  bool corks = false) noexcept;
// Sends what the kernel holds because of `corks`.
void send_corked(const Fd& socket) noexcept;
ssize_t receive_some(const Fd& socket, MutableBytes to) noexcept;

// Drops what has arrived, since closing on unread input sends a reset, which discards our own unsent data.
// False once the connection has ended.
bool discard_input(const Fd& socket) noexcept;
// What we have sent and the peer's kernel has yet to acknowledge, in bytes.
size_t unacknowledged_bytes(const Fd& socket) noexcept;
inline bool has_unacknowledged(const Fd& socket) noexcept { return unacknowledged_bytes(socket) != 0; }
// Has the peer's kernel acknowledged any data? It does not while its listen queue has no room for us.
bool was_ever_acknowledged(const Fd& socket) noexcept;
// Has the peer closed, with no reset? Then it had read all that its kernel had acknowledged.
bool has_ended_cleanly(const Fd& socket) noexcept;
// Makes closing send a reset.
void reset_on_close(const Fd& socket) noexcept;

// What the kernel would put on the wire at once.
struct Headroom {
  size_t bytes = 0;
  size_t packets = 0;
};
// Empty if the kernel is holding data back already.
std::optional<Headroom> headroom_of(const Fd& socket) noexcept;

// Has the peer's kernel left our packets unanswered for `timeout`? Keepalive tells that only of an idle
// connection.
bool is_silent(const Fd& socket, std::chrono::seconds timeout) noexcept;

}  // namespace rdmo::tcp
