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

TEST(Registration, AGeneralOfferOfModesIsCleared) {
  const int offered = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const Info info = query(make_hints(with_mr_mode(offered)).get());
  ASSERT_NE(info, nullptr);
  EXPECT_EQ(info->domain_attr->mr_mode, 0);
}

void use_virtual_addresses_and_provider_keys(int mode) {
  Duo duo({}, with_mr_mode(mode));
  ASSERT_EQ(duo.receiver.info->domain_attr->mr_mode, mode);
  Buffer other(64);
  Buffer memory(64);
  const auto other_mr = register_under(duo.receiver, other, 7);
  const auto mr = register_under(duo.receiver, memory, 7);
  const uint64_t key = fi_mr_key(mr.get());
  EXPECT_NE(key, fi_mr_key(other_mr.get()));
  EXPECT_EQ(write_word(duo.sender, duo.to, 0, key), FI_EACCES);
  EXPECT_EQ(write_word(duo.sender, duo.to, address_of(other), key), FI_EACCES);
  EXPECT_EQ(write_word(duo.sender, duo.to, address_of(memory), key), 0);
  EXPECT_TRUE(other.untouched());
  EXPECT_TRUE(memory.holds(8, 1));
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
