#include "fake_verbs.hpp"

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <deque>
#include <set>

#include "os/error.hpp"

namespace rdmo::test {

using namespace verbs;

// Readable once for each time that it was rung.
class FakeBell {
 public:
  void ring() const { eventfd_write(fd_.get(), 1); }
  [[nodiscard]] int fd() const { return fd_.get(); }
  void answer() const {
    eventfd_t one = 0;
    eventfd_read(fd_.get(), &one);
  }

 private:
  Fd fd_ = Fd::open("eventfd", [] { return eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE | EFD_CLOEXEC); });
};

class FakeDevice final : public Device {
 public:
  explicit FakeDevice(FakeFabric& of) : fabric(of) {
    facts_ = {{.mtu = IBV_MTU_1024, .reads = 4, .atomics = 1}, of.max_completions, of.max_receives, true};
  }
  ~FakeDevice() override {
    EXPECT_TRUE(keys_.empty()) << "a region outlives its device";
    EXPECT_EQ(queue_count, 0) << "queues outlive their device";
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  std::unique_ptr<DeviceQueues> create_queues(uint32_t completions, uint32_t receives) override;
  [[nodiscard]] int event_fd() const noexcept override { return bell_.fd(); }

  std::unique_ptr<Registration> register_memory(MutableBytes memory, unsigned access) override {
    errno = ENOMEM;
    if (locked_bytes_ + memory.size() > fabric.lockable_bytes) return nullptr;
    return std::make_unique<Key>(*this, memory, access);
  }

  std::optional<DeviceEvent> next_event() noexcept override {
    if (events_.empty()) return std::nullopt;
    bell_.answer();
    const DeviceEvent event = events_.front();
    events_.pop_front();
    return event;
  }

  void raise(DeviceEvent event) {
    events_.push_back(event);
    bell_.ring();
  }

  [[nodiscard]] bool covers(uint32_t key, uint64_t address, size_t length, unsigned access) const {
    const auto found = keys_.find(key);
    if (found == keys_.end() || (found->second->access & access) != access) return false;
    const uint64_t start = address_of(found->second->memory.data());
    return address >= start && address + length <= start + found->second->memory.size();
  }

  FakeFabric& fabric;
  int queue_count = 0;

 private:
  struct Key final : Registration {
    Key(FakeDevice& of, MutableBytes bytes, unsigned bits) : device(of), memory(bytes), access(bits) {
      device.keys_[number] = this;
      device.locked_bytes_ += memory.size();
      ++device.fabric.regions;
    }
    ~Key() override {
      device.keys_.erase(number);
      device.locked_bytes_ -= memory.size();
      --device.fabric.regions;
    }
    [[nodiscard]] uint64_t remote_key() const noexcept override { return number; }
    [[nodiscard]] uint32_t local_key() const noexcept override { return number; }

    FakeDevice& device;
    MutableBytes memory;
    unsigned access;
    uint32_t number = device.fabric.next_number++;
  };

  Facts facts_;
  std::map<uint32_t, Key*> keys_;
  size_t locked_bytes_ = 0;
  std::deque<DeviceEvent> events_;
  FakeBell bell_;
};

class FakeQueues final : public DeviceQueues {
 public:
  FakeQueues(FakeDevice& of, uint32_t completions, uint32_t max_receives)
      : device(of), max_completions_(completions), max_receives_(max_receives) {
    EXPECT_LE(completions, of.facts().max_completions);
    EXPECT_LE(max_receives, of.facts().max_receives);
    ++device.queue_count;
  }
  ~FakeQueues() override {
    EXPECT_EQ(pair_count, 0) << "a pair outlives its queues";
    for (const auto& [id, piece] : receives) {
      EXPECT_TRUE(device.covers(piece.lkey, piece.addr, piece.length, kPinLocalWrite))
          << "a posted buffer is gone";
    }
    --device.queue_count;
  }

  std::unique_ptr<QueuePair> create_pair(PairShape shape) override;
  int poll(std::span<ibv_wc> completions) noexcept override;
  void request_event() noexcept override { wants_event_ = true; }
  void acknowledge_events() noexcept override { bell_.answer(); }
  [[nodiscard]] int event_fd() const noexcept override { return bell_.fd(); }

  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override {
    for (const ibv_recv_wr* it = chain.data(); it != nullptr; it = it->next) {
      receives.emplace_back(it->wr_id, *it->sg_list);
    }
    EXPECT_LE(receives.size(), max_receives_) << "the receive queue overflows";
    ++device.fabric.receive_batches;
    return chain.size();
  }

