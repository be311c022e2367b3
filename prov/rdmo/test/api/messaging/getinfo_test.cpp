// SPDX-License-Identifier: BSD-2-Clause
// What fi_getinfo offers and refuses, and the settings that it reads.
#include <cstring>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

using Edit = std::function<void(fi_info&)>;

constexpr uint64_t kOptionalCaps = FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT | FI_FENCE;
constexpr uint64_t kAtomicOrders =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

Info answer_to(const Edit& edit, uint64_t caps = kUsualCaps) {
  return query(make_hints({.caps = caps, .hints = edit}).get());
}

Info offer(const Edit& edit = {}, uint64_t caps = kUsualCaps, Where where = Where::current()) {
  Info info = answer_to(edit, caps);
  if (info == nullptr) fail("the hints were refused", where);
  return info;
}

TEST(Getinfo, WithoutCapsListsAllThatItThenAccepts) {
  const Info all = offer({}, 0);
  const uint64_t wanted = kUsualCaps | kOptionalCaps | FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SEND | FI_RECV |
                          FI_READ | FI_WRITE | kRemoteAccess;
  EXPECT_EQ(all->caps & wanted, wanted);
  EXPECT_EQ(all->caps & (FI_HMEM | FI_COLLECTIVE | FI_MULTICAST | FI_TRIGGER | FI_NAMED_RX_CTX), 0U);
  EXPECT_EQ(offer({}, all->caps)->caps, all->caps);
  EXPECT_NE(query(all.get()), nullptr);
}

TEST(Getinfo, OffersWhatEveryMpiNeeds) {
  const Info info = offer([](fi_info& hints) { hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA; });
  EXPECT_STREQ(info->fabric_attr->prov_name, "rdmo");
  EXPECT_STREQ(info->fabric_attr->name, "rdmo");
  EXPECT_STREQ(info->domain_attr->name, "rdmo");
  EXPECT_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0U);
  EXPECT_EQ(info->ep_attr->mem_tag_format >> 63, 1U);
  EXPECT_EQ(info->ep_attr->max_order_waw_size, SIZE_MAX);
  EXPECT_EQ(info->tx_attr->msg_order & (FI_ORDER_SAS | kAtomicOrders), FI_ORDER_SAS | kAtomicOrders);
  EXPECT_NE(info->rx_attr->msg_order & FI_ORDER_SAS, 0U);
  EXPECT_GE(info->tx_attr->rma_iov_limit, 1024U);
  EXPECT_EQ(info->domain_attr->cq_data_size, 8U);
  EXPECT_EQ(info->domain_attr->mr_key_size, 8U);
  EXPECT_EQ(info->domain_attr->max_ep_tx_ctx, 1U);
  EXPECT_EQ(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
}

TEST(Getinfo, AnswersEveryVersionUpToTheLibrarys) {
  constexpr uint32_t kLastOfSeriesOne = FI_VERSION(1, 22);
  const Info hints = make_hints();
  for (uint32_t version = FI_VERSION(1, 5); version <= fi_version();
       version = version == kLastOfSeriesOne ? FI_VERSION(2, 0) : version + 1) {
    const Info info = query(hints.get(), version);
    ASSERT_NE(info, nullptr) << FI_MAJOR(version) << "." << FI_MINOR(version);
    EXPECT_EQ(info->fabric_attr->api_version, version);
  }
  Duo duo({.api_version = FI_VERSION(1, 5)}, {.api_version = fi_version()});
  duo.deliver();
  deliver(duo.receiver, duo.from, duo.sender);
}

