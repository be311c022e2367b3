// SPDX-License-Identifier: BSD-2-Clause
// When FI_HMEM is offered, and the calls that configure it. None of this needs a driver.
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

void offer_mr_hmem(fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_HMEM | FI_MR_LOCAL; }

Options with_hmem(const char* kinds) {
  return {.caps = FI_MSG | FI_RMA | FI_HMEM, .hints = offer_mr_hmem, .settings = {{"FI_RDMO_HMEM", kinds}}};
}

Info answer_for(const Options& options) {
  const ScopedSettings settings(options.settings);
  return query(make_hints(options).get());
}

TEST(HmemOffer, GoesOnlyToHintsThatAskAndTakeDescriptors) {
  const Info info = answer_for(with_hmem(" Override, "));
  ASSERT_NE(info, nullptr);
  EXPECT_NE(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM, 0U);
  EXPECT_EQ(info->domain_attr->mr_mode, FI_MR_HMEM);

  Options options = with_hmem("override");
  for (const uint64_t caps : {uint64_t{0}, uint64_t{FI_MSG}}) {
    options.caps = caps;
    const Info plain = answer_for(options);
    ASSERT_NE(plain, nullptr);
    EXPECT_EQ((plain->caps | plain->tx_attr->caps | plain->rx_attr->caps) & FI_HMEM, 0U);
    EXPECT_EQ(plain->domain_attr->mr_mode, 0);
  }
  options.caps = FI_MSG | FI_HMEM;
  options.hints = {};
  EXPECT_EQ(answer_for(options), nullptr);
  options.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_HMEM | FI_MR_VIRT_ADDR; };
  EXPECT_EQ(answer_for(options)->domain_attr->mr_mode, FI_MR_HMEM | FI_MR_VIRT_ADDR);
}

TEST(HmemOffer, ExcludesWhatTakesOnlyHostMemory) {
  const Options options = with_hmem("override");
  const ScopedSettings settings(options.settings);
  const Node node(options);
  using Ask = void (*)(fi_info&);
  for (const Ask ask : std::initializer_list<Ask>{
           [](fi_info& info) { info.caps |= FI_COLLECTIVE; }, [](fi_info& info) { info.caps |= FI_PEER; },
           [](fi_info& info) { info.domain_attr->caps |= FI_PEER; },
           [](fi_info& info) { info.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; },
           [](fi_info& info) { info.domain_attr->max_ep_srx_ctx = 1; }}) {
    const Info hints = make_hints(options);
    ask(*hints);
    EXPECT_EQ(query(hints.get()), nullptr);
    hints->caps &= ~FI_HMEM;
    EXPECT_NE(query(hints.get()), nullptr);
    // Nor may a program add it to an answer.
    const Info edited(fi_dupinfo(node.info.get()));
    ask(*edited);
    fid_domain* domain = nullptr;
    EXPECT_EQ(fi_domain(node.fabric, edited.get(), &domain, nullptr), -FI_EINVAL);
  }
}

TEST(HmemOffer, IsNotMixedWithThoseInOneDomain) {
  const Node device(with_hmem("override"));
  fid_ep* opened = nullptr;
  const Info collective = query(make_hints({.caps = FI_COLLECTIVE}).get());
  EXPECT_EQ(fi_endpoint(device.domain, collective.get(), &opened, nullptr), -FI_EINVAL);
  fi_rx_attr receives{};
  EXPECT_EQ(fi_srx_context(device.domain, &receives, &opened, nullptr), -FI_ENOSYS);

  const Node host({.hints = [](fi_info& hints) { hints.domain_attr->max_ep_srx_ctx = 1; }});
  EXPECT_EQ(fi_srx_context(host.domain, device.info->rx_attr, &opened, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_endpoint(host.domain, device.info.get(), &opened, nullptr), -FI_EINVAL);
}

TEST(HmemOffer, NeedsABackEnd) {
  for (const char* kinds : {"", "none", "NONE ", "rocm", "none,override", ","})
    EXPECT_EQ(answer_for(with_hmem(kinds)), nullptr) << kinds;
  // Whether or not there is a driver.
  EXPECT_NE(answer_for(with_hmem("cuda,override")), nullptr);
}

TEST(HmemOffer, OverrideTakesTwoFunctionsAndNeedsNoCudaCall) {
  constexpr int kCudaApiPermitted = 10;
  fi_hmem_override_ops ops{sizeof ops, nullptr, nullptr};
  const auto give = [&](Node& node) {
    return fi_set_ops(&node.domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &ops, nullptr);
  };
  const auto set = [](Node& node, int name, auto value) {
    return fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof value);
  };
  Node node(with_hmem("override"));
  ops.copy_from_hmem_iov = [](auto...) -> ssize_t { return -FI_EIO; };
  EXPECT_EQ(give(node), -FI_EINVAL);
  ops.copy_to_hmem_iov = [](auto...) -> ssize_t { return -FI_EIO; };
  EXPECT_EQ(give(node), 0);
  EXPECT_EQ(fi_set_ops(&node.domain->fid, "other_ops", 0, &ops, nullptr), -FI_ENOSYS);

  EXPECT_EQ(set(node, kCudaApiPermitted, true), 0);
  EXPECT_EQ(set(node, kCudaApiPermitted, false), 0);
  EXPECT_EQ(set(node, kCudaApiPermitted, uint64_t{1}), -FI_EINVAL);
  EXPECT_EQ(set(node, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_DISABLED}), 0);
  EXPECT_EQ(set(node, FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);
  EXPECT_EQ(set(node, FI_OPT_FI_HMEM_P2P, 4), -FI_EINVAL);
  int mode = -1;
  size_t length = sizeof mode;
  EXPECT_EQ(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, &length), 0);
  EXPECT_EQ(mode, FI_HMEM_P2P_DISABLED);

  Node plain({.settings = {{"FI_RDMO_HMEM", "override"}}});
  EXPECT_EQ(give(plain), -FI_ENOSYS);
  EXPECT_EQ(set(plain, kCudaApiPermitted, false), -FI_ENOPROTOOPT);
}

}  // namespace
}  // namespace rdmo::test::messaging
