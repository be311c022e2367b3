// SPDX-License-Identifier: BSD-2-Clause
// Each test makes the start-up calls of one runtime, in its order, and then moves data as that runtime does.
#include <netinet/in.h>

#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::runtimes {
namespace {

constexpr int kPortableModes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

// They open differently, and then take paths that the other suites cover on every link.
bool plays_runtimes() { return on_link("shm") || on_link("tcp"); }

Info offer_to(uint64_t caps, const std::function<void(fi_info&)>& edit,
              uint32_t version = FI_VERSION(1, 17)) {
  Info offer = messaging::query(make_hints({.caps = caps, .hints = edit}).get(), version);
  if (!offer) fail("the runtime's hints were refused");
  return offer;
}

// A runtime's objects, which close in the reverse order of their opening, and endpoints first.
class Runtime {
 public:
  explicit Runtime(fi_info& info) {
    fid_fabric* opened = nullptr;
    check(fi_fabric(info.fabric_attr, &opened, nullptr));
    fabric_.reset(opened);
    check(fi_domain(opened, &info, &domain, nullptr));
    domain_.reset(domain);
    av_ = messaging::open_av(domain);
  }

  fid_cq* queue(fi_cq_format format, fi_wait_obj wait = FI_WAIT_NONE) {
    fi_cq_attr attr{};
    attr.format = format;
    attr.wait_obj = wait;
    fid_cq* cq = nullptr;
    check(fi_cq_open(domain, &attr, &cq, nullptr));
    objects_.emplace_back(&cq->fid);
    return cq;
  }

  fid_cntr* counter(fid_ep* ep, uint64_t events) {
    fid_cntr* cntr = messaging::open_counter(domain, FI_WAIT_UNSPEC).release();
    objects_.emplace_back(&cntr->fid);
    check(fi_ep_bind(ep, &cntr->fid, events));
    return cntr;
  }

  // Not yet enabled.
  fid_ep* endpoint(fi_info& info, fid_cq* cq, uint64_t flags = FI_TRANSMIT | FI_RECV) {
    fid_ep* ep = endpoints_.emplace_back(messaging::open_bare_endpoint(domain, &info)).get();
    check(fi_ep_bind(ep, &av_->fid, 0));
    check(fi_ep_bind(ep, &cq->fid, flags));
    return ep;
  }

  uint64_t key_of(std::span<const iovec> buffers, uint64_t requested) {
    fid_mr* mr = nullptr;
    check(fi_mr_regv(domain, buffers.data(), buffers.size(), kRemoteAccess, 0, requested, 0, &mr, nullptr));
    objects_.emplace_back(&mr->fid);
    return fi_mr_key(mr);
  }
  uint64_t key_of(void* memory, size_t bytes) { return key_of(std::array{iovec{memory, bytes}}, 1); }

  fi_addr_t insert(const Address& address) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(av_.get(), address.bytes.data(), 1, &index, 0, nullptr) != 1)
      fail("fi_av_insert failed");
    return index;
  }

  [[nodiscard]] fid_fabric* fabric() const { return fabric_.get(); }

  fid_domain* domain = nullptr;

 private:
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> av_;
  std::vector<Owned<fid>> objects_;
  std::vector<Owned<fid_ep>> endpoints_;
};

// Runs an operation of `peer`'s while `cq` drives the runtime.
int run_against(fid_cq* cq, Initiator& peer, Verb verb, Local local, Remote remote) {
  peer.start(verb, local, {{remote, local.len}});
  std::optional<Completion> done;
  wait_until([&] {
    (void)fi_cq_read(cq, nullptr, 0);
    return (done = poll_cq(peer.tx_cq)).has_value();
  });
  return done ? done->err : -1;
}

