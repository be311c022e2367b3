// SPDX-License-Identifier: BSD-2-Clause
// Transmits with many local buffers, and their compact form for pages.
#include <numeric>

#include "delivery/routes.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::worker {
namespace {

constexpr size_t kPages = FI_RDMO_MAX_PAGES;
const Options kWithPages{.hints = [](fi_info& hints) { hints.tx_attr->iov_limit = kPages; }};

// kPages indices below twice that. No two are alike, and with a step of 1 they follow each other.
std::vector<uint32_t> page_indices(uint32_t odd_step) {
  std::vector<uint32_t> indices(kPages);
  for (uint32_t i = 0; i < kPages; ++i) indices[i] = (3 + i * odd_step) % (2 * kPages);
  return indices;
}

void check_pages(Node& target, Initiator& self, Kind kind, size_t page, uint32_t local_step) {
  SCOPED_TRACE(testing::Message() << "pages of " << page << ", local step " << local_step);
  const size_t pool_bytes = 2 * kPages * page;
  const Memory memory(target, kind, 8 + pool_bytes);
  open_shortcuts(self, memory);
  const std::vector<uint32_t> local = page_indices(local_step);
  const std::vector<uint32_t> remote = page_indices(779);
  Bytes pool = pattern(pool_bytes, 1);
  Bytes written(pool_bytes);
  Bytes read(pool_bytes);
  for (size_t i = 0; i < kPages; ++i) {
    std::memcpy(&written[remote[i] * page], &pool[local[i] * page], page);
    std::memcpy(&read[local[i] * page], &pool[local[i] * page], page);
  }
  const Remote at = memory->remote();
  const fi_rdmo_pages pages{page,         kPages,      pool.data(), nullptr,
                            local.data(), at.addr + 8, at.key,      remote.data()};
  const fi_rdmo_signal signal{at.addr, at.key, kPages, FI_SUM};
  POST(fi_rdmo_write_pages(self.ep, &pages, self.peer, &signal, nullptr));
  wait_until([&] { return word_in(memory) == kPages; });
  EXPECT_TRUE(same_bytes(memory->data() + 8, written.data(), pool_bytes));
  self.tx_ok();
  std::ranges::fill(pool, 0);
  POST(fi_rdmo_read_pages(self.ep, &pages, self.peer, nullptr));
  self.tx_ok();
  EXPECT_TRUE(same_bytes(pool.data(), read.data(), pool_bytes));
}

TEST(Pages, MoveByIndexInBothDirections) {
  for_each_executor(
      [](Node& target, Initiator& self) {
        for (const Kind kind : kMemoryKinds) {
          check_pages(target, self, kind, 5, 13);
          check_pages(target, self, kind, 100, 1);
          check_pages(target, self, kind, 1100, 13);
        }
      },
      kWithPages);
}

// The bytes of `data`, backwards, in kPages buffers.
std::vector<iovec> backwards(Bytes& data) {
  const size_t each = data.size() / kPages;
  std::vector<iovec> list;
  for (size_t i = kPages; i-- != 0;) list.push_back({&data[i * each], each});
  return list;
}

Bytes joined(const std::vector<iovec>& list) {
  Bytes all;
  for (const iovec& buffer : list) {
    const auto* first = static_cast<const uint8_t*>(buffer.iov_base);
    all.insert(all.end(), first, first + buffer.iov_len);
  }
  return all;
}

TEST(Pages, TheLimitHoldsForSendsAndAppends) {
  Rig rig(kWithPages);
  for (const size_t each : {4, 40, 400}) {
    Bytes data = pattern(each * kPages, each);
    std::vector<iovec> list = backwards(data);
    const Bytes expected = joined(list);
    const Log log(rig.target, data.size(), 0);
    const fi_rma_iov record{log.remote().addr, data.size(), log.remote().key};
    const fi_msg_rma append{list.data(), nullptr, kPages, rig.self.peer, &record, 1, nullptr, 0};
    POST(fi_sendv(rig.self.ep, list.data(), nullptr, kPages, rig.self.peer, nullptr));
    POST(fi_writemsg(rig.self.ep, &append, FI_RDMO_APPEND | FI_COMPLETION));
    std::ranges::fill(list, iovec{});
    Bytes received(data.size());
    POST(fi_recv(rig.target.ep, received.data(), received.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
    rig.target.rx_ok();
    rig.self.tx_ok(2);
    EXPECT_TRUE(same_bytes(received.data(), expected.data(), expected.size()));
    EXPECT_TRUE(same_bytes(log.get() + 1, expected.data(), expected.size()));
  }
}

TEST(Pages, TheLimitHoldsForEachListOfAnAtomic) {
  Rig rig(kWithPages);
  for (const auto& [count, flags] : {std::pair<size_t, uint64_t>{kPages, 0}, {32, FI_INJECT}}) {
    const Region region(rig.target, 8 * count);
    std::iota(region.as<uint64_t>(), region.as<uint64_t>() + count, 0);
    // Element i of each list is word count - 1 - i of its array.
    std::array<std::vector<uint64_t>, 3> words;
    std::array<std::vector<fi_ioc>, 3> lists;
    for (size_t list = 0; list < lists.size(); ++list) {
      words[list].resize(count);
      for (size_t i = 0; i < count; ++i) {
        words[list][count - 1 - i] = std::array{i + 5000, i / 2 * 2, size_t{1}}[list];
        lists[list].push_back({&words[list][count - 1 - i], 1});
      }
    }
    const fi_rma_ioc piece{region.remote().addr, count, region.remote().key};
    const fi_msg_atomic msg{lists[0].data(), nullptr, count, rig.self.peer, &piece, 1, FI_UINT64,
                            FI_CSWAP,        nullptr, 0};
    POST(fi_compare_atomicmsg(rig.self.ep, &msg, lists[1].data(), nullptr, count, lists[2].data(), nullptr,
                              count, flags | FI_COMPLETION));
    rig.self.tx_ok();
    for (size_t i = 0; i < count; ++i) {
      ASSERT_EQ(words[2][count - 1 - i], i);
      ASSERT_EQ(region.as<uint64_t>()[i], i % 2 == 0 ? i + 5000 : i);
    }
  }
}

TEST(Pages, AreRefusedPastTheLimits) {
  Rig rig(kWithPages);
  EXPECT_EQ(rig.self.info->tx_attr->iov_limit, kPages);
  const Region region(rig.target, 8 * kKiB);
  Bytes pool(8 * kKiB, 1);
  std::vector<uint32_t> indices = page_indices(13);
  indices.push_back(0);
  const fi_rdmo_pages good{1,
                           kPages,
                           pool.data(),
                           nullptr,
                           indices.data(),
                           region.remote().addr,
                           region.remote().key,
                           indices.data()};
  const auto write = [&](Initiator& self, const std::function<void(fi_rdmo_pages&)>& spoil) {
    fi_rdmo_pages pages = good;
    spoil(pages);
    return TRY_POST(fi_rdmo_write_pages(self.ep, &pages, self.peer, nullptr, nullptr));
  };
  EXPECT_EQ(write(rig.self, [](fi_rdmo_pages& pages) { ++pages.count; }), -FI_EINVAL);
  EXPECT_EQ(write(rig.self, [](fi_rdmo_pages& pages) { pages.remote = nullptr; }), -FI_EINVAL);
  EXPECT_EQ(write(rig.self, [](fi_rdmo_pages& pages) { pages.addr = UINT64_MAX; }), -FI_EINVAL);
  EXPECT_EQ(write(rig.self, [](fi_rdmo_pages& pages) { pages.page_size = SIZE_MAX; }), -FI_EMSGSIZE);
  ASSERT_EQ(write(rig.self, [](fi_rdmo_pages& pages) { pages.addr += 7 * kKiB; }), 0);
  EXPECT_EQ(rig.self.finish(), FI_EACCES);

  Initiator plain(rig.target.address());
  EXPECT_EQ(plain.info->tx_attr->iov_limit, 4U);
  EXPECT_EQ(write(plain, [](fi_rdmo_pages& pages) { pages.count = 5; }), -FI_EINVAL);
  EXPECT_TRUE(all_bytes(region.data(), region.size(), 0));

  const Info hints = make_hints();
  hints->tx_attr->iov_limit = kPages + 1;
  fi_info* none = nullptr;
  EXPECT_EQ(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &none), -FI_ENODATA);
}

}  // namespace
}  // namespace rdmo::test::worker
