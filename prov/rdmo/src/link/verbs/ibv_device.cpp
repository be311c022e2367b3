// The device, on libibverbs.
#include <fcntl.h>

#include <algorithm>

#include "link/verbs/ibv_port.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "os/random.hpp"

namespace rdmo::verbs {
namespace {

constexpr uint32_t kWantedInlineBytes = 128;
constexpr int kMostReadsInFlight = 16;
constexpr uint8_t kRnrForEver = 7;
constexpr uint8_t kRnrTimer = 14;  // 1.28 ms
constexpr uint32_t kPsnMask = 0xffffff;

template <class T>
T* created(T* object, const char* call) {
  if (object == nullptr) throw_errno(call);
  return object;
}

void make_non_blocking(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) throw_errno("fcntl");
}

unsigned remote_flags(unsigned access, const PortAddress& port) noexcept {
  unsigned flags = 0;
  if ((access & kPinRemoteRead) != 0) flags |= IBV_ACCESS_REMOTE_READ;
  if ((access & kPinRemoteWrite) != 0) flags |= IBV_ACCESS_REMOTE_WRITE;
  if ((access & kPinRemoteAtomic) != 0 && port.atomics != 0) flags |= IBV_ACCESS_REMOTE_ATOMIC;
  return flags;
}

struct Domain {
  IbvPort port;
  Owned<ibv_pd, ibv_dealloc_pd> pd;
  Device::Facts facts;
};

class IbvRegion final : public Registration {
 public:
  explicit IbvRegion(Owned<ibv_mr, ibv_dereg_mr> mr) : mr_(std::move(mr)) {}
  [[nodiscard]] uint64_t remote_key() const noexcept override { return mr_->rkey; }
  [[nodiscard]] uint32_t local_key() const noexcept override { return mr_->lkey; }

 private:
  Owned<ibv_mr, ibv_dereg_mr> mr_;
};

class IbvPair final : public QueuePair, ForkGuard {
 public:
  IbvPair(const Domain& domain, ibv_qp_init_attr wanted) : domain_(domain) {
    const NoCancel no_cancel;
    qp_.reset(ibv_create_qp(domain.pd.get(), &wanted));
    if (!qp_) {
      wanted.cap.max_inline_data = 0;  // There is no way to ask how much a device allows.
      qp_.reset(created(ibv_create_qp(domain.pd.get(), &wanted), "ibv_create_qp"));
    }
    inline_bytes_ = wanted.cap.max_inline_data;
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_INIT;
    to.port_num = domain.port.number;
    modify(to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  [[nodiscard]] PairAddress address() const noexcept override { return {qp_->qp_num, first_psn_}; }
  [[nodiscard]] size_t inline_bytes() const noexcept override { return inline_bytes_; }

  void connect(const Path& path, PairAddress peer) override {
    const PortAddress& own = domain_.facts.port;
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_RTR;
    to.ah_attr = address_vector(path.port);
    to.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, path.port.mtu));
    to.dest_qp_num = peer.number;
    to.rq_psn = peer.first_psn & kPsnMask;
    to.max_dest_rd_atomic = to.max_rd_atomic = std::min(own.reads, path.port.reads);
    to.min_rnr_timer = kRnrTimer;
    modify(to, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                   IBV_QP_MIN_RNR_TIMER);
    to.qp_state = IBV_QPS_RTS;
    to.sq_psn = first_psn_;
    to.timeout = path.ack_timeout;
    to.retry_cnt = kRetries;
    to.rnr_retry = kRnrForEver;
    modify(to,
           IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  void allow(unsigned access) override {
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_RTS;
    to.qp_access_flags = remote_flags(access, domain_.facts.port);
    modify(to, IBV_QP_ACCESS_FLAGS);
  }

  int post(ibv_send_wr& request) noexcept override {
    const NoCancel no_cancel;
    ibv_send_wr* refused = nullptr;
    return inherited() ? EBADF : ibv_post_send(qp_.get(), &request, &refused);
  }

  void halt() noexcept override {
    const NoCancel no_cancel;
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_ERR;
    if (!inherited()) ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE);
  }

 private:
  void modify(ibv_qp_attr& to, int mask) {
    const NoCancel no_cancel;
    errno = inherited() ? EBADF : ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE | mask);
    if (errno != 0) throw_errno("ibv_modify_qp");
  }

  [[nodiscard]] ibv_ah_attr address_vector(const PortAddress& peer) const noexcept {
    ibv_ah_attr vector{};
    vector.dlid = peer.lid;
    vector.port_num = domain_.port.number;
    if (peer.ethernet != 0 || (domain_.port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0) {
      vector.is_global = 1;
      store(&vector.grh.dgid, peer.gid);
      vector.grh.sgid_index = static_cast<uint8_t>(domain_.port.gid.gid_index);
      vector.grh.hop_limit = 64;
    }
    return vector;
  }

  const Domain& domain_;
  Owned<ibv_qp, ibv_destroy_qp> qp_;
  // Random, so that a late packet for an earlier pair with the same number is not taken.
  uint32_t first_psn_ = random_value<uint32_t>() & kPsnMask;
  size_t inline_bytes_ = 0;
};

class IbvQueues final : public DeviceQueues, ForkGuard {
 public:
  IbvQueues(const Domain& domain, uint32_t completions, uint32_t receives) : domain_(domain) {
    const NoCancel no_cancel;
    ibv_context* context = domain.port.context.get();
    notices_.reset(created(ibv_create_comp_channel(context), "ibv_create_comp_channel"));
    make_non_blocking(notices_->fd);
    cq_.reset(created(ibv_create_cq(context, static_cast<int>(completions), nullptr, notices_.get(), 0),
                      "ibv_create_cq"));
    ibv_srq_init_attr wanted{nullptr, {receives, 1, 0}};
    srq_.reset(created(ibv_create_srq(domain.pd.get(), &wanted), "ibv_create_srq"));
  }