TEST(Getinfo, GrantsThePrimaryCapsThatWereAskedForAndNoOthers) {
  constexpr uint64_t kChoices = kUsualCaps | FI_DIRECTED_RECV;
  for (uint64_t caps = kChoices; caps != 0; caps = (caps - 1) & kChoices) {
    if ((caps & (FI_MSG | FI_TAGGED)) == 0 && (caps & FI_DIRECTED_RECV) != 0) continue;
    const Info info = offer({}, caps);
    EXPECT_EQ(info->caps & kChoices, caps);
    EXPECT_EQ((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0U);
    EXPECT_EQ(info->caps & FI_SOURCE_ERR, 0U);
  }
  EXPECT_EQ(offer({}, FI_MSG | FI_SEND)->caps & (FI_SEND | FI_RECV), FI_SEND);
  EXPECT_EQ(offer({}, FI_RMA | FI_READ)->caps & (FI_READ | FI_WRITE | kRemoteAccess), FI_READ);
}

TEST(Getinfo, EchoesWhatTheProgramChooses) {
  for (const fi_threading level :
       {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT})
    EXPECT_EQ(offer([&](fi_info& h) { h.domain_attr->threading = level; })->domain_attr->threading, level);
  for (const fi_progress kind : {FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL})
    EXPECT_EQ(offer([&](fi_info& h) { h.domain_attr->data_progress = kind; })->domain_attr->data_progress,
              kind);
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE})
    EXPECT_EQ(offer([&](fi_info& h) { h.domain_attr->av_type = type; })->domain_attr->av_type, type);
  for (const uint64_t flags : {FI_COMPLETION | FI_DELIVERY_COMPLETE, FI_INJECT | FI_INJECT_COMPLETE})
    EXPECT_EQ(offer([&](fi_info& h) { h.tx_attr->op_flags = flags; })->tx_attr->op_flags, flags);
  for (const uint64_t order : {FI_ORDER_RMA_WAW, FI_ORDER_RMA_RAW, FI_ORDER_SAW, FI_ORDER_WAS, FI_ORDER_RAW})
    EXPECT_NE(offer([&](fi_info& h) { h.tx_attr->msg_order = order; })->tx_attr->msg_order & order, 0U);
}

void expect_refusal(const std::string& reason, const Edit& edit) {
  const LogCapture log(FI_LOG_INFO);
  EXPECT_EQ(answer_to(edit), nullptr) << reason;
  EXPECT_TRUE(log.mentions(reason));
}

TEST(Getinfo, GrantsEachLimitAndNotOneMore) {
  using Field = size_t& (*)(fi_info&);
  const std::map<std::string, Field> limits{
      {"inject_size", [](fi_info& info) -> size_t& { return info.tx_attr->inject_size; }},
      {"size", [](fi_info& info) -> size_t& { return info.tx_attr->size; }},
      {"iov_limit", [](fi_info& info) -> size_t& { return info.rx_attr->iov_limit; }},
      {"rma_iov_limit", [](fi_info& info) -> size_t& { return info.tx_attr->rma_iov_limit; }},
      {"max_msg_size", [](fi_info& info) -> size_t& { return info.ep_attr->max_msg_size; }},
      {"tx_ctx_cnt", [](fi_info& info) -> size_t& { return info.ep_attr->tx_ctx_cnt; }},
      {"cq_data_size", [](fi_info& info) -> size_t& { return info.domain_attr->cq_data_size; }},
      {"mr_key_size", [](fi_info& info) -> size_t& { return info.domain_attr->mr_key_size; }}};
  const Info offered = offer();
  for (const auto& limit : limits) {
    const Field field = limit.second;
    const size_t most = field(*offered);
    EXPECT_EQ(field(*offer([&](fi_info& hints) { field(hints) = most; })), most) << limit.first;
    expect_refusal(limit.first, [&](fi_info& hints) { field(hints) = most + 1; });
  }
}

TEST(Getinfo, RefusesWhatItLacksAndLogsWhy) {
  for (const uint64_t cap : {FI_HMEM, FI_MULTICAST, FI_TRIGGER, FI_NAMED_RX_CTX, FI_SHARED_AV})
    expect_refusal(fi_tostr(&cap, FI_TYPE_CAPS), [&](fi_info& hints) { hints.caps |= cap; });
  expect_refusal("FI_SOURCE", [](fi_info& hints) { hints.caps |= FI_SOURCE_ERR; });
  expect_refusal("type", [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; });
  expect_refusal("addr_format", [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IB; });
  expect_refusal("protocol", [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_UDP; });
  expect_refusal("rx_ctx_cnt", [](fi_info& hints) { hints.ep_attr->rx_ctx_cnt = 2; });
  expect_refusal("op_flags", [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; });
  expect_refusal("name", [](fi_info& hints) { hints.domain_attr->name = strdup("another"); });
  expect_refusal("name", [](fi_info& hints) { hints.fabric_attr->name = strdup("another"); });
}

