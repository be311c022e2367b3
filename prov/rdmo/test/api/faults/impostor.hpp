// SPDX-License-Identifier: BSD-2-Clause
// A caller that is no rdmo, for the sockets of an endpoint or a worker that the test has started.
#pragma once

#include <sys/socket.h>

#include "harness/harness.hpp"

namespace rdmo::test::faults {

// Where something listens.
struct Door {
  // The TCP port in an endpoint's address, or that of its worker.
  static Door port_of(const Address& endpoint, bool of_worker = false);
  static Door unix_socket(const std::string& abstract_name);
  // The one for the link under test, of a process with one endpoint and no worker.
  static Door of(pid_t process, const Address& endpoint);

  [[nodiscard]] bool is_unix() const { return address.ss_family == AF_UNIX; }

  sockaddr_storage address{};
  socklen_t length = 0;
};

enum class Greeting : uint8_t { kSound, kOtherVersion, kWrongSecret };

class Impostor {
 public:
  // Connects, and says nothing.
  explicit Impostor(const Door& door);
  Impostor(const Impostor&) = delete;
  Impostor& operator=(const Impostor&) = delete;
  ~Impostor();

  // How the link's own set-up goes wrong.
  enum class Flaw : uint8_t { kNone, kVersion, kUnsealed, kWrongSize };
  // Sends TCP's preamble, or passes shared memory.
  void begin(Flaw flaw = Flaw::kNone);
  void send_raw(const Bytes& bytes);
  // After begin.
  void send_frame(const Bytes& frame);
  // A record whose length no frame has.
  void send_bad_record();
  // The handshake, as far as it gets.
  void greet(const Address& endpoint, Greeting greeting);

  [[nodiscard]] bool was_dropped() const;

 private:
  struct Rings;

  Bytes receive_frame();

  int socket_;
  bool is_unix_;
  std::unique_ptr<Rings> rings_;
};

Bytes message_frame(const Bytes& data);
Bytes write_frame(Remote at, const Bytes& data);

}  // namespace rdmo::test::faults
