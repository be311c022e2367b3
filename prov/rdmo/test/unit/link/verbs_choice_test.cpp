// SPDX-License-Identifier: BSD-2-Clause
// Which port each kind of host gets, from a sysfs of our making and fake devices.
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "link/verbs/local_port.hpp"
#include "os/error.hpp"
#include "os/port_choice.hpp"
#include "verbs_harness.hpp"
#include "warnings.hpp"

namespace rdmo::test {
namespace {

class VerbsChoice : public testing::Test {
 protected:
  struct Port {
    std::string device;
    std::string layer;
    int gbps;
    std::string interface {};
    std::string state = "4: ACTIVE";
    std::string gid = "0000:0000:0000:0000:0000:ffff:0a00:0001";
    bool is_near = true;
  };

  VerbsChoice() {
    std::string name = testing::TempDir() + "rdmo-sysfs-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw_errno("mkdtemp");
    root_ = name;
  }
  ~VerbsChoice() override { std::filesystem::remove_all(root_); }

  void add(const Port& port) {
    const auto write = [&](const std::string& file, const std::string& text) {
      const std::filesystem::path path = root_ / port.device / file;
      std::filesystem::create_directories(path.parent_path());
      std::ofstream(path) << text << '\n';
    };
    write("ports/1/state", port.state);
    write("ports/1/link_layer", port.layer);
    write("ports/1/rate", std::to_string(port.gbps) + " Gb/sec (4X)");
    write("device/uevent", "DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:3b:00.0");
    write("device/local_cpulist", port.is_near ? "8000," + std::to_string(sched_getcpu()) : "8000-8001,8100");
    if (port.layer != "Ethernet")
      return port.interface.empty() ? void() : write("device/net/" + port.interface + "/dev_port", "0");
    write("ports/1/gid_attrs/types/0", "IB/RoCE v1");
    write("ports/1/gid_attrs/types/3", "RoCE v2");
    write("ports/1/gid_attrs/ndevs/3", port.interface);
    write("ports/1/gids/3", port.gid);
  }

  // The device that an endpoint opens, or "none".
  std::string chosen() {
    std::string opened;
    verbs::Adapters adapters({[&] { return list_rdma_ports(root_); },
                              [&](const RdmaPort& port) {
                                if (port.device == broken_) throw Error(EACCES, "ibv_open_device: denied");
                                opened = port.device;
                                return fabric_.make_device();
                              }});
    return adapters.open(settings_, {}, 0) ? opened : "none";
  }

  // The devices that so many processes would take, with their addresses on that interface.
  std::set<std::string> spread(const std::string& interface) {
    std::set<std::string> devices;
    for (uint64_t turn = 0; turn < 8; ++turn)
      devices.insert(rank_ports(list_rdma_ports(root_), settings_, interface, turn).front().port.device);
    return devices;
  }

  void expect_one_warning(const std::string& words) {
    const std::vector<std::string> lines = warnings_.take();
    ASSERT_EQ(lines.size(), 1U) << testing::PrintToString(lines);
    EXPECT_NE(lines[0].find(words), std::string::npos) << lines[0];
  }

  verbs::LocalPort local_port() { return verbs::query_local_port(*fabric_.make_device(), settings_, bound_); }

