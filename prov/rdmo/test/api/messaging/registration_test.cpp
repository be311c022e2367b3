// SPDX-License-Identifier: BSD-2-Clause
// Registering memory: how it is addressed, whose key it has, and which domain it is in.
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

// FI_MR_BASIC and FI_MR_SCALABLE, whose names newer headers warn about.
constexpr int kLegacyBasic = 1;
constexpr int kLegacyScalable = 2;

Options with_mr_mode(int mode) {
  return {.hints = [mode](fi_info& hints) { hints.domain_attr->mr_mode = mode; }};
}

Owned<fid_mr> register_under(Node& node, Buffer& memory, uint64_t key) {
  fid_mr* mr = nullptr;
  check(fi_mr_reg(node.domain, memory.data(), memory.size(), kRemoteAccess, 0, key, 0, &mr, nullptr));
  return Owned<fid_mr>(mr);
}

// Writes 8 bytes of pattern 1, and returns the error.
int write_word(Node& node, fi_addr_t to, uint64_t address, uint64_t key) {
  Buffer out(8, 1);
  POST(fi_write(node.ep, out.data(), out.size(), nullptr, to, address, key, &out));
  return node.wait_tx().err;
}

uint64_t address_of(Buffer& buffer) { return reinterpret_cast<uintptr_t>(buffer.data()); }

