#include "fake_verbs.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "os/error.hpp"

namespace rdmo::test {

using namespace verbs;

// Readable once for each time that it was rung.
class FakeBell {
 public:
  FakeBell() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) throw_errno("pipe2");
    in_ = Fd::adopt([&] { return ends[0]; });
    out_ = Fd::adopt([&] { return ends[1]; });
  }

  void ring() const { [[maybe_unused]] const ssize_t count = write(out_.get(), "", 1); }
  [[nodiscard]] int fd() const { return in_.get(); }
  void answer() const {
    char byte = 0;
    [[maybe_unused]] const ssize_t count = read(in_.get(), &byte, 1);
  }
  void break_for_good() { out_ = {}; }

 private:
  Fd in_;
  Fd out_;
};

class FakeQueues;

class FakeDevice final : public Device {
 public:
  struct Key final : Registration {
    Key(FakeDevice& of, Zone where, MutableBytes bytes, unsigned bits)
        : device(of), zone(where), memory(bytes), flags(bits) {
      handle.lkey = handle.rkey = device.fabric.next_number++ << 8;
      device.keys_[handle.lkey] = this;
      device.locked_bytes_ += memory.size();
      device.fabric.pinned_bytes += memory.size();
      ++device.fabric.regions;
    }
    ~Key() override {
      EXPECT_EQ(windows, 0) << "a region is deregistered under its window";
      device.keys_.erase(handle.lkey);
      device.locked_bytes_ -= memory.size();
      device.fabric.pinned_bytes -= memory.size();
      --device.fabric.regions;
    }
    [[nodiscard]] ibv_mr& mr() const noexcept override { return handle; }

    FakeDevice& device;
    Zone zone;
    MutableBytes memory;
    unsigned flags;
    int windows = 0;
    mutable ibv_mr handle{};
  };

  struct Window final : MemoryWindow {
    explicit Window(FakeDevice& of) : device(of), key(of.fabric.next_number++ << 8) {
      handle.rkey = key;
      device.windows_[key >> 8] = this;
    }
    ~Window() override {
      unbind();
      device.windows_.erase(key >> 8);
    }
    [[nodiscard]] ibv_mw& mw() const noexcept override { return handle; }

    void unbind() {
      if (region == nullptr) return;
      --std::exchange(region, nullptr)->windows;
      --device.fabric.bound_windows;
    }

    FakeDevice& device;
    uint32_t key;
    Key* region = nullptr;
    uint32_t pair = 0;
    ibv_mw_bind_info binding{};
    mutable ibv_mw handle{};
  };