TEST(Settings, ABadOneFailsGetinfoAndIsNamed) {
  const Settings mistakes{{"FI_RDMO_LINKS", "shm,pigeon"},
                          {"FI_RDMO_LINKS", ","},
                          {"FI_RDMO_IFACE", "no-such-if"},
                          {"FI_RDMO_UNEXPECTED_LIMIT", "plenty"},
                          {"FI_RDMO_UNEXPECTED_LIMIT", "-1"},
                          {"FI_RDMO_STAGING_LIMIT", "99999999999999999999"},
                          {"FI_RDMO_TIMEOUT", "0"},
                          {"FI_RDMO_TIMEOUT", "1.5"},
                          {"FI_RDMO_CMA", "perhaps"},
                          {"FI_RDMO_STATS", "%s%n"},
                          {"FI_RDMO_DEVICE", "mlx5_0:first"},
                          {"FI_RDMO_DEVICE", ":1"},
                          {"FI_RDMO_TRAFFIC_CLASS", "256"},
                          {"FI_RDMO_SERVICE_LEVEL", "0x10"},
                          {"FI_RDMO_PKEY", "0"},
                          {"FI_RDMO_GID_INDEX", "auto"}};
  for (const auto& mistake : mistakes) {
    const ScopedSettings in_force({mistake});
    const LogCapture log(FI_LOG_WARN);
    EXPECT_EQ(answer_to({}), nullptr) << mistake.first;
    EXPECT_TRUE(log.mentions(mistake.first));
    EXPECT_TRUE(log.mentions(mistake.second));
  }
}

TEST(Settings, ABadOneFailsADomainToo) {
  const Node node({.enable = false});
  const ScopedSettings in_force(Settings{{"FI_RDMO_LINKS", "tcp\nforged line"}});
  const LogCapture log(FI_LOG_WARN);
  fid_domain* domain = nullptr;
  EXPECT_EQ(fi_domain(node.fabric, node.info.get(), &domain, nullptr), -FI_EINVAL);
  EXPECT_TRUE(log.mentions("FI_RDMO_LINKS"));
  EXPECT_EQ(std::ranges::count(log.text(), '\n'), 1) << log.text();
}

TEST(Settings, AreListedWithTheirHelp) {
  fi_param* params = nullptr;
  int count = 0;
  ASSERT_EQ(fi_getparams(&params, &count), 0);
  std::map<std::string, std::string> help;
  for (int i = 0; i < count; ++i) help[params[i].name] = params[i].help_string;
  fi_freeparams(params);
  for (const char* name : {"FI_RDMO_LINKS", "FI_RDMO_IFACE", "FI_RDMO_UNEXPECTED_LIMIT",
                           "FI_RDMO_STAGING_LIMIT", "FI_RDMO_TIMEOUT", "FI_RDMO_CMA", "FI_RDMO_STATS"})
    EXPECT_NE(help[name].find("default"), std::string::npos) << name;
}

TEST(Settings, StatsCountByLinkOperationAndProtocol) {
  Duo duo({.stats = true});
  Buffers out;
  post_send(duo.sender, duo.to, out.emplace_back(kTinyBytes, 1));
  post_send(duo.sender, duo.to, out.emplace_back(kRendezvousBytes, 1));
  duo.settle();
  Buffers in;
  for (const Buffer& sent : out) post_recv(duo.receiver, in.emplace_back(sent.size()));
  duo.receiver.rx_ok(2);
  duo.sender.tx_ok(2);

  const Stats sent = duo.sender.close_for_stats();
  for (const char* link : {"shm", "tcp", "verbs", "ucx"})
    EXPECT_EQ(sent.at(link), on_link(link) ? 3U : 0U) << link;
  const Stats expected{{"send", 2}, {"tsend", 1}, {"eager", 2}, {"rendezvous", 1}, {"write", 0}};
  for (const auto& [name, count] : expected) EXPECT_EQ(sent.at(name), count) << name;
  const Stats received = duo.receiver.close_for_stats();
  EXPECT_EQ(received.at("received"), 3U);
  EXPECT_EQ(received.at("unexpected"), 2U);
}

TEST(Settings, WithoutStatsAnEndpointPrintsNothing) {
  const ScopedSettings off(Settings{{"FI_RDMO_STATS", "no"}});
  const LogCapture warnings(FI_LOG_WARN);
  EXPECT_EQ(capture_stderr([] { Duo().deliver(); }), "");
  EXPECT_EQ(warnings.text(), "");
}

}  // namespace
}  // namespace rdmo::test::messaging