void expect_tagged_message(Runtime& runtime, fid_ep* ep, fid_cq* cq, Node& peer) {
  const Bytes out = pattern(100, 1);
  messaging::Buffer in(100);
  messaging::post_trecv(peer, in, {.tag = 5});
  const fi_addr_t to = runtime.insert(peer.address());
  POST(fi_tsend(ep, out.data(), out.size(), nullptr, to, 5, nullptr));
  EXPECT_EQ(wait_cq(cq).err, 0);
  peer.rx_ok();
  EXPECT_TRUE(in.holds(100, 1));
}

TEST_IF(plays_runtimes(), StartUp, IntelMpi) {
  // Its first query has no hints. The name keeps libfabric's other providers out of this process.
  const Info first = offer_to(
      0, [](fi_info& hints) { hints.ep_attr->type = FI_EP_UNSPEC; }, FI_VERSION(0, 0));
  // It asks again for all that it was offered, so nothing with a price may be among that.
  EXPECT_EQ(first->caps & (FI_SOURCE_ERR | FI_RMA_PMEM | FI_HMEM | FI_COLLECTIVE), 0U);
  const Info info = offer_to(first->caps, [&](fi_info& hints) {
    hints.mode = FI_CONTEXT | FI_ASYNC_IOV;
    hints.domain_attr->mr_mode = first->domain_attr->mr_mode;
    hints.domain_attr->threading = FI_THREAD_DOMAIN;
    hints.tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
  });
  Runtime runtime(*info);
  fid_cq* cq = runtime.queue(FI_CQ_FORMAT_TAGGED);
  fid_ep* ep = runtime.endpoint(*info, cq, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);
  runtime.counter(ep, FI_READ | FI_WRITE);
  check(fi_enable(ep));
  Node peer;
  expect_tagged_message(runtime, ep, cq, peer);
}

// Its target endpoint becomes its default context too, and gets that context's counters once it is enabled.
TEST_IF(plays_runtimes(), StartUp, SandiaOpenShmem) {
  const Info info = offer_to(
      FI_RMA | FI_ATOMIC,
      [](fi_info& hints) {
        hints.domain_attr->data_progress = FI_PROGRESS_AUTO;
        hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
        hints.domain_attr->mr_mode = kPortableModes;
        hints.domain_attr->mr_key_size = 1;
        hints.domain_attr->threading = FI_THREAD_DOMAIN;
        hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
        hints.tx_attr->inject_size = sizeof(long double);
      },
      FI_VERSION(1, 5));
  ASSERT_EQ(info->domain_attr->mr_mode, kPortableModes);
  ASSERT_EQ(info->domain_attr->max_ep_stx_ctx, 0U);
  info->domain_attr->mr_key_size = 1;
  uint64_t heap = 0;
  Runtime runtime(*info);
  info->ep_attr->tx_ctx_cnt = 0;
  info->caps = info->rx_attr->caps = FI_RMA | FI_ATOMIC | kRemoteAccess | FI_READ | FI_WRITE | FI_RECV;
  info->tx_attr->caps = FI_RMA | FI_ATOMIC;
  info->tx_attr->op_flags = 0;
  fid_ep* ep = runtime.endpoint(*info, runtime.queue(FI_CQ_FORMAT_UNSPEC),
                                FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);
  check(fi_enable(ep));
  const Remote symmetric{reinterpret_cast<uintptr_t>(&heap), runtime.key_of(&heap, sizeof heap)};
  fid_cntr* puts = runtime.counter(ep, FI_WRITE);
  fid_cntr* gets = runtime.counter(ep, FI_READ);

  Initiator peer(messaging::name_of(ep));
  const uint64_t value = 42;
  EXPECT_EQ(peer.run(Verb::kWrite, {&value, sizeof value}, {{symmetric, sizeof value}}), 0)
      << "by the thread alone";
  const fi_addr_t self = runtime.insert(messaging::name_of(ep));
  POST(fi_inject_atomic(ep, &value, 1, self, symmetric.addr, symmetric.key, FI_UINT64, FI_SUM));
  note_wait();
  check(fi_cntr_wait(puts, 1, -1));
  uint64_t got = 0;
  POST(fi_read(ep, &got, sizeof got, nullptr, self, symmetric.addr, symmetric.key, nullptr));
  check(fi_cntr_wait(gets, 1, -1));
  EXPECT_EQ(got, 2 * value);
}

