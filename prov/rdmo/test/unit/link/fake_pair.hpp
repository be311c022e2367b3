// SPDX-License-Identifier: BSD-2-Clause
// The fake verbs device's queue pair, which carries out requests.
#pragma once

#include "fake_device.hpp"

namespace rdmo::test {

class FakePair final : public QueuePair {
 public:
  FakePair(FakeQueues& of, const PairShape& shape)
      : queues(of),
        device_(of.device),
        fabric_(of.device.fabric),
        shape_(shape),
        own_(of.device, shape.own_receives) {
    fabric_.pairs[number_] = this;
    fabric_.pinned_bytes += queue_bytes();
    fabric_.last_pkey_index = shape.pkey_index;
    ++queues.pair_count;
    ++device_.pair_count;
  }
  ~FakePair() override {
    while (!unlanded_.empty()) land_writes(unlanded_.begin()->first);
    fabric_.pairs.erase(number_);
    fabric_.active.erase(this);
    fabric_.pinned_bytes -= queue_bytes();
    --queues.pair_count;
    --device_.pair_count;
  }

  [[nodiscard]] PairAddress address() const noexcept override { return {number_, 0}; }
  void connect(const Path& path, PairAddress peer) override {
    peer_ = peer.number;
    fabric_.last_path = path;
  }
  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override { return own_.post(chain); }

  int post(ibv_send_wr& first) noexcept override {
    int error = 0;
    for (const ibv_send_wr* request = &first; request != nullptr && error == 0; request = request->next)
      error = take(*request);
    ++fabric_.doorbells;
    run();
    return error;
  }

  void halt() noexcept override {
    if (std::exchange(halted_, true)) return;
    if (shape_.shares_receives) device_.raise({IBV_EVENT_QP_LAST_WQE_REACHED, &queues, number_});
    for (; !own_.posted.empty(); own_.posted.pop_front())
      queues.complete(completion_of(own_.posted.front().first, IBV_WC_WR_FLUSH_ERR), 0);
    while (!requests_.empty()) finish(IBV_WC_WR_FLUSH_ERR);
  }

  void run() {
    acknowledge();
    while (!requests_.empty() && (halted_ || !fabric_.paused)) {
      const std::optional<ibv_wc_status> status = halted_ ? IBV_WC_WR_FLUSH_ERR : execute(requests_.front());
      if (!status) break;
      finish(*status);
      if (*status != IBV_WC_SUCCESS) halt();
    }
    if (requests_.empty() && late_.empty()) {
      fabric_.active.erase(this);
    } else {
      fabric_.active.insert(this);
    }
  }

  FakeQueues& queues;
  size_t slots_used = 0;

 private:
  using Data = std::vector<std::byte>;

  struct Request {
    ibv_send_wr wr;
    std::vector<ibv_sge> pieces;
    Data inlined{};
    uint32_t window_key = 0;  // These two are of a bind.
    uint32_t region_key = 0;
  };

  // As mlx5_calc_send_wqe has it, in rdma-core.
  [[nodiscard]] size_t queue_bytes() const {
    const size_t data = std::max<size_t>(round_up(4 + shape_.inline_bytes, 16), 16 * shape_.buffers);
    return std::bit_ceil(round_up(192 + data, 64) * shape_.depth);
  }

  [[nodiscard]] ibv_wc completion_of(uint64_t id, ibv_wc_status status) const {
    ibv_wc completion{};
    completion.wr_id = id;
    completion.status = status;
    completion.qp_num = number_;
    return completion;
  }

  // The CPU reads an inline request's buffers, and so uses no key.
  [[nodiscard]] Data gather(const std::vector<ibv_sge>& pieces, bool by_cpu = false) const {
    Data data;
    for (const ibv_sge& piece : pieces) {
      const std::byte* from = by_cpu ? pointer_at(piece.addr) : device_.reach(piece.lkey, piece.addr);
      data.insert(data.end(), from, from + piece.length);
    }
    return data;
  }