TEST(Registration, ByDefaultAddressesAreOffsetsAndKeysTheCallers) {
  Duo duo;
  EXPECT_EQ(duo.receiver.info->domain_attr->mr_mode, 0);
  for (const uint64_t key : {uint64_t{0}, uint64_t{0xfedc'ba98'7654'3210}}) {
    Buffer memory(64);
    const auto mr = register_under(duo.receiver, memory, key);
    EXPECT_EQ(fi_mr_key(mr.get()), key);
    EXPECT_EQ(write_word(duo.sender, duo.to, address_of(memory), key), FI_EACCES);
    EXPECT_EQ(write_word(duo.sender, duo.to, 0, key), 0);
    EXPECT_TRUE(memory.holds(8, 1));
  }
}

// A program that opens its domain with these modes gets them, whether or not fi_getinfo asked for them.
void use_virtual_addresses_and_provider_keys(int mode) {
  Node sender;
  const Info info = query(make_hints(with_mr_mode(mode)).get());
  ASSERT_NE(info, nullptr);
  if (mode != kLegacyBasic) info->domain_attr->mr_mode = mode;
  ASSERT_EQ(info->domain_attr->mr_mode, mode);
  fid_domain* opened = nullptr;
  check(fi_domain(sender.fabric, info.get(), &opened, nullptr));
  const Owned<fid_domain> domain(opened);
  const auto cq = open_cq(opened);
  const auto av = open_av(opened);
  const auto ep = open_bare_endpoint(opened, info.get());
  check(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
  check(fi_ep_bind(ep.get(), &av->fid, 0));
  check(fi_enable(ep.get()));
  const fi_addr_t to = sender.insert(name_of(ep.get()));

  Buffers memory;
  std::array<Owned<fid_mr>, 2> regions;
  for (auto& region : regions) {
    fid_mr* mr = nullptr;
    check(fi_mr_reg(opened, memory.emplace_back(64).data(), 64, kRemoteAccess, 0, 7, 0, &mr, nullptr));
    region.reset(mr);
  }
  const uint64_t key = fi_mr_key(regions[1].get());
  EXPECT_NE(key, fi_mr_key(regions[0].get()));
  Buffer out(8, 1);
  for (const uint64_t address : {uint64_t{0}, address_of(memory[0]), address_of(memory[1])}) {
    POST(fi_write(sender.ep, out.data(), 8, nullptr, to, address, key, nullptr));
    std::optional<Completion> entry;
    wait_until([&] { return !poll_cq(cq.get()) && (entry = poll_cq(sender.tx_cq)); });
    EXPECT_EQ(entry.value_or(Completion{}).err, address == address_of(memory[1]) ? 0 : FI_EACCES);
  }
  EXPECT_TRUE(memory[0].untouched());
  EXPECT_TRUE(memory[1].holds(8, 1));
}

TEST(Registration, VirtualAddressesAndProviderKeys) {
  use_virtual_addresses_and_provider_keys(FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
}

TEST(Registration, TheModesOfOldPrograms) {
  use_virtual_addresses_and_provider_keys(kLegacyBasic);
  const Info scalable = query(make_hints(with_mr_mode(kLegacyScalable)).get());
  ASSERT_NE(scalable, nullptr);
  EXPECT_EQ(scalable->domain_attr->mr_mode & ~kLegacyScalable, 0);
}

TEST(Registration, AKeyIsTakenUntilItsRegionCloses) {
  Duo duo;
  Buffer first(64);
  Buffer second(64);
  auto mr = register_under(duo.receiver, first, 9);
  fid_mr* refused = nullptr;
  EXPECT_EQ(fi_mr_reg(duo.receiver.domain, second.data(), 64, kRemoteAccess, 0, 9, 0, &refused, nullptr),
            -FI_ENOKEY);
  EXPECT_EQ(write_word(duo.sender, duo.to, 0, 9), 0);
  mr.reset();
  EXPECT_EQ(write_word(duo.sender, duo.to, 8, 9), FI_EACCES);
  mr = register_under(duo.receiver, second, 9);
  EXPECT_EQ(write_word(duo.sender, duo.to, 0, 9), 0);
  EXPECT_TRUE(first.holds(8, 1));
  EXPECT_TRUE(second.holds(8, 1));
}

TEST(Registration, KeysBelongToADomainAndAllItsEndpoints) {
  Duo duo;
  Node sibling(duo.receiver, {});
  Node foreign;
  Buffer ours(64);
  Buffer theirs(64);
  const auto our_mr = register_under(duo.receiver, ours, 3);
  const fi_addr_t to_foreign = duo.sender.insert(foreign.address());
  EXPECT_EQ(write_word(duo.sender, to_foreign, 0, 3), FI_EACCES);

  const auto their_mr = register_under(foreign, theirs, 3);
  EXPECT_EQ(write_word(duo.sender, to_foreign, 0, 3), 0);
  EXPECT_TRUE(theirs.holds(8, 1));
  EXPECT_TRUE(ours.untouched());
  EXPECT_EQ(write_word(duo.sender, duo.sender.insert(sibling.address()), 0, 3), 0);
  EXPECT_TRUE(ours.holds(8, 1));
}

TEST(Registration, EveryFormGivesAWorkingRegion) {
  Duo duo;
  Buffer by_vector(64);
  Buffer by_attributes(64);
  iovec iov{by_vector.data(), by_vector.size()};
  fid_mr* mr = nullptr;
  check(fi_mr_regv(duo.receiver.domain, &iov, 1, FI_REMOTE_WRITE, 0, 1, 0, &mr, &by_vector));
  const Owned<fid_mr> first(mr);
  EXPECT_EQ(mr->fid.context, &by_vector);

  iov.iov_base = by_attributes.data();
  fi_mr_attr attr{};
  attr.mr_iov = &iov;
  attr.iov_count = 1;
  attr.access = FI_REMOTE_WRITE;
  attr.requested_key = 2;
  check(fi_mr_regattr(duo.receiver.domain, &attr, 0, &mr));
  const Owned<fid_mr> second(mr);

  for (const uint64_t key : {1, 2}) EXPECT_EQ(write_word(duo.sender, duo.to, 0, key), 0);
  EXPECT_TRUE(by_vector.holds(8, 1));
  EXPECT_TRUE(by_attributes.holds(8, 1));
}

TEST(Registration, MessagesMayComeWithDescriptors) {
  Duo duo;
  const Region out(duo.sender, kRendezvousBytes + 8, FI_SEND);
  const Region in(duo.receiver, kRendezvousBytes + 8, FI_RECV);
  for (const size_t size : kProtocolSizes) {
    fill_pattern(out.data() + 3, size, size);
    POST(fi_recv(duo.receiver.ep, in.data() + 5, size, in.desc(), FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(duo.sender.ep, out.data() + 3, size, out.desc(), duo.to, nullptr));
    duo.sender.tx_ok();
    duo.receiver.rx_ok();
    EXPECT_TRUE(has_pattern(in.data() + 5, size, size));
  }
  // Memory that is registered for local use gives a peer nothing.
  EXPECT_EQ(write_word(duo.sender, duo.to, 0, in.remote().key), FI_EACCES);
}

}  // namespace
}  // namespace rdmo::test::messaging