  explicit FakeDevice(FakeFabric& of)
      : fabric(of), facts_{of.max_completions, of.max_receives, of.max_buffers, 4, true, true, of.windows} {
    fabric.devices.insert(this);
  }
  ~FakeDevice() override {
    EXPECT_TRUE(keys_.empty() && windows_.empty()) << "a region or a window outlives its device";
    EXPECT_TRUE(queues.empty()) << "queues outlive their device";
    fabric.devices.erase(this);
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  PortState query_port() override { return fabric.port; }
  std::unique_ptr<DeviceQueues> create_queues(uint32_t completions, uint32_t receives) override;
  [[nodiscard]] int event_fd() const noexcept override { return bell.fd(); }

  std::unique_ptr<Registration> register_memory(Zone zone, MutableBytes memory, unsigned flags) override {
    errno = ENOMEM;
    if (locked_bytes_ + memory.size() > fabric.lockable_bytes) return nullptr;
    ++fabric.registrations;
    if (fabric.on_register) fabric.on_register(memory, flags);
    return std::make_unique<Key>(*this, zone, memory, flags);
  }

  std::unique_ptr<MemoryWindow> create_window() override {
    EXPECT_TRUE(facts_.windows);
    return std::make_unique<Window>(*this);
  }

  std::optional<DeviceEvent> next_event() noexcept override {
    if (events_.empty()) return std::nullopt;
    bell.answer();
    const DeviceEvent event = events_.front();
    events_.pop_front();
    return event;
  }

  void raise(DeviceEvent event) {
    events_.push_back(event);
    bell.ring();
  }

  [[nodiscard]] Key* key(uint32_t number) const {
    const auto found = keys_.find(number);
    return found != keys_.end() ? found->second : nullptr;
  }
  [[nodiscard]] Window* window(uint32_t number) const {
    const auto found = windows_.find(number >> 8);
    return found != windows_.end() && found->second->key == number ? found->second : nullptr;
  }

  [[nodiscard]] bool covers(Zone zone, uint32_t number, uint64_t address, size_t length,
                            unsigned flags) const {
    const Key* found = key(number);
    if (found == nullptr || found->zone != zone || (found->flags & flags) != flags) return false;
    const uint64_t start = address_of(found->memory.data());
    return address >= start && address + length <= start + found->memory.size();
  }

  FakeFabric& fabric;
  std::set<const DeviceQueues*> queues;
  size_t pair_count = 0;
  FakeBell bell;

 private:
  Facts facts_;
  std::map<uint32_t, Key*> keys_;
  std::map<uint32_t, Window*> windows_;
  size_t locked_bytes_ = 0;
  std::deque<DeviceEvent> events_;
};

// A receive queue, shared or a pair's own.
struct FakeReceives {
  FakeReceives(FakeDevice& of, size_t most) : device(of), limit(most) {}
  ~FakeReceives() {
    for (const auto& [id, piece] : posted) {
      EXPECT_TRUE(device.covers(Zone::kFrames, piece.lkey, piece.addr, piece.length, IBV_ACCESS_LOCAL_WRITE))
          << "a posted buffer is gone";
    }
  }

  size_t post(std::span<ibv_recv_wr> chain) {
    for (const ibv_recv_wr* it = chain.data(); it != nullptr; it = it->next)
      posted.emplace_back(it->wr_id, *it->sg_list);
    EXPECT_LE(posted.size(), limit) << "the receive queue overflows";
    ++device.fabric.receive_batches;
    return chain.size();
  }

  FakeDevice& device;
  size_t limit;
  std::deque<std::pair<uint64_t, ibv_sge>> posted;
};

class FakeQueues final : public DeviceQueues {
 public:
  FakeQueues(FakeDevice& of, uint32_t completions, uint32_t max_receives)
      : device(of), receives(of, max_receives), max_completions_(completions) {
    EXPECT_LE(completions, of.facts().max_completions);
    EXPECT_LE(max_receives, of.facts().max_shared_receives);
    device.queues.insert(this);
  }
  ~FakeQueues() override {
    EXPECT_EQ(pair_count, 0) << "a pair outlives its queues";
    device.queues.erase(this);
  }

  std::unique_ptr<QueuePair> create_pair(const PairShape& shape) override;
  int poll(std::span<ibv_wc> completions) noexcept override;
  void request_event() noexcept override { wants_event_ = true; }
  void acknowledge_events() noexcept override { bell_.answer(); }
  [[nodiscard]] int event_fd() const noexcept override { return bell_.fd(); }
  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override { return receives.post(chain); }

  // Polling it frees `slots` of its pair's send queue.
  void complete(const ibv_wc& completion, size_t slots) {
    completions_.emplace_back(completion, slots);
    EXPECT_LE(completions_.size(), max_completions_) << "the completion queue overflows";
    if (std::exchange(wants_event_, false)) bell_.ring();
  }

  FakeDevice& device;
  FakeReceives receives;
  int pair_count = 0;

 private:
  size_t max_completions_;
  std::deque<std::pair<ibv_wc, size_t>> completions_;
  bool wants_event_ = false;
  FakeBell bell_;
};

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
    land_writes();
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