  // Polling it frees `slots` of its pair's send queue.
  void complete(const ibv_wc& completion, size_t slots) {
    completions_.emplace_back(completion, slots);
    EXPECT_LE(completions_.size(), max_completions_) << "the completion queue overflows";
    if (std::exchange(wants_event_, false)) bell_.ring();
  }

  FakeDevice& device;
  std::deque<std::pair<uint64_t, ibv_sge>> receives;
  int pair_count = 0;

 private:
  size_t max_completions_;
  size_t max_receives_;
  std::deque<std::pair<ibv_wc, size_t>> completions_;
  bool wants_event_ = false;
  FakeBell bell_;
};

class FakePair final : public QueuePair {
 public:
  FakePair(FakeQueues& of, PairShape shape) : queues(of), fabric_(of.device.fabric), shape_(shape) {
    fabric_.pairs[number_] = this;
    ++queues.pair_count;
  }
  ~FakePair() override {
    fabric_.pairs.erase(number_);
    --queues.pair_count;
  }

  [[nodiscard]] PairAddress address() const noexcept override { return {number_, 0}; }
  [[nodiscard]] size_t inline_bytes() const noexcept override { return fabric_.inline_bytes; }
  void connect(const Path& /*path*/, PairAddress peer) override { peer_ = peer.number; }
  void allow(unsigned access) override { access_ = access; }

  int post(ibv_send_wr& request) noexcept override {
    const bool empty_write = request.opcode == IBV_WR_RDMA_WRITE && request.num_sge == 0;
    if (empty_write && fabric_.refuses_empty_writes) return EINVAL;
    if (fabric_.posts_until_failure >= 0 && fabric_.posts_until_failure-- == 0) return ENOMEM;
    EXPECT_NE(peer_, 0U) << "the pair is not connected";
    EXPECT_LE(++slots_used, shape_.depth) << "the send queue overflows";
    Request& it =
        requests_.emplace_back(Request{request, request.num_sge == 0 ? ibv_sge{} : *request.sg_list, {}});
    if ((request.send_flags & IBV_SEND_INLINE) != 0) {
      EXPECT_LE(it.piece.length, inline_bytes());
      it.copy.assign(pointer_at(it.piece.addr), pointer_at(it.piece.addr) + it.piece.length);
      ++fabric_.inline_requests;
    }
    if (fabric_.on_post) fabric_.on_post(request);
    ++fabric_.requests;
    fabric_.signalled_requests += (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    fabric_.empty_writes += empty_write ? 1 : 0;
    fabric_.grants += request.opcode == IBV_WR_SEND_WITH_IMM && request.num_sge == 0 ? 1 : 0;
    run();
    return 0;
  }

  void halt() noexcept override {
    if (std::exchange(halted_, true)) return;
    if (shape_.receives) queues.device.raise({IBV_EVENT_QP_LAST_WQE_REACHED, number_});
    while (!requests_.empty()) finish(IBV_WC_WR_FLUSH_ERR);
  }

  void run() {
    acknowledge();
    while (!requests_.empty() && (halted_ || !fabric_.paused)) {
      const std::optional<ibv_wc_status> status = halted_ ? IBV_WC_WR_FLUSH_ERR : execute(requests_.front());
      if (!status) return;
      finish(*status);
      if (*status != IBV_WC_SUCCESS) halt();
    }
  }

  FakeQueues& queues;
  size_t slots_used = 0;

 private:
  struct Request {
    ibv_send_wr wr;
    ibv_sge piece;
    std::vector<std::byte> copy;
  };

  // Empty while it has to be tried again.
  std::optional<ibv_wc_status> execute(Request& request) {
    if (fabric_.severed) return IBV_WC_RETRY_EXC_ERR;
    const auto found = fabric_.pairs.find(peer_);
    if (found == fabric_.pairs.end() || found->second->halted_) return std::nullopt;
    FakePair& peer = *found->second;
    EXPECT_EQ(peer.peer_, number_) << "the peer's pair is not connected yet";
    const ibv_wr_opcode opcode = request.wr.opcode;
    MutableBytes local = request.copy;
    if (local.empty() && request.piece.length != 0) {
      const unsigned access =
          opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE ? 0 : +kPinLocalWrite;
      if (!queues.device.covers(request.piece.lkey, request.piece.addr, request.piece.length, access)) {
        ADD_FAILURE() << "a request's local memory is not registered";
        return IBV_WC_LOC_PROT_ERR;
      }
      local = {pointer_at(request.piece.addr), request.piece.length};
    }
    if (opcode == IBV_WR_SEND_WITH_IMM) return peer.receive(local, request.wr.imm_data);
    if (peer.respond(request.wr, local)) return IBV_WC_SUCCESS;
    peer.halt();
    return IBV_WC_REM_ACCESS_ERR;
  }

  std::optional<ibv_wc_status> receive(Bytes data, uint32_t immediate) {
    if (queues.receives.empty()) return std::nullopt;
    const auto [id, piece] = queues.receives.front();
    queues.receives.pop_front();
    EXPECT_TRUE(shape_.receives && data.size() <= piece.length);
    copy_bytes(pointer_at(piece.addr), data.data(), data.size());
    ibv_wc completion{};
    completion.wr_id = id;
    completion.opcode = IBV_WC_RECV;
    completion.byte_len = static_cast<uint32_t>(data.size());
    completion.imm_data = immediate;
    completion.qp_num = number_;
    completion.wc_flags = IBV_WC_WITH_IMM;
    queues.complete(completion, 0);
    return IBV_WC_SUCCESS;
  }

  [[nodiscard]] bool respond(const ibv_send_wr& request, MutableBytes local) const {
    const auto may = [&](unsigned access, uint32_t key, uint64_t address) {
      return (access_ & access) != 0 &&
             (local.empty() || queues.device.covers(key, address, local.size(), access));
    };
    if (request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_READ) {
      const auto [address, key] = request.wr.rdma;
      const bool reads = request.opcode == IBV_WR_RDMA_READ;
      if (!may(reads ? kPinRemoteRead : kPinRemoteWrite, key, address)) return false;
      copy_bytes(reads ? local.data() : pointer_at(address), reads ? pointer_at(address) : local.data(),
                 local.size());
      return true;
    }
    const auto [address, compare_or_add, swap, key] = request.wr.atomic;
    if (!may(kPinRemoteAtomic, key, address)) return false;
    const auto old = load<uint64_t>(pointer_at(address));
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      store(pointer_at(address), old + compare_or_add);
    } else if (old == compare_or_add) {
      store(pointer_at(address), swap);
    }
    store(local.data(), old);
    return true;
  }

