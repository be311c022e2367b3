// SPDX-License-Identifier: BSD-2-Clause
#include "messaging/host.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>

namespace rdmo::test::messaging {
namespace {

LogCapture* active_capture = nullptr;

template <class SocketAddress>
Address bytes_of_socket_address(const SocketAddress& value) {
  Address address;
  address.size = sizeof value;
  std::memcpy(address.bytes.data(), &value, sizeof value);
  return address;
}

Address ipv6_loopback() {
  sockaddr_in6 loopback{};
  loopback.sin6_family = AF_INET6;
  loopback.sin6_addr = in6addr_loopback;
  return bytes_of_socket_address(loopback);
}

Address interface_address(int socket) {
  const char* name = std::getenv("FI_RDMO_IFACE");
  ifreq request{};
  std::strncpy(request.ifr_name, name != nullptr ? name : "lo", IFNAMSIZ - 1);
  if (ioctl(socket, SIOCGIFADDR, &request) != 0) fail("FI_RDMO_IFACE has no IPv4 address");
  return bytes_of_socket_address(request.ifr_addr);
}

sockaddr* as_sockaddr(Address& address) { return reinterpret_cast<sockaddr*>(address.bytes.data()); }

bool is_asleep(pid_t task) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(task) + "/stat"), line);
  const size_t name_end = line.rfind(')');
  return name_end != std::string::npos && line.compare(name_end, 3, ") S") == 0;
}

double seconds_on(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) fail("cannot read a clock");
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

// A socket that is bound and never listens holds the port. SO_REUSEADDR lets the provider's share it.
Service::Service(int family) : socket_(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  socket_address_ = family == AF_INET ? interface_address(socket_) : ipv6_loopback();
  sockaddr* address = as_sockaddr(socket_address_);
  auto length = static_cast<socklen_t>(socket_address_.size);
  const int on = 1;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> service{};
  if (bind(socket_, address, length) != 0 || getsockname(socket_, address, &length) != 0 ||
      setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      getnameinfo(address, length, host.data(), host.size(), service.data(), service.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    fail("cannot reserve a port");
  node_ = host.data();
  port_ = service.data();
}

Service::~Service() { close(socket_); }

Info Service::resolve(uint64_t flags, const Options& options) const {
  const ScopedSettings in_force(options.settings);
  fi_info* found = nullptr;
  check(fi_getinfo(options.api_version, node(), port(), flags, make_hints(options).get(), &found));
  return Info(found);
}

Options Service::serving(Options options) const {
  const std::shared_ptr<fi_info> source = resolve(FI_SOURCE, options);
  if (source->src_addr == nullptr) fail("FI_SOURCE gave no source address");
  options.hints = [source, others = options.hints](fi_info& hints) {
    if (others) others(hints);
    hints.addr_format = source->addr_format;
    hints.src_addrlen = source->src_addrlen;
    hints.src_addr = std::memcpy(std::malloc(source->src_addrlen), source->src_addr, source->src_addrlen);
  };
  return options;
}

fi_addr_t Service::insert_into(Node& client) const {
  fi_addr_t inserted = FI_ADDR_NOTAVAIL;
  if (fi_av_insertsvc(client.av, node(), port(), &inserted, 0, nullptr) != 1) fail("fi_av_insertsvc failed");
  return inserted;
}

bool has_ipv6_loopback() {
  const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  Address loopback = ipv6_loopback();
  const bool bound = bind(probe, as_sockaddr(loopback), static_cast<socklen_t>(loopback.size)) == 0;
  close(probe);
  return bound;
}

std::jthread start_thread(std::function<void()> body) {
  return std::jthread([run = std::move(body)] {
    try {
      run();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "in a thread: " << error.what();
    }
  });
}

Sleeper::Sleeper(std::function<void()> body, Where where)
    : thread_(start_thread([this, run = std::move(body)] {
        id_ = gettid();
        run();
        finished_ = true;
      })) {
  wait_until([&] { return finished_ || (id_ != 0 && is_asleep(id_)); }, where);
  if (finished_) fail("the call returned without waiting", where);
}

void Sleeper::join(Where where) {
  wait_until([&] { return finished(); }, where);
  thread_.join();
}

void await_sleep(pid_t process, Where where) {
  wait_until([&] { return is_asleep(process); }, where);
}

double cpu_share(pid_t process, double limit) {
  constexpr auto kStep = std::chrono::milliseconds(200);
  constexpr int kMostSteps = 100;
  clockid_t clock{};
  if (clock_getcpuclockid(process, &clock) != 0) fail("the process has no CPU clock");
  const double cpu_before = seconds_on(clock);
  const double wall_before = seconds_on(CLOCK_MONOTONIC);
  double share = 1;
  for (int step = 0; step < kMostSteps && share >= limit; ++step) {
    std::this_thread::sleep_for(kStep);
    share = (seconds_on(clock) - cpu_before) / (seconds_on(CLOCK_MONOTONIC) - wall_before);
  }
  return share;
}

std::set<int> numbers_in(const char* directory) {
  DIR* listing = opendir(directory);
  if (listing == nullptr) fail(std::string("cannot list ") + directory);
  std::set<int> numbers;
  while (const dirent* entry = readdir(listing)) {
    if (entry->d_name[0] != '.') numbers.insert(std::stoi(entry->d_name));
  }
  closedir(listing);
  return numbers;
}

std::set<int> open_descriptors() {
  std::set<int> descriptors = numbers_in("/proc/self/fd");
  // One of them was the listing's own.
  std::erase_if(descriptors, [](int fd) { return fcntl(fd, F_GETFD) < 0; });
  return descriptors;
}

LogCapture::LogCapture(fi_log_level level) : level_(level) {
  ops_.enabled = [](const fi_provider* provider, fi_log_level line_level, fi_log_subsys, uint64_t) -> int {
    return static_cast<int>(std::strcmp(provider->name, "rdmo") == 0 && line_level <= active_capture->level_);
  };
  ops_.log = [](const fi_provider*, fi_log_level, fi_log_subsys, const char*, int, const char* line) {
    active_capture->text_ += line;
  };
  logging_.ops = &ops_;
  active_capture = this;
  check(fi_import_log(FI_VERSION(1, 17), 0, &logging_));
}

LogCapture::~LogCapture() {
  fi_close(&logging_.fid);
  active_capture = nullptr;
}

testing::AssertionResult LogCapture::mentions(const std::string& word) const {
  if (text_.find(word) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the log does not say " << word << ":\n" << text_;
}

}  // namespace rdmo::test::messaging