  static Data gather(const std::vector<ibv_sge>& pieces) {
    Data data;
    for (const ibv_sge& piece : pieces)
      data.insert(data.end(), pointer_at(piece.addr), pointer_at(piece.addr) + piece.length);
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
      it.inlined = gather(std::exchange(it.pieces, {}));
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
      copy_bytes(pointer_at(piece.addr), std::exchange(next, next + piece.length), piece.length);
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

  void land_writes() {
    for (const auto& [address, data] : std::exchange(unlanded_, {}))
      copy_bytes(pointer_at(address), data.data(), data.size());
  }

  [[nodiscard]] bool respond(const ibv_send_wr& request, Data& data) {
    if (request.opcode == IBV_WR_RDMA_WRITE) {
      if (!allows(IBV_ACCESS_REMOTE_WRITE, request.wr.rdma.rkey, request.wr.rdma.remote_addr, data.size()))
        return false;
      unlanded_.emplace_back(request.wr.rdma.remote_addr, std::move(data));
      if (!fabric_.delays_writes) land_writes();
      return true;
    }
    land_writes();
    if (request.opcode == IBV_WR_RDMA_READ) {
      if (!allows(IBV_ACCESS_REMOTE_READ, request.wr.rdma.rkey, request.wr.rdma.remote_addr, data.size()))
        return false;
      copy_bytes(data.data(), pointer_at(request.wr.rdma.remote_addr), data.size());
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
  std::vector<std::pair<uint64_t, Data>> unlanded_;
  size_t unreported_ = 0;
  bool halted_ = false;
};

std::unique_ptr<DeviceQueues> FakeDevice::create_queues(uint32_t completions, uint32_t receives) {
  return std::make_unique<FakeQueues>(*this, completions, receives);
}

std::unique_ptr<QueuePair> FakeQueues::create_pair(const PairShape& shape) {
  if (shape.inline_bytes > device.fabric.inline_bytes) throw Error(EINVAL, "too much inline space");
  if (device.pair_count >= device.fabric.max_pairs) throw Error(ENOSPC, "no more queue pairs");
  EXPECT_TRUE(!shape.shares_receives || receives.limit != 0);
  EXPECT_LE(shape.buffers, device.facts().max_buffers);
  return std::make_unique<FakePair>(*this, shape);
}

int FakeQueues::poll(std::span<ibv_wc> completions) noexcept {
  device.fabric.run();
  size_t count = 0;
  for (; count < completions.size() && !completions_.empty(); completions_.pop_front()) {
    const auto& [completion, slots] = completions_.front();
    completions[count++] = completion;
    const auto pair = device.fabric.pairs.find(completion.qp_num);
    if (pair != device.fabric.pairs.end()) pair->second->slots_used -= slots;
  }
  return static_cast<int>(count);
}

std::unique_ptr<Device> FakeFabric::make_device() {
  if (absent) throw Error(ENODEV, "the device is absent");
  return std::make_unique<FakeDevice>(*this);
}

std::shared_ptr<Adapters> FakeFabric::make_adapters() {
  RdmaPort only;
  only.device = "fake0";
  only.number = 1;
  only.kind = RdmaPort::Kind::kInfiniBand;
  only.state = "ACTIVE";
  return std::make_shared<Adapters>(Adapters::Host{[only] { return std::vector{only}; },
                                                   [this](const RdmaPort&) { return make_device(); }});
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the pairs.
void FakeFabric::run() {
  if (active.empty()) return;
  std::vector<FakePair*> due(active.begin(), active.end());
  std::ranges::sort(due, {}, [](const FakePair* pair) { return pair->address().number; });
  for (FakePair* pair : due) pair->run();
}

void FakeFabric::announce(ibv_event_type type) const {
  for (FakeDevice* device : devices) {
    if (type != IBV_EVENT_CQ_ERR) device->raise({type});
    for (const DeviceQueues* queues : device->queues) {
      if (type == IBV_EVENT_CQ_ERR) device->raise({type, queues});
    }
  }
}

QueuePair& FakeFabric::first_pair() const { return *pairs.begin()->second; }

void FakeFabric::reset_devices() const {
  for (FakeDevice* device : devices) device->bell.break_for_good();
}

}  // namespace rdmo::test
