// SPDX-License-Identifier: BSD-2-Clause
#include "network/sandbox.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <filesystem>

#include "faults/namespaces.hpp"

namespace rdmo::test::network {
namespace {

// Where an address has its IP address and its port; see docs/formats.md.
constexpr size_t kIpAt = 4;
constexpr size_t kPortAt = 20;
// In a sandbox, this directory is empty and writable.
constexpr const char* kClasses = "/sys/class";

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path) << text << '\n' << std::flush)) fail("cannot write " + path.string());
}

void await_carrier(const std::string& name) {
  const int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  wait_until([&] {
    return usleep(200) == 0 && ioctl(probe, SIOCGIFFLAGS, &request) == 0 &&
           (request.ifr_flags & IFF_RUNNING) != 0;
  });
  close(probe);
}

// The commands for one end of a new veth pair.
std::string veth(const std::string& name) {
  return "link add name " + name + " type veth peer name to-" + name + "\nlink set to-" + name +
         " up\nlink set " + name + " up\n";
}

}  // namespace

void in_sandbox(const std::function<void()>& body) {
  Peer child([&](Channel& parent) {
    const bool entered = faults::enter_namespaces(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS);
    parent.send(entered);
    if (!entered) return;
    if (mount("tmpfs", kClasses, "tmpfs", 0, nullptr) != 0) fail("cannot hide the host's devices");
    ip("link set lo up");
    const ScopedSettings defaults(Settings{{"FI_RDMO_IFACE", ""}, {"FI_RDMO_LINKS", "shm,tcp"}});
    body();
  });
  if (!child.receive<bool>()) GTEST_SKIP() << "this user cannot make namespaces";
  child.join();
}

void ip(const std::string& commands) {
  // NOLINTNEXTLINE(cert-env33-c): the command is a constant.
  FILE* program = popen("PATH=$PATH:/usr/sbin:/sbin exec ip -batch -", "we");
  if (program == nullptr || std::fputs((commands + "\n").c_str(), program) < 0 || pclose(program) != 0)
    fail("ip(8) has failed on: " + commands);
}

void add_interface(const std::string& name, const std::vector<std::string>& addresses) {
  std::string commands = veth(name);
  for (const std::string& address : addresses) {
    commands.append("address add ").append(address).append(" dev ").append(name);
    commands += address.find(':') != std::string::npos ? " nodad\n" : "\n";
  }
  ip(commands);
  await_carrier(name);
}

void add_decoys() {
  ip("address add 192.0.2.53/32 dev lo\naddress add 192.0.2.54/32 dev lo label lo:1");
  // Only its driver tells what this one is.
  ip("link add name guests type bridge\nlink set guests up\naddress add 192.168.122.1/24 dev guests\n" +
     veth("guest") + "link set guest master guests");
  add_interface("docker0", {"172.17.0.1/16"});
  add_interface("idrac", {"169.254.1.2/16"});
  add_interface("tun0", {"10.8.0.2/24"});
  await_carrier("guests");
}

void add_rdma_port(const std::string& interface, const std::string& link_layer, int gbps,
                   const std::string& state) {
  const auto device = std::filesystem::path(kClasses) / "infiniband" / ("nic_" + interface);
  write_file(device / "ports/1/state", state);
  write_file(device / "ports/1/link_layer", link_layer);
  write_file(device / "ports/1/rate", std::to_string(gbps) + " Gb/sec (4X)");
  write_file(device / "device/uevent", "PCI_SLOT_NAME=0000:3b:00.0");
  if (link_layer != "Ethernet") return write_file(device / "device/net" / interface / "dev_port", "0");
  write_file(device / "ports/1/gid_attrs/types/3", "RoCE v2");
  write_file(device / "ports/1/gid_attrs/ndevs/3", interface);
}

void set_names(const std::string& host_name, const std::string& hosts) {
  const auto replace = [](const std::string& name, const std::string& text) {
    const auto file = std::filesystem::path(kClasses) / name;
    write_file(file, text);
    return mount(file.c_str(), ("/etc/" + name).c_str(), nullptr, MS_BIND, nullptr) == 0;
  };
  if (sethostname(host_name.data(), host_name.size()) != 0 || !replace("hosts", hosts))
    fail("cannot set the host's names");
  (void)replace("nsswitch.conf", "hosts: files");  // Some systems have none.
}

std::string host_in(const void* address) {
  in6_addr ip{};
  std::memcpy(&ip, static_cast<const uint8_t*>(address) + kIpAt, sizeof ip);
  std::array<char, INET6_ADDRSTRLEN> text{};
  const std::string host = inet_ntop(AF_INET6, &ip, text.data(), text.size());
  constexpr std::string_view kMapped = "::ffff:";
  return host.starts_with(kMapped) ? host.substr(kMapped.size()) : host;
}

uint16_t port_of(const Node& node) {
  uint16_t port = 0;
  std::memcpy(&port, &node.address().bytes[kPortAt], sizeof port);
  return port;
}

Options serving(const char* node, const char* service, Options options) {
  const ScopedSettings in_force(options.settings);
  fi_info* found = nullptr;
  check(fi_getinfo(options.api_version, node, service, FI_SOURCE, make_hints(options).get(), &found));
  options.hints = [source = std::shared_ptr<fi_info>(Info(found)), others = options.hints](fi_info& hints) {
    if (others) others(hints);
    hints.addr_format = source->addr_format;
    hints.src_addrlen = source->src_addrlen;
    hints.src_addr = std::memcpy(std::malloc(source->src_addrlen), source->src_addr, source->src_addrlen);
  };
  return options;
}

std::string link_to(Node& server, const char* node, const char* service, const std::string& links) {
  Node client({.settings = {{"FI_RDMO_LINKS", links}}, .stats = true});
  fi_addr_t to = FI_ADDR_NOTAVAIL;
  if (fi_av_insertsvc(client.av, node, service, &to, 0, nullptr) != 1) fail("fi_av_insertsvc failed");
  messaging::Buffer out(8, 1);
  messaging::Buffer in(8);
  messaging::post_send(client, to, out, {.flags = FI_DELIVERY_COMPLETE});
  const bool arrived = client.wait_tx().err == 0;
  const Stats counts = client.close_for_stats();
  if (!arrived) return "refused";
  messaging::post_recv(server, in);
  server.rx_ok();
  EXPECT_TRUE(in.holds(8, 1));
  return counts.at("shm") != 0 ? "shm" : "tcp";
}

}  // namespace rdmo::test::network
