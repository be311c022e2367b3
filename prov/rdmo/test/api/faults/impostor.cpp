// SPDX-License-Identifier: BSD-2-Clause
// The only test of the API that includes the provider's headers: for their layouts, the ring and the
// handshake.
#include "faults/impostor.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "faults/gauges.hpp"
#include "link/shm/ring.hpp"
#include "link/tcp/format.hpp"
#include "wire/handshake.hpp"
#include "wire/request.hpp"

namespace rdmo::test::faults {
namespace {

Bytes bytes_from(rdmo::Bytes bytes) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  return {start, start + bytes.size()};
}

template <class... Parts>
Bytes joined(const Bytes& rest, const Parts&... parts) {
  Bytes whole;
  for (const rdmo::Bytes part : {bytes_of(parts)...}) {
    const auto* start = reinterpret_cast<const uint8_t*>(part.data());
    whole.insert(whole.end(), start, start + part.size());
  }
  whole.insert(whole.end(), rest.begin(), rest.end());
  return whole;
}

void pass_memory(int socket, uint8_t version, int memory) {
  iovec part{&version, sizeof version};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof memory)> control{};
  msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_len = CMSG_LEN(sizeof memory);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  store(CMSG_DATA(rights), memory);
  // It may have been dropped already.
  sendmsg(socket, &message, MSG_NOSIGNAL);
}

}  // namespace

Door Door::port_of(const Address& endpoint, bool of_worker) {
  const auto parsed = load<rdmo::Address>(endpoint.bytes.data());
  const NetAddress& place = of_worker ? parsed.worker : parsed.target;
  sockaddr_in6 six{AF_INET6, htons(place.port), 0, load<in6_addr>(place.ip.data()), 0};
  Door door;
  if (IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
    store(&door.address, sockaddr_in{AF_INET, six.sin6_port, load<in_addr>(&place.ip[12]), {}});
  } else {
    store(&door.address, six);
  }
  door.length = sizeof six;
  return door;
}

Door Door::unix_socket(const std::string& abstract_name) {
  sockaddr_un name{AF_UNIX, {}};
  const size_t length = abstract_name.copy(&name.sun_path[1], sizeof name.sun_path - 1, 1);
  Door door;
  store(&door.address, name);
  door.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return door;
}

Door Door::of(pid_t process, const Address& endpoint) {
  if (!on_link("shm")) return port_of(endpoint);
  std::set<std::string> names = unix_socket_names(process);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("@rdmo-"); });
  if (names.size() != 1) fail("the process has " + std::to_string(names.size()) + " endpoints");
  return unix_socket(*names.begin());
}

struct Impostor::Rings {
  explicit Rings(int memory)
      : layout(static_cast<shm::Layout*>(
            mmap(nullptr, sizeof *layout, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0))),
        writer(*layout, 0),
        reader(*layout, 0) {
    if (layout == MAP_FAILED) fail("mmap failed");
  }
  ~Rings() { munmap(layout, sizeof *layout); }

  shm::Layout* layout;
  shm::RingWriter writer;
  shm::RingReader reader;
};

Impostor::Impostor(const Door& door)
    : socket_(socket(door.address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0)), is_unix_(door.is_unix()) {
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&door.address), door.length) == 0) return;
  const std::string why = std::generic_category().message(errno);
  close(socket_);
  fail("cannot connect: " + why);
}

Impostor::~Impostor() {
  // A reset, so that thousands of ports are not left waiting.
  const linger abruptly{1, 0};
  setsockopt(socket_, SOL_SOCKET, SO_LINGER, &abruptly, sizeof abruptly);
  close(socket_);
}

void Impostor::begin(Flaw flaw) {
  const uint8_t newer = flaw == Flaw::kVersion ? 1 : 0;
  if (!is_unix_) {
    tcp::Preamble preamble;
    preamble.version += newer;
    if (on_link("verbs")) preamble.link = LinkKind::kVerbs;
    if (on_link("ucx")) preamble.link = LinkKind::kUcx;
    return send_raw(joined({}, preamble));
  }
  const int memory = memfd_create("impostor", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (ftruncate(memory, flaw == Flaw::kWrongSize ? 4096 : sizeof(shm::Layout)) != 0)
    fail("cannot make a memfd");
  if (flaw != Flaw::kUnsealed) fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK);
  if (flaw == Flaw::kNone) rings_ = std::make_unique<Rings>(memory);
  pass_memory(socket_, shm::kLayoutVersion + newer, memory);
  close(memory);
}

void Impostor::send_raw(const Bytes& bytes) { send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

void Impostor::send_frame(const Bytes& frame) {
  if (!is_unix_) {
    Bytes record = joined(frame, tcp::RecordHeader{static_cast<uint32_t>(frame.size()), 0});
    record.resize(tcp::record_bytes(frame.size()));
    return send_raw(record);
  }
  std::memcpy(rings_->writer.reserve(frame.size()), frame.data(), frame.size());
  rings_->writer.commit(frame.size());
}

void Impostor::send_bad_record() {
  if (!is_unix_) return send_raw(joined({}, tcp::RecordHeader{kMaxFrameBytes + 1, 0}));
  rings_->writer.commit(kMaxFrameBytes + 1);
}

Bytes Impostor::receive_frame() {
  if (is_unix_) {
    wait_until([&] { return rings_->reader.peek() != 0; });
    return bytes_from(rings_->reader.take(rings_->reader.peek()));
  }
  const auto receive = [&](size_t count) {
    Bytes bytes(count);
    wait_until(
        [&] { return recv(socket_, bytes.data(), count, MSG_PEEK | MSG_DONTWAIT) == std::ssize(bytes); });
    recv(socket_, bytes.data(), count, 0);
    return bytes;
  };
  const size_t length = load<tcp::RecordHeader>(receive(sizeof(tcp::RecordHeader)).data()).frame_bytes;
  Bytes frame = receive(tcp::record_bytes(length) - sizeof(tcp::RecordHeader));
  frame.resize(length);
  return frame;
}

void Impostor::greet(const Address& endpoint, Greeting greeting) {
  Identity identity{1, load<rdmo::Address>(endpoint.bytes.data())};
  Handshake::Credentials credentials{.secret = identity.address.secret};
  identity.address.secret.front() ^= 1;
  if (greeting == Greeting::kWrongSecret) credentials.secret.back() ^= 1;
  Handshake handshake(rdmo::Party::kDialler, credentials, identity, {1});
  HelloFrame hello = handshake.hello();
  if (greeting == Greeting::kOtherVersion) ++hello.version;
  send_frame(joined({}, hello));
  if (greeting == Greeting::kOtherVersion) return;
  const auto step = [&] {
    const Bytes frame = receive_frame();
    return handshake.on_frame(std::as_bytes(std::span(frame)));
  };
  send_frame(bytes_from(step().reply));
  if (greeting == Greeting::kSound && step().outcome != Handshake::Outcome::kProved)
    fail("no Welcome has come");
}

bool Impostor::was_dropped() const {
  pollfd entry{socket_, POLLRDHUP, 0};
  return poll(&entry, 1, 0) > 0;
}

Bytes message_frame(const Bytes& data) {
  return joined(data, MessageHeader{FrameType::kEager, 0, 0, 0, 0, 0});
}

Bytes write_frame(Remote at, const Bytes& data) {
  return joined(data, RequestHeader{FrameType::kRequest, rdmo::Verb::kWrite, 0, 0, 0, 0, 0, 1, 0},
                rdmo::Piece{at.addr, data.size(), at.key});
}

}  // namespace rdmo::test::faults