  std::filesystem::path root_;
  Settings settings_;
  NetAddress bound_;
  FakeFabric fabric_;
  std::string broken_;
  Warnings warnings_;
};

using Names = std::set<std::string>;

TEST_F(VerbsChoice, ARoceNicIsFoundBehindAManagementInterface) {
  add({"mlx5_0", "Ethernet", 100, "ens2"});
  EXPECT_EQ(chosen(), "mlx5_0");
  settings_.iface = "eno1";
  EXPECT_EQ(chosen(), "mlx5_0");
  EXPECT_TRUE(warnings_.take().empty());
  const RdmaPort port = list_rdma_ports(root_).front();
  EXPECT_TRUE(port.pci == "0000:3b:00.0" && port.driver == "mlx5_core");
}

TEST_F(VerbsChoice, InfiniBandWinsOverAManagementPortWithRoce) {
  add({"mlx5_0", "Ethernet", 25, "eno1"});
  add({"mlx5_1", "InfiniBand", 200});
  EXPECT_EQ(spread("eno1"), Names{"mlx5_1"});
  EXPECT_EQ(chosen(), "mlx5_1");
  EXPECT_TRUE(warnings_.take().empty());
  settings_.iface = "eno1";
  EXPECT_EQ(chosen(), "mlx5_0");
  expect_one_warning("mlx5_1:1 is not used: the interface eno1 selects another");
  settings_.devices = {"mlx5_1:1"};
  EXPECT_EQ(chosen(), "mlx5_1");
}

TEST_F(VerbsChoice, ProcessesSpreadOverTheNearestOfFourHcas) {
  add({.device = "mlx5_0", .layer = "InfiniBand", .gbps = 200, .interface = "ib0", .is_near = false});
  add({.device = "mlx5_1", .layer = "InfiniBand", .gbps = 200, .is_near = false});
  add({"mlx5_2", "InfiniBand", 200});
  add({"mlx5_3", "InfiniBand", 200});
  EXPECT_EQ(spread("ib0"), (Names{"mlx5_2", "mlx5_3"}));
  EXPECT_TRUE(spread("ib0").contains(chosen()));
  settings_.devices = {"mlx5_0", "mlx5_1:1", "mlx5_2:2"};
  EXPECT_EQ(spread("ib0"), (Names{"mlx5_0", "mlx5_1"}));
  (void)chosen();
  expect_one_warning("mlx5_2:2 is not used: FI_RDMO_DEVICE names it");
}

TEST_F(VerbsChoice, InfiniBandNeedsNoIpInterface) {
  add({"mlx5_0", "InfiniBand", 100});
  settings_.iface = "eno1";
  EXPECT_EQ(chosen(), "mlx5_0");
  settings_.iface = "lo";
  EXPECT_EQ(chosen(), "none");
  EXPECT_TRUE(warnings_.take().empty());
}

TEST_F(VerbsChoice, ADeviceWithoutSharedReceiveQueuesIsTaken) {
  add({"ionic_0", "Ethernet", 200, "enp1"});
  fabric_.max_receives = 0;
  EXPECT_EQ(chosen(), "ionic_0");
}

TEST_F(VerbsChoice, ARoceRailFollowsTheAddressAndOneWithoutAnAddressComesLast) {
  add({"mlx5_0", "Ethernet", 100, "ens1"});
  add({"mlx5_1", "Ethernet", 100, "ens2"});
  add({.device = "mlx5_2", .layer = "Ethernet", .gbps = 400, .interface = "ens3", .gid = "fe80:0000"});
  EXPECT_EQ(spread("eno1"), (Names{"mlx5_0", "mlx5_1"}));
  EXPECT_EQ(spread("ens2"), Names{"mlx5_1"});
  (void)chosen();
  expect_one_warning("mlx5_2:1 is not used: its interface has no IP address");
}

TEST_F(VerbsChoice, APortThatCannotBeUsedIsExplainedOnce) {
  add({.device = "down_0", .layer = "InfiniBand", .gbps = 400, .state = "2: INIT"});
  EXPECT_EQ(chosen(), "none");
  expect_one_warning("down_0:1 is not used: its state is INIT");
  add({"fast_0", "InfiniBand", 200});
  add({"slow_0", "InfiniBand", 100});
  broken_ = "fast_0";
  EXPECT_EQ(chosen(), "slow_0");
  EXPECT_EQ(chosen(), "slow_0");
  expect_one_warning("fast_0:1 is not used: ibv_open_device: denied");
}

TEST_F(VerbsChoice, ThePartitionIsTheFirstWithFullMembershipOrTheOneThatIsSet) {
  fabric_.port.pkeys = {0x7fff, 0, 0x0012, 0x8034, 0x8012};
  EXPECT_EQ(local_port().pkey_index, 3);
  EXPECT_EQ(local_port().address.pkey, 0x8034);
  settings_.pkey = 0x12;
  EXPECT_EQ(local_port().pkey_index, 4);
  settings_.pkey = 0xffff;
  EXPECT_EQ(local_port().pkey_index, 0);
  settings_.pkey = 0x56;
  EXPECT_THROW(local_port(), Error);
}

TEST_F(VerbsChoice, TheGidAndTheClassesHaveUcxsDefaultsAndASettingEach) {
  EXPECT_TRUE(local_port().traffic_class == 0 && local_port().service_level == 0 && !local_port().global);
  const auto ip = [](const char* text) { return resolve(text, nullptr, AF_UNSPEC, true); };
  fabric_.port.ethernet = true;
  fabric_.port.gids = {{0, ip("fe80::1"), false, 7},    {1, ip("fe80::1"), true, 7},
                       {2, ip("2001:db8::1"), true, 7}, {3, ip("192.0.2.1"), false, 7},
                       {4, ip("192.0.2.1"), true, 7},   {5, ip("192.0.2.9"), true, 8}};
  EXPECT_TRUE(local_port().gid_index == 4 && local_port().traffic_class == 106 && local_port().global);
  bound_ = ip("192.0.2.9");
  EXPECT_EQ(local_port().gid_index, 5);
  settings_.gid_index = 2;
  settings_.traffic_class = 160;
  settings_.service_level = 5;
  EXPECT_TRUE(local_port().gid_index == 2 && local_port().traffic_class == 160 &&
              local_port().service_level == 5);
  settings_.dscp = 26;
  EXPECT_EQ(local_port().traffic_class, 106);
  settings_.gid_index = 6;
  EXPECT_THROW(local_port(), Error);
}

}  // namespace
}  // namespace rdmo::test