  void finish(ibv_wc_status status) {
    const ibv_send_wr request = requests_.front().wr;
    requests_.pop_front();
    ++unreported_;
    if (status == IBV_WC_SUCCESS && (request.send_flags & IBV_SEND_SIGNALED) == 0) return;
    ibv_wc completion{};
    completion.wr_id = request.wr_id;
    completion.status = status;
    completion.qp_num = number_;
    late_.emplace_back(completion, std::exchange(unreported_, 0));
    acknowledge();
  }

  void acknowledge() {
    for (; !late_.empty() && fabric_.unacknowledged_pair != number_; late_.pop_front()) {
      queues.complete(late_.front().first, late_.front().second);
    }
  }

  FakeFabric& fabric_;
  PairShape shape_;
  uint32_t number_ = fabric_.next_number++;
  uint32_t peer_ = 0;
  unsigned access_ = 0;
  std::deque<Request> requests_;
  std::deque<std::pair<ibv_wc, size_t>> late_;
  size_t unreported_ = 0;
  bool halted_ = false;
};

std::unique_ptr<DeviceQueues> FakeDevice::create_queues(uint32_t completions, uint32_t receives) {
  return std::make_unique<FakeQueues>(*this, completions, receives);
}

std::unique_ptr<QueuePair> FakeQueues::create_pair(PairShape shape) {
  int& countdown = device.fabric.pairs_until_failure;
  if (countdown >= 0 && countdown-- == 0) throw Error(ENOSPC, "no more queue pairs");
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

std::unique_ptr<Device> FakeFabric::make_device() { return std::make_unique<FakeDevice>(*this); }

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the pairs.
void FakeFabric::run() {
  for (const auto& [number, pair] : pairs) pair->run();
}

void FakeFabric::announce(ibv_event_type type) const {
  std::set<FakeDevice*> devices;
  for (const auto& [number, pair] : pairs) devices.insert(&pair->queues.device);
  for (FakeDevice* device : devices) device->raise({type, std::nullopt});
}

}  // namespace rdmo::test
