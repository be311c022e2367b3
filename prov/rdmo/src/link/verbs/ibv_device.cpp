// The device, on libibverbs.
#include <endian.h>
#include <fcntl.h>

#include <algorithm>

#include "link/verbs/device.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo::verbs {
namespace {

constexpr int kMostReadsInFlight = 16;
constexpr uint8_t kRnrForEver = 7;
constexpr uint8_t kRnrTimer = 14;  // 1.28 ms
constexpr uint8_t kHopLimit = 255;
constexpr uint32_t kPsnMask = 0xffffff;

// Tells whether its holder was inherited by fork. A child shares its parent's verbs objects, and must leave
// them alone.
class ForkGuard {
 public:
  [[nodiscard]] bool inherited() const noexcept { return forks_ != fork_count(); }

 private:
  unsigned forks_ = fork_count();
};

template <auto Destroy>
struct Release : ForkGuard {
  void operator()(auto* object) const noexcept {
    if (inherited()) return;
    const NoCancel no_cancel;
    // The kernel has destroyed all the objects of a device that was reset, and says EIO.
    if (const int error = Destroy(object); error != 0 && error != EIO)
      log_warn("an RDMA object could not be destroyed: error %d", error);
  }
};

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Release<Destroy>>;

template <class T>
T* created(T* object, const char* call) {
  if (object == nullptr) throw_errno(call);
  return object;
}

void make_non_blocking(int fd) {
  if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0) throw_errno("fcntl");
}

struct Opened {
  [[nodiscard]] ibv_pd* pd(Zone zone) const noexcept { return pds[static_cast<size_t>(zone)].get(); }

  Owned<ibv_context, ibv_close_device> context;
  std::array<Owned<ibv_pd, ibv_dealloc_pd>, 2> pds;
  uint8_t port = 0;
  size_t port_count = 0;
  Device::Facts facts;
};

class IbvRegion final : public Registration {
 public:
  explicit IbvRegion(Owned<ibv_mr, ibv_dereg_mr> mr) : mr_(std::move(mr)) {}
  [[nodiscard]] ibv_mr& mr() const noexcept override { return *mr_; }

 private:
  Owned<ibv_mr, ibv_dereg_mr> mr_;
};

// The library's own is a static function, which no template may take.
int release_window(ibv_mw* window) { return ibv_dealloc_mw(window); }

class IbvWindow final : public MemoryWindow {
 public:
  explicit IbvWindow(Owned<ibv_mw, release_window> mw) : mw_(std::move(mw)) {}
  [[nodiscard]] ibv_mw& mw() const noexcept override { return *mw_; }

 private:
  Owned<ibv_mw, release_window> mw_;
};