// One query opens the domain, and two more describe an endpoint for RMA and those for active messages.
TEST_IF(plays_runtimes(), StartUp, Gasnet) {
  const auto edit = [](fi_info& hints) {
    hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints.domain_attr->av_type = FI_AV_TABLE;
    hints.domain_attr->mr_mode = kPortableModes | FI_MR_ENDPOINT;
  };
  const Info info = offer_to(FI_RMA | FI_MSG | FI_MULTI_RECV, edit);
  const int modes = info->domain_attr->mr_mode & kPortableModes;
  ASSERT_TRUE(modes == 0 || modes == kPortableModes);
  uint64_t segment = 0;
  Bytes inbox(4096);
  Runtime runtime(*info);
  const auto in_domain = [&](fi_info& hints) {
    edit(hints);
    hints.domain_attr->name = strdup(info->domain_attr->name);
  };
  fid_cq* transmits = runtime.queue(FI_CQ_FORMAT_DATA);
  fid_cq* requests = runtime.queue(FI_CQ_FORMAT_DATA);
  fid_ep* rma = runtime.endpoint(*offer_to(FI_RMA, in_domain), transmits);
  fid_ep* messages = runtime.endpoint(*offer_to(FI_MSG | FI_MULTI_RECV, in_domain), transmits, FI_TRANSMIT);
  check(fi_ep_bind(messages, &requests->fid, FI_RECV));
  const size_t low_water = 1024;
  check(fi_setopt(&messages->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &low_water, sizeof low_water));
  check(fi_enable(rma));
  check(fi_enable(messages));
  const iovec buffer{inbox.data(), inbox.size()};
  const fi_msg receive{&buffer, nullptr, 1, FI_ADDR_UNSPEC, &inbox, 0};
  check(fi_recvmsg(messages, &receive, FI_MULTI_RECV));
  const Remote remote{modes != 0 ? reinterpret_cast<uintptr_t>(&segment) : 0,
                      runtime.key_of(&segment, sizeof segment)};

  Initiator peer(messaging::name_of(rma));
  const Bytes out = pattern(8, 1);
  EXPECT_EQ(run_against(transmits, peer, Verb::kWrite, out, remote), 0);
  EXPECT_TRUE(has_pattern(&segment, 8, 1));
  const fi_addr_t handler = peer.insert(messaging::name_of(messages));
  POST(fi_send(peer.ep, out.data(), out.size(), nullptr, handler, nullptr));
  EXPECT_TRUE(has_pattern(wait_cq(requests).buf, 8, 1));
  check(fi_cancel(&messages->fid, &inbox));
  EXPECT_EQ(wait_cq(requests).err, FI_ECANCELED);
}

