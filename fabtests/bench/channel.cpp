// SPDX-License-Identifier: BSD-2-Clause
#include "channel.hpp"

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <system_error>

namespace bench {

Channel::~Channel() {
  if (fd_ >= 0) close(fd_);
}

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> fds{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  return {Channel(fds[0]), Channel(fds[1])};
}

std::vector<std::byte> Channel::exchange(const std::vector<std::byte>& ours) const {
  constexpr uint64_t kMaxAddressBytes = 65536;
  send<uint64_t>(ours.size());
  write(ours.data(), ours.size());
  const auto size = receive<uint64_t>();
  if (size == 0 || size > kMaxAddressBytes) throw std::runtime_error("the partner sent no usable address");
  std::vector<std::byte> theirs(size);
  read(theirs.data(), size, {});
  return theirs;
}

void Channel::meet(const Progress& progress) const {
  send('m');
  if (receive<char>(progress) != 'm') throw std::runtime_error("the partner is out of step");
}

void Channel::write(const void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t sent = ::send(fd_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
    if (sent >= 0) {
      done += sent;
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "writing to the control socket");
    }
  }
}

void Channel::read(void* data, size_t size, const Progress& progress) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = recv(fd_, static_cast<char*>(data) + done, size - done, progress ? MSG_DONTWAIT : 0);
    if (got > 0) {
      done += got;
    } else if (got == 0) {
      throw std::runtime_error("the control socket closed early");
    } else if (errno == EAGAIN && progress) {
      progress();
      sched_yield();
    } else if (errno == EAGAIN) {
      throw std::runtime_error("the control socket stayed silent");
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "reading the control socket");
    }
  }
}

}  // namespace bench