class IbvPair final : public QueuePair, ForkGuard {
 public:
  IbvPair(const Opened& device, const PairShape& shape, ibv_qp_init_attr wanted) : port_(device.port) {
    const NoCancel no_cancel;
    qp_.reset(created(ibv_create_qp(device.pd(shape.zone), &wanted), "ibv_create_qp"));
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_INIT;
    to.port_num = port_;
    to.pkey_index = shape.pkey_index;
    to.qp_access_flags = remote_flags(shape.access, device.facts);
    modify(to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  [[nodiscard]] PairAddress address() const noexcept override { return {qp_->qp_num, first_psn_}; }

  void connect(const Path& path, PairAddress peer) override {
    const PortAddress& own = path.own.address;
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_RTR;
    to.ah_attr = address_vector(path);
    to.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, path.peer.mtu));
    to.dest_qp_num = peer.number;
    to.rq_psn = peer.first_psn & kPsnMask;
    to.max_dest_rd_atomic = to.max_rd_atomic = std::min(own.reads, path.peer.reads);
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

  int post(ibv_send_wr& first) noexcept override {
    const NoCancel no_cancel;
    ibv_send_wr* refused = nullptr;
    return inherited() ? EBADF : ibv_post_send(qp_.get(), &first, &refused);
  }

  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override {
    const NoCancel no_cancel;
    ibv_recv_wr* refused = chain.data();
    if (!inherited() && ibv_post_recv(qp_.get(), chain.data(), &refused) == 0) return chain.size();
    return static_cast<size_t>(refused - chain.data());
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

  [[nodiscard]] ibv_ah_attr address_vector(const Path& path) const noexcept {
    ibv_ah_attr vector{};
    vector.dlid = path.peer.lid;
    vector.sl = path.own.service_level;
    vector.port_num = port_;
    if (path.own.global) {
      vector.is_global = 1;
      store(&vector.grh.dgid, path.peer.gid);
      vector.grh.sgid_index = path.own.gid_index;
      vector.grh.hop_limit = kHopLimit;
      vector.grh.traffic_class = path.own.traffic_class;
    }
    return vector;
  }

  uint8_t port_;
  Owned<ibv_qp, ibv_destroy_qp> qp_;
  // Random, so that a late packet for an earlier pair with the same number is not taken.
  uint32_t first_psn_ = random_value<uint32_t>() & kPsnMask;
};

class IbvQueues final : public DeviceQueues, ForkGuard {
 public:
  IbvQueues(const Opened& device, uint32_t completions, uint32_t shared_receives) : device_(device) {
    const NoCancel no_cancel;
    ibv_context* context = device.context.get();
    notices_.reset(created(ibv_create_comp_channel(context), "ibv_create_comp_channel"));
    make_non_blocking(notices_->fd);
    cq_.reset(created(ibv_create_cq(context, static_cast<int>(completions), owner(), notices_.get(), 0),
                      "ibv_create_cq"));
    if (shared_receives == 0) return;
    ibv_srq_init_attr wanted{owner(), {shared_receives, 1, 0}};
    srq_.reset(created(ibv_create_srq(device.pd(Zone::kFrames), &wanted), "ibv_create_srq"));
  }

  std::unique_ptr<QueuePair> create_pair(const PairShape& shape) override {
    ibv_qp_init_attr wanted{};
    wanted.qp_context = owner();
    wanted.send_cq = wanted.recv_cq = cq_.get();
    wanted.srq = shape.shares_receives ? srq_.get() : nullptr;
    wanted.cap = {shape.depth, shape.shares_receives ? 0 : shape.own_receives, shape.buffers,
                  shape.shares_receives ? 0U : 1U, shape.inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    return std::make_unique<IbvPair>(device_, shape, wanted);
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
  // The context of each object, by which an event finds its link.
  DeviceQueues* owner() noexcept { return this; }

  const Opened& device_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> notices_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
  Owned<ibv_srq, ibv_destroy_srq> srq_;
};

Device::Facts facts_of(const ibv_device_attr& device) noexcept {
  const int buffers = device.max_sge_rd != 0 ? std::min(device.max_sge, device.max_sge_rd) : device.max_sge;
  return {.max_completions = static_cast<uint32_t>(device.max_cqe),
          .max_shared_receives = device.max_srq != 0 ? static_cast<uint32_t>(device.max_srq_wr) : 0,
          .max_buffers = static_cast<uint32_t>(std::max(buffers, 1)),
          .reads = static_cast<uint8_t>(
              std::min({device.max_qp_rd_atom, device.max_qp_init_rd_atom, kMostReadsInFlight})),
          .atomics = device.atomic_cap != IBV_ATOMIC_NONE,
          .coherent_atomics = device.atomic_cap == IBV_ATOMIC_GLOB,
          .windows = (device.device_cap_flags &
                      (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) != 0};
}

class IbvDevice final : public Device {
 public:
  IbvDevice(ibv_device* device, unsigned port) {
    opened_.context.reset(created(ibv_open_device(device), "ibv_open_device"));
    opened_.port = static_cast<uint8_t>(port);
    for (auto& pd : opened_.pds) pd.reset(created(ibv_alloc_pd(context()), "ibv_alloc_pd"));
    make_non_blocking(context()->async_fd);
    ibv_device_attr attributes{};
    errno = ibv_query_device(context(), &attributes);
    if (errno != 0) throw_errno("ibv_query_device");
    opened_.port_count = attributes.phys_port_cnt;
    opened_.facts = facts_of(attributes);
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return opened_.facts; }

  PortState query_port() override {
    const NoCancel no_cancel;
    ibv_port_attr port{};
    errno = ibv_query_port(context(), opened_.port, &port);
    if (errno != 0) throw_errno("ibv_query_port");
    PortState state{.active = port.state == IBV_PORT_ACTIVE,
                    .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
                    .needs_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0,
                    .lid = port.lid,
                    .mtu = static_cast<uint8_t>(port.active_mtu),
                    .gids = query_gids(static_cast<size_t>(port.gid_tbl_len)),
                    .pkeys = {}};
    __be16 pkey = 0;
    for (int index = 0; !state.ethernet && index < port.pkey_tbl_len; ++index)
      state.pkeys.push_back(ibv_query_pkey(context(), opened_.port, index, &pkey) == 0 ? be16toh(pkey) : 0);
    return state;
  }

  std::unique_ptr<Registration> register_memory(Zone zone, MutableBytes memory, unsigned flags) override {
    const NoCancel no_cancel;
    Owned<ibv_mr, ibv_dereg_mr> mr(ibv_reg_mr(opened_.pd(zone), memory.data(), memory.size(), flags));
    return mr ? std::make_unique<IbvRegion>(std::move(mr)) : nullptr;
  }

  std::unique_ptr<Registration> register_dmabuf(int file, uint64_t offset, MutableBytes memory,
                                                unsigned flags) override {
    const NoCancel no_cancel;
    Owned<ibv_mr, ibv_dereg_mr> mr(ibv_reg_dmabuf_mr(opened_.pd(Zone::kJobs), offset, memory.size(),
                                                     address_of(memory.data()), file,
                                                     static_cast<int>(flags)));
    return mr ? std::make_unique<IbvRegion>(std::move(mr)) : nullptr;
  }

  std::unique_ptr<MemoryWindow> create_window() override {
    const NoCancel no_cancel;
    Owned<ibv_mw, release_window> mw(ibv_alloc_mw(opened_.pd(Zone::kJobs), IBV_MW_TYPE_2));
    return mw ? std::make_unique<IbvWindow>(std::move(mw)) : nullptr;
  }

  std::unique_ptr<DeviceQueues> create_queues(uint32_t completions, uint32_t shared_receives) override {
    return std::make_unique<IbvQueues>(opened_, completions, shared_receives);
  }

  [[nodiscard]] int event_fd() const noexcept override { return context()->async_fd; }

  std::optional<DeviceEvent> next_event() noexcept override {
    const NoCancel no_cancel;
    for (ibv_async_event event{}; ibv_get_async_event(context(), &event) == 0;) {
      const std::optional<DeviceEvent> ours = translate(event);
      ibv_ack_async_event(&event);
      if (ours) return ours;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] ibv_context* context() const noexcept { return opened_.context.get(); }

  [[nodiscard]] std::vector<PortState::Gid> query_gids(size_t table_length) const {
    std::vector<ibv_gid_entry> entries(table_length * opened_.port_count);
    const ssize_t count = ibv_query_gid_table(context(), entries.data(), entries.size(), 0);
    errno = static_cast<int>(-count);
    if (count < 0) throw_errno("ibv_query_gid_table");
    std::vector<PortState::Gid> gids;
    for (const ibv_gid_entry& entry : std::span(entries).first(static_cast<size_t>(count))) {
      if (entry.port_num != opened_.port) continue;
      gids.push_back({entry.gid_index, NetAddress{std::to_array(entry.gid.raw), 0},
                      entry.gid_type == IBV_GID_TYPE_ROCE_V2, entry.ndev_ifindex});
    }
    return gids;
  }

  // Empty for an event that the link has no use for.
  [[nodiscard]] std::optional<DeviceEvent> translate(const ibv_async_event& event) const noexcept {
    const ibv_event_type type = event.event_type;
    switch (type) {
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
      case IBV_EVENT_QP_LAST_WQE_REACHED:
        return DeviceEvent{type, static_cast<DeviceQueues*>(event.element.qp->qp_context),
                           event.element.qp->qp_num};
      case IBV_EVENT_CQ_ERR:
        return DeviceEvent{type, static_cast<DeviceQueues*>(event.element.cq->cq_context)};
      case IBV_EVENT_SRQ_ERR:
        return DeviceEvent{type, static_cast<DeviceQueues*>(event.element.srq->srq_context)};
      case IBV_EVENT_DEVICE_FATAL:
        return DeviceEvent{type};
      case IBV_EVENT_PORT_ACTIVE:
      case IBV_EVENT_PORT_ERR:
      case IBV_EVENT_LID_CHANGE:
      case IBV_EVENT_PKEY_CHANGE:
      case IBV_EVENT_GID_CHANGE:
      case IBV_EVENT_SM_CHANGE:
      case IBV_EVENT_CLIENT_REREGISTER:
        return event.element.port_num == opened_.port ? std::optional(DeviceEvent{type}) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  Opened opened_;
};

}  // namespace

std::unique_ptr<Device> open_device(const RdmaPort& port) {
  const NoCancel no_cancel;
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(ibv_get_device_list(nullptr),
                                                                              ibv_free_device_list);
  for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    if (port.device != ibv_get_device_name(*device)) continue;
    // Before Linux 5.12, a fork can leave the child with the pages that the NIC uses. The cure changes the
    // whole process, so it is the program's to choose.
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
      log_info("on this kernel, a process that uses RDMA and forks must set RDMAV_FORK_SAFE=1");
    return std::make_unique<IbvDevice>(*device, port.number);
  }
  throw Error(ENODEV, "libibverbs has no driver for it (ibverbs-providers), or /dev/infiniband lacks it");
}

}  // namespace rdmo::verbs
