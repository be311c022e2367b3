#include "link/verbs/queues.hpp"

#include <algorithm>
#include <numeric>

#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// Drivers round these queue sizes up to a power of two, after adding one.
constexpr uint32_t kCompletionEntries = 8191;
constexpr uint32_t kReceiveBuffers = 255;
constexpr size_t kRepostBatch = 16;
constexpr size_t kPollBatch = 32;

// A wr_id. It is all that a failed completion says of its request.
struct RequestId {
  static constexpr uint32_t kReceive = 0;

  uint32_t pair_serial;  // Never reused, unlike a pair's number. kReceive for a receive.
  uint32_t index;        // The receive buffer's index, or the pair's count of requests up to this one.
};

}  // namespace

Queues::Queues(Device& device, Registrar& registrar, Poller& poller)
    : receives_(std::min({kReceiveBuffers, device.facts().max_receives, device.facts().max_completions / 2})),
      capacity_(std::min(kCompletionEntries, device.facts().max_completions) - receives_),
      room_(capacity_),
      receive_arena_(registrar, receives_ * kFragmentBytes),
      slots_(registrar),
      device_queues_(device.create_queues(capacity_ + receives_, receives_)),
      idle_receives_(receives_) {
  watch_.start(poller, device_queues_->event_fd(), EPOLLIN, *this);
  std::iota(idle_receives_.begin(), idle_receives_.end(), 0);
  repost();
}

unsigned Queues::poll() {
  if (broken_) return 0;
  std::array<ibv_wc, kPollBatch> completions;  // NOLINT(*-member-init): the device fills it.
  const int result = device_queues_->poll(completions);
  if (result < 0) {
    report({IBV_EVENT_CQ_ERR, std::nullopt});
    return 1;
  }
  const auto count = static_cast<unsigned>(result);
  for (const ibv_wc& completion : std::span(completions).first(count)) route(completion);
  if (idle_receives_.size() >= std::min<size_t>(kRepostBatch, receives_)) repost();
  handled_in_sweep_ += count;
  if (count < completions.size() || handled_in_sweep_ >= capacity_ + receives_) end_sweep();
  return count;
}

void Queues::arm() noexcept {
  if (!std::exchange(armed_, true)) device_queues_->request_event();
}

void Queues::report(const DeviceEvent& event) noexcept {
  if (event.pair_number) {
    const auto found = pairs_.find(*event.pair_number);
    if (found != pairs_.end() && found->second->callbacks_ != nullptr)
      found->second->callbacks_->on_event(event.type);
  } else if (event.type == IBV_EVENT_DEVICE_FATAL || event.type == IBV_EVENT_CQ_ERR ||
             event.type == IBV_EVENT_SRQ_ERR) {
    log_warn("the RDMA device has failed: %s", ibv_event_type_str(event.type));
    broken_ = true;
  } else {
    log_info("the RDMA device reports: %s", ibv_event_type_str(event.type));
  }
}

void Queues::on_ready(uint32_t /*epoll_events*/) {
  device_queues_->acknowledge_events();
  armed_ = false;
}

void Queues::route(const ibv_wc& completion) {
  const auto id = std::bit_cast<RequestId>(completion.wr_id);
  const auto found = pairs_.find(completion.qp_num);
  Pair* pair = found == pairs_.end() || found->second->callbacks_ == nullptr ? nullptr : found->second;
  if (id.pair_serial == RequestId::kReceive) {
    idle_receives_.push_back(id.index);
    const size_t length = std::min<size_t>(completion.byte_len, kFragmentBytes);
    if (pair != nullptr) pair->callbacks_->on_receive(completion, {receive_buffer(id.index), length});
  } else if (pair != nullptr && pair->serial_ == id.pair_serial && !pair->has_ended(id.index)) {
    room_ += id.index - pair->ended_;
    pair->ended_ = id.index;
    pair->callbacks_->on_completion(completion.status);
  }
}

void Queues::repost() noexcept {
  while (!idle_receives_.empty()) {
    std::array<ibv_sge, kRepostBatch> pieces{};
    std::array<ibv_recv_wr, kRepostBatch> chain{};
    const size_t count = std::min(idle_receives_.size(), chain.size());
    for (size_t i = 0; i < count; ++i) {
      const uint32_t index = idle_receives_[idle_receives_.size() - 1 - i];
      pieces[i] = {address_of(receive_buffer(index)), kFragmentBytes, receive_arena_.key()};
      chain[i] = {std::bit_cast<uint64_t>(RequestId{RequestId::kReceive, index}),
                  i + 1 < count ? &chain[i + 1] : nullptr, &pieces[i], 1};
    }
    const size_t taken = device_queues_->post_receives(std::span(chain).first(count));
    idle_receives_.resize(idle_receives_.size() - taken);
    if (taken < count) return;
  }
}

void Queues::end_sweep() noexcept {
  ++sweeps_;
  handled_in_sweep_ = 0;
  if (has_passed(orphaned_mark_)) room_ += std::exchange(orphaned_, 0);
}

Pair::Pair(Queues& queues, PairShape shape, Callbacks* callbacks)
    : queues_(queues),
      callbacks_(callbacks),
      device_pair_(queues.device_queues_->create_pair(shape)),
      depth_(shape.depth),
      serial_(queues.next_serial_++) {
  if (queues.next_serial_ == RequestId::kReceive) ++queues.next_serial_;
  queues.pairs_[device_pair_->address().number] = this;
}

Pair::~Pair() {
  queues_.pairs_.erase(device_pair_->address().number);
  if (in_flight() == 0) return;
  queues_.orphaned_ += in_flight();
  queues_.orphaned_mark_ = queues_.mark();
}

int Pair::post(ibv_send_wr& request) noexcept {
  request.wr_id = std::bit_cast<uint64_t>(RequestId{serial_, posted_ + 1});
  if (const int error = device_pair_->post(request)) return error;
  ++posted_;
  --queues_.room_;
  return 0;
}

}  // namespace rdmo::verbs