  int take(const ibv_send_wr& request) {
    const bool empty_write = request.opcode == IBV_WR_RDMA_WRITE && request.num_sge == 0;
    if (empty_write && fabric_.refuses_empty_writes) return EINVAL;
    if (fabric_.posts_until_failure >= 0 && fabric_.posts_until_failure-- == 0) return ENOMEM;
    EXPECT_NE(peer_, 0U) << "the pair is not connected";
    EXPECT_LE(++slots_used, shape_.depth) << "the send queue overflows";
    EXPECT_LE(static_cast<uint32_t>(request.num_sge), shape_.buffers);
    Request& it =
        requests_.emplace_back(Request{request, {request.sg_list, request.sg_list + request.num_sge}});
    if ((request.send_flags & IBV_SEND_INLINE) != 0) {
      it.inlined = gather(std::exchange(it.pieces, {}), true);
      EXPECT_LE(it.inlined.size(), shape_.inline_bytes);
      ++fabric_.inline_requests;
    }
    if (request.opcode == IBV_WR_BIND_MW) {
      it.window_key = request.bind_mw.mw->rkey;
      it.region_key = request.bind_mw.bind_info.mr->lkey;
    }
    if (fabric_.on_post) fabric_.on_post(request);
    ++fabric_.requests;
    fabric_.signalled_requests += (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    fabric_.empty_writes += empty_write ? 1 : 0;
    fabric_.grants += request.opcode == IBV_WR_SEND_WITH_IMM && request.num_sge == 0 ? 1 : 0;
    return 0;
  }

  ibv_wc_status bind(const Request& request) {
    FakeDevice::Window* window = device_.window(request.window_key);
    const ibv_mw_bind_info& info = request.wr.bind_mw.bind_info;
    if (fabric_.refuses_binds || window == nullptr || window->region != nullptr ||
        !device_.covers(shape_.zone, request.region_key, info.addr, info.length, IBV_ACCESS_MW_BIND))
      return IBV_WC_MW_BIND_ERR;
    window->key = request.wr.bind_mw.rkey;
    window->region = device_.key(request.region_key);
    window->pair = number_;
    window->binding = info;
    ++window->region->windows;
    ++fabric_.bound_windows;
    return IBV_WC_SUCCESS;
  }

  ibv_wc_status invalidate(uint32_t key) {
    FakeDevice::Window* window = device_.window(key);
    if (window == nullptr || window->region == nullptr || window->pair != number_) return IBV_WC_MW_BIND_ERR;
    window->unbind();
    return IBV_WC_SUCCESS;
  }

  // Empty while it has to be tried again.
  std::optional<ibv_wc_status> execute(Request& request) {
    const ibv_wr_opcode opcode = request.wr.opcode;
    if (opcode == IBV_WR_BIND_MW) return bind(request);
    if (opcode == IBV_WR_LOCAL_INV) return invalidate(request.wr.invalidate_rkey);
    if (fabric_.severed) return IBV_WC_RETRY_EXC_ERR;
    const auto found = fabric_.pairs.find(peer_);
    if (found == fabric_.pairs.end() || found->second->halted_) return std::nullopt;
    FakePair& peer = *found->second;
    EXPECT_EQ(peer.peer_, number_) << "the peer's pair is not connected yet";
    const bool outward = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE;
    for (const ibv_sge& piece : request.pieces) {
      if (device_.covers(shape_.zone, piece.lkey, piece.addr, piece.length,
                         outward ? 0 : +IBV_ACCESS_LOCAL_WRITE))
        continue;
      ADD_FAILURE() << "a request's local memory is not registered";
      return IBV_WC_LOC_PROT_ERR;
    }
    Data data = request.pieces.empty() ? request.inlined : gather(request.pieces);
    if (opcode == IBV_WR_SEND_WITH_IMM) return peer.receive(data, request.wr.imm_data);
    if (!peer.respond(request.wr, data)) {
      peer.halt();
      return IBV_WC_REM_ACCESS_ERR;
    }
    const std::byte* next = data.data();
    for (const ibv_sge& piece : std::span(request.pieces).first(outward ? 0 : request.pieces.size()))
      copy_bytes(device_.reach(piece.lkey, piece.addr), std::exchange(next, next + piece.length),
                 piece.length);
    return IBV_WC_SUCCESS;
  }

  std::optional<ibv_wc_status> receive(Bytes data, uint32_t immediate) {
    auto& posted = (shape_.shares_receives ? queues.receives : own_).posted;
    if (posted.empty()) {
      ++fabric_.receiver_not_ready;
      return std::nullopt;
    }
    const auto [id, piece] = posted.front();
    posted.pop_front();
    EXPECT_LE(data.size(), piece.length);
    copy_bytes(pointer_at(piece.addr), data.data(), data.size());
    ibv_wc completion = completion_of(id, IBV_WC_SUCCESS);
    completion.opcode = IBV_WC_RECV;
    completion.byte_len = static_cast<uint32_t>(data.size());
    completion.imm_data = immediate;
    completion.wc_flags = IBV_WC_WITH_IMM;
    queues.complete(completion, 0);
    return IBV_WC_SUCCESS;
  }

  [[nodiscard]] bool allows(unsigned flag, uint32_t key, uint64_t address, size_t length) const {
    if (!fabric_.ignores_pair_access && (remote_flags(shape_.access, device_.facts()) & flag) == 0)
      return false;
    if (length == 0 || device_.covers(shape_.zone, key, address, length, flag)) return true;
    const FakeDevice::Window* window = device_.window(key);
    if (window == nullptr || window->region == nullptr || window->pair != number_) return false;
    const ibv_mw_bind_info& bound = window->binding;
    return (bound.mw_access_flags & flag) != 0 && address >= bound.addr &&
           address + length <= bound.addr + bound.length;
  }

  void land_writes(const std::byte* dmabuf) {
    for (const auto& [to, data] : unlanded_[dmabuf]) copy_bytes(to, data.data(), data.size());
    unlanded_.erase(dmabuf);
  }

  [[nodiscard]] bool respond(const ibv_send_wr& request, Data& data) {
    if (request.opcode == IBV_WR_RDMA_WRITE) {
      if (!allows(IBV_ACCESS_REMOTE_WRITE, request.wr.rdma.rkey, request.wr.rdma.remote_addr, data.size()))
        return false;
      const auto [address, key] = request.wr.rdma;
      unlanded_[device_.dmabuf_of(key)].emplace_back(device_.reach(key, address), std::move(data));
      if (!fabric_.delays_writes) land_writes(device_.dmabuf_of(key));
      return true;
    }
    land_writes(request.opcode == IBV_WR_RDMA_READ ? device_.dmabuf_of(request.wr.rdma.rkey) : nullptr);
    if (request.opcode == IBV_WR_RDMA_READ) {
      if (!allows(IBV_ACCESS_REMOTE_READ, request.wr.rdma.rkey, request.wr.rdma.remote_addr, data.size()))
        return false;
      copy_bytes(data.data(), device_.reach(request.wr.rdma.rkey, request.wr.rdma.remote_addr), data.size());
      return true;
    }
    const auto [address, compare_or_add, swap, key] = request.wr.atomic;
    if (!allows(IBV_ACCESS_REMOTE_ATOMIC, key, address, data.size())) return false;
    const auto old = load<uint64_t>(pointer_at(address));
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      store(pointer_at(address), old + compare_or_add);
    } else if (old == compare_or_add) {
      store(pointer_at(address), swap);
    }
    store(data.data(), old);
    return true;
  }

  void finish(ibv_wc_status status) {
    const ibv_send_wr request = requests_.front().wr;
    requests_.pop_front();
    ++unreported_;
    if (status == IBV_WC_SUCCESS && (request.send_flags & IBV_SEND_SIGNALED) == 0) return;
    late_.emplace_back(completion_of(request.wr_id, status), std::exchange(unreported_, 0));
    acknowledge();
  }

  void acknowledge() {
    for (; !late_.empty() && fabric_.unacknowledged_pair != number_; late_.pop_front()) {
      queues.complete(late_.front().first, late_.front().second);
    }
  }

  FakeDevice& device_;
  FakeFabric& fabric_;
  PairShape shape_;
  FakeReceives own_;
  uint32_t number_ = fabric_.next_number++;
  uint32_t peer_ = 0;
  std::deque<Request> requests_;
  std::deque<std::pair<ibv_wc, size_t>> late_;
  // By their dmabuf, which is null for the host.
  std::map<const std::byte*, std::vector<std::pair<std::byte*, Data>>> unlanded_;
  size_t unreported_ = 0;
  bool halted_ = false;
};

}  // namespace rdmo::test