// It names the protocol, sleeps on the queue's descriptor, and registers a bulk handle's segments as one
// region.
TEST_IF(plays_runtimes(), StartUp, Mercury) {
  const auto by_socket = [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; };
  const Info info =
      offer_to(FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV, [&](fi_info& hints) {
        by_socket(hints);
        hints.mode = FI_ASYNC_IOV | FI_CONTEXT;
        hints.ep_attr->protocol = FI_PROTO_RDMO;
        hints.tx_attr->op_flags = FI_INJECT_COMPLETE;
        hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
        hints.domain_attr->mr_mode = kPortableModes | FI_MR_LOCAL | FI_MR_ENDPOINT;
        hints.domain_attr->control_progress = hints.domain_attr->data_progress = FI_PROGRESS_MANUAL;
        hints.domain_attr->threading = FI_THREAD_SAFE;
      });
  ASSERT_EQ(info->domain_attr->mr_mode, 0);
  std::vector<Bytes> segments;
  std::vector<iovec> bulk;
  for (size_t i = 0; i < info->domain_attr->mr_iov_limit; ++i)
    bulk.push_back({segments.emplace_back(pattern(100, i)).data(), 100});
  Runtime runtime(*info);
  fid_cq* cq = runtime.queue(FI_CQ_FORMAT_TAGGED, FI_WAIT_FD);
  int descriptor = -1;
  check(fi_control(&cq->fid, FI_GETWAIT, &descriptor));
  fid_ep* ep = runtime.endpoint(*info, cq);
  check(fi_enable(ep));
  EXPECT_EQ(messaging::name_of(ep).size, sizeof(sockaddr_in));
  fid* waited = &cq->fid;
  wait_until([&] { return fi_trywait(runtime.fabric(), &waited, 1) == 0; });

  Initiator peer(messaging::name_of(ep), {.hints = by_socket});
  expect_tagged_message(runtime, ep, cq, peer);
  Bytes in(100 * bulk.size());
  EXPECT_EQ(run_against(cq, peer, Verb::kRead, in, {0, runtime.key_of(bulk, 7)}), 0);
  for (size_t i = 0; i < bulk.size(); ++i) EXPECT_TRUE(has_pattern(&in[100 * i], 100, i));
}

// It turns shared memory off, keeps 56 bytes of an address, and signals by an empty write with key 0.
TEST_IF(plays_runtimes(), StartUp, AwsOfiNccl) {
  constexpr int kPermitSharedMemory = 11;
  const ScopedSettings links(Settings{{"FI_RDMO_LINKS", "shm,tcp"}});
  const Info info =
      offer_to(FI_MSG | FI_TAGGED | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM, [](fi_info& hints) {
        hints.tx_attr->msg_order = hints.rx_attr->msg_order = FI_ORDER_SAS;
        hints.domain_attr->cq_data_size = 4;
      });
  Runtime runtime(*info);
  fid_cq* cq = runtime.queue(FI_CQ_FORMAT_DATA);
  fid_ep* ep = runtime.endpoint(*info, cq);
  const bool permitted = false;
  check(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, kPermitSharedMemory, &permitted, sizeof permitted));
  check(fi_enable(ep));
  EXPECT_LE(messaging::name_of(ep).size, 56U);
  Node peer;
  expect_tagged_message(runtime, ep, cq, peer);
  POST(fi_writedata(ep, nullptr, 0, nullptr, 9, 0, 0, 0, nullptr));
  EXPECT_EQ(wait_cq(cq).err, 0);
  EXPECT_EQ(peer.rx_ok().data, 9U);
}

// It sets FI_MR_PROV_KEY in the answer, and then asks for one key for every region.
TEST_IF(plays_runtimes(), StartUp, Adios2) {
  const Info info =
      offer_to(FI_MSG | FI_RMA, [](fi_info& hints) { hints.domain_attr->name = strdup("rdmo"); });
  info->domain_attr->mr_mode |= FI_MR_PROV_KEY;
  std::array steps{pattern(8, 0), pattern(8, 1)};
  Runtime runtime(*info);
  fid_cq* cq = runtime.queue(FI_CQ_FORMAT_DATA);
  fid_ep* ep = runtime.endpoint(*info, cq);
  check(fi_enable(ep));
  const std::array keys{runtime.key_of(steps[0].data(), 8), runtime.key_of(steps[1].data(), 8)};
  Initiator peer(messaging::name_of(ep));
  for (size_t i = 0; i < keys.size(); ++i) {
    Bytes in(8);
    EXPECT_EQ(run_against(cq, peer, Verb::kRead, in, {0, keys[i]}), 0);
    EXPECT_EQ(in, steps[i]);
  }
}

}  // namespace
}  // namespace rdmo::test::runtimes