  std::unique_ptr<QueuePair> create_pair(PairShape shape) override {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = cq_.get();
    wanted.srq = shape.receives ? srq_.get() : nullptr;
    const uint32_t own_receives = shape.receives ? 0 : 1;
    wanted.cap = {shape.depth, own_receives, 1, own_receives, kWantedInlineBytes};
    wanted.qp_type = IBV_QPT_RC;
    return std::make_unique<IbvPair>(domain_, wanted);
  }

  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override {
    const NoCancel no_cancel;
    ibv_recv_wr* refused = chain.data();
    if (!inherited() && ibv_post_srq_recv(srq_.get(), chain.data(), &refused) == 0) return chain.size();
    return static_cast<size_t>(refused - chain.data());
  }

  int poll(std::span<ibv_wc> completions) noexcept override {
    return inherited() ? -1
                       : ibv_poll_cq(cq_.get(), static_cast<int>(completions.size()), completions.data());
  }

  void request_event() noexcept override {
    const NoCancel no_cancel;
    if (!inherited()) ibv_req_notify_cq(cq_.get(), 0);
  }

  void acknowledge_events() noexcept override {
    const NoCancel no_cancel;
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(notices_.get(), &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
  }

  [[nodiscard]] int event_fd() const noexcept override { return notices_->fd; }

 private:
  const Domain& domain_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> notices_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
  Owned<ibv_srq, ibv_destroy_srq> srq_;
};

class IbvDevice final : public Device {
 public:
  explicit IbvDevice(IbvPort port) {
    domain_.port = std::move(port);
    domain_.pd.reset(created(ibv_alloc_pd(context()), "ibv_alloc_pd"));
    make_non_blocking(context()->async_fd);
    ibv_device_attr device{};
    errno = ibv_query_device(context(), &device);
    if (errno != 0) throw_errno("ibv_query_device");
    const ibv_port_attr& attributes = domain_.port.attributes;
    const int reads = std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom, kMostReadsInFlight});
    domain_.facts = {
        .port = {.gid = std::to_array(domain_.port.gid.gid.raw),
                 .lid = attributes.lid,
                 .mtu = static_cast<uint8_t>(attributes.active_mtu),
                 .ethernet = static_cast<uint8_t>(attributes.link_layer == IBV_LINK_LAYER_ETHERNET),
                 .reads = static_cast<uint8_t>(reads),
                 .atomics = static_cast<uint8_t>(device.atomic_cap != IBV_ATOMIC_NONE)},
        .max_completions = static_cast<uint32_t>(device.max_cqe),
        .max_receives = static_cast<uint32_t>(device.max_srq_wr),
        .coherent_atomics = device.atomic_cap == IBV_ATOMIC_GLOB};
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return domain_.facts; }

  std::unique_ptr<Registration> register_memory(MutableBytes memory, unsigned access) override {
    const NoCancel no_cancel;
    unsigned flags = remote_flags(access, domain_.facts.port);
    if ((access & (kPinLocalWrite | kPinRemoteWrite | kPinRemoteAtomic)) != 0)
      flags |= IBV_ACCESS_LOCAL_WRITE;
    Owned<ibv_mr, ibv_dereg_mr> mr(ibv_reg_mr(domain_.pd.get(), memory.data(), memory.size(), flags));
    return mr ? std::make_unique<IbvRegion>(std::move(mr)) : nullptr;
  }

  std::unique_ptr<DeviceQueues> create_queues(uint32_t completions, uint32_t receives) override {
    return std::make_unique<IbvQueues>(domain_, completions, receives);
  }

  [[nodiscard]] int event_fd() const noexcept override { return context()->async_fd; }

  std::optional<DeviceEvent> next_event() noexcept override {
    const NoCancel no_cancel;
    ibv_async_event event{};
    if (ibv_get_async_event(context(), &event) != 0) return std::nullopt;
    DeviceEvent result{event.event_type, std::nullopt};
    if (result.type == IBV_EVENT_QP_FATAL || result.type == IBV_EVENT_QP_REQ_ERR ||
        result.type == IBV_EVENT_QP_ACCESS_ERR || result.type == IBV_EVENT_QP_LAST_WQE_REACHED) {
      result.pair_number = event.element.qp->qp_num;
    }
    ibv_ack_async_event(&event);
    return result;
  }

 private:
  [[nodiscard]] ibv_context* context() const noexcept { return domain_.port.context.get(); }

  Domain domain_;
};

}  // namespace

std::unique_ptr<Device> open_device(const std::string& iface, const NetAddress& bound) {
  IbvPort port = find_port(iface, bound);
  if (!port.context) return nullptr;
  const std::string name = ibv_get_device_name(port.context->device);
  // Before Linux 5.12, a fork can leave the child with the pages that the NIC uses.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0) {
    log_info("on this kernel, a process that uses RDMA and forks must set RDMAV_FORK_SAFE=1");
  }
  log_info("the verbs link uses %s, port %u, GID %u", name.c_str(), port.number, port.gid.gid_index);
  try {
    return std::make_unique<IbvDevice>(std::move(port));
  } catch (const Error& error) {
    log_warn("%s cannot be used: %s", name.c_str(), error.what());
    return nullptr;
  }
}

}  // namespace rdmo::verbs
