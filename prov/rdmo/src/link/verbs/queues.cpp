#include "link/verbs/queues.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// Drivers round queue sizes up to a power of two, after adding one. Either of the first two, with the third,
// makes up a completion queue.
constexpr uint32_t kMostSharedReceives = 8191;
constexpr uint32_t kMostOwnReceives = 57343;
constexpr uint32_t kMostSends = 8192;

constexpr uint32_t kSharedReceivesStep = 32;
constexpr size_t kPollBatch = 64;
// There is no way to ask how much a device inlines: irdma takes 101 bytes or 48, and bnxt_re 96.
constexpr std::array<uint32_t, 3> kSmallerInlineBytes{96, 48, 0};

uint32_t most_receives_on(const Device::Facts& facts) noexcept {
  const uint32_t most = facts.max_shared_receives != 0
                            ? std::min(kMostSharedReceives, facts.max_shared_receives)
                            : kMostOwnReceives;
  return std::min(most, facts.max_completions / 2);
}

constexpr uint32_t own_receives_for(uint32_t window) noexcept {
  return ReceiveBuffers::size_for(window + kUncountedSends);
}

}  // namespace

Queues::Queues(Adapter& adapter, Poller& poller)
    : adapter_(adapter),
      shares_receives_(adapter.facts().max_shared_receives != 0),
      most_receives_(most_receives_on(adapter.facts())),
      capacity_(std::min(kMostSends, adapter.facts().max_completions - most_receives_)),
      room_(capacity_),
      slots_(adapter, Zone::kFrames),
      receives_(adapter, 0),
      device_queues_(
          adapter.device().create_queues(capacity_ + most_receives_, shares_receives_ ? most_receives_ : 0)) {
  // Under a low limit on locked memory, fewer buffers cost only speed.
  const uint32_t first = ReceiveBuffers::size_for(SharedWindows::kBaseBuffers + kSharedReceivesStep);
  uint32_t count = shares_receives_ ? std::min(first, most_receives_) : 0;
  while (!receives_.grow_to(*device_queues_, count)) {
    if (count <= kSharedReceivesStep) throw Error(ENOMEM, "the link's buffers cannot be registered");
    count /= 4;
    may_grow_ = false;
  }
  watch_.start(poller, device_queues_->event_fd(), EPOLLIN, *this);
  adapter_.open_mailbox(*device_queues_);
}

Queues::~Queues() { adapter_.close_mailbox(*device_queues_); }

unsigned Queues::poll() {
  if (broken_) return 0;
  std::array<ibv_wc, kPollBatch> completions;  // NOLINT(*-member-init): the device fills it.
  const int result = device_queues_->poll(completions);
  if (result < 0) {
    log_warn("the RDMA device's completion queue has failed");
    broken_ = true;
    return 1;
  }
  const auto count = static_cast<unsigned>(result);
  for (const ibv_wc& completion : std::span(completions).first(count)) route(completion);
  handled_in_sweep_ += count;
  if (count < completions.size() || handled_in_sweep_ >= capacity_ + most_receives_) end_sweep();
  return count;
}

void Queues::arm() noexcept {
  if (!broken_ && !std::exchange(armed_, true)) device_queues_->request_event();
}

void Queues::take_events() noexcept {
  broken_ = broken_ || adapter_.is_dead();
  for (const DeviceEvent& event : adapter_.take_events(*device_queues_)) {
    if (!event.pair_number) {
      log_warn("an RDMA queue has failed: %s", ibv_event_type_str(event.type));
      broken_ = true;
    } else if (const auto found = pairs_.find(*event.pair_number); found != pairs_.end()) {
      found->second->callbacks_.on_event(event.type);
    }
  }
}

SlotPool& Queues::job_slots() { return job_slots_ ? *job_slots_ : job_slots_.emplace(adapter_, Zone::kJobs); }

const Arena& Queues::word() {
  return word_ ? *word_
               : word_.emplace(adapter_, Zone::kJobs, sizeof(uint64_t),
                               kPinRemoteRead | kPinOrdered | kPinLocalWrite);
}

void Queues::allow_growth() noexcept {
  slots_.allow_growth();
  if (job_slots_) job_slots_->allow_growth();
  if (!std::exchange(may_grow_, true) && shares_receives_) back_windows();
}

void Queues::on_ready(uint32_t epoll_events) {
  if ((epoll_events & (EPOLLERR | EPOLLHUP)) != 0) {
    watch_.stop();
    return adapter_.on_fatal();
  }
  device_queues_->acknowledge_events();
  armed_ = false;
}

void Queues::route(const ibv_wc& completion) {
  const auto id = std::bit_cast<RequestId>(completion.wr_id);
  const auto found = pairs_.find(completion.qp_num);
  Pair* pair = found == pairs_.end() ? nullptr : found->second;
  if (id.owner == RequestId::kReceive) {
    if (pair != nullptr) pair->callbacks_.on_receive(completion, receives_.received(completion, id.index));
    return receives_.give_back(*device_queues_, id.index);
  }
  if (pair == nullptr || pair->serial_ != (id.owner & ~RequestId::kReceive)) return;
  if ((id.owner & RequestId::kReceive) != 0) {
    pair->callbacks_.on_receive(completion, pair->own_receives_->received(completion, id.index));
    // A pair that has failed would flush the buffer again.
    if (completion.status == IBV_WC_SUCCESS) pair->own_receives_->give_back(*pair->device_pair_, id.index);
  } else if (!pair->has_ended(id.index)) {
    room_ += id.index - pair->ended_;
    pair->ended_ = id.index;
    pair->callbacks_.on_completion(completion.status);
  }
}

void Queues::post_chain() noexcept {
  Pair& pair = *chain_.owner;
  if (pair.error_ == 0) pair.error_ = pair.device_pair_->post(chain_.requests.front());
  drop_chain();
  pair.callbacks_.on_rung(pair.error_);
}

void Queues::drop_chain() noexcept {
  for (Slot& slot : std::span(chain_.inlined).first(chain_.length)) slot.reset();
  chain_.owner = nullptr;
  chain_.length = 0;
}

// The shared queue grows with the peers. It cannot give buffers back.
void Queues::back_windows() noexcept {
  const auto wanted = static_cast<uint32_t>(
      round_up(ReceiveBuffers::size_for(windows_.wanted_buffers()), kSharedReceivesStep));
  may_grow_ = may_grow_ && receives_.grow_to(*device_queues_, std::min(wanted, most_receives_));
  windows_.set_buffers(receives_.least_posted());
}

void Queues::end_sweep() noexcept {
  ++sweeps_;
  handled_in_sweep_ = 0;
  if (has_passed(orphaned_mark_)) room_ += std::exchange(orphaned_, 0);
}

Pair::Pair(Queues& queues, PairShape shape, Callbacks& callbacks)
    : queues_(queues),
      callbacks_(callbacks),
      shape_(shape),
      serial_(queues.last_serial_ = queues.last_serial_ % (RequestId::kReceive - 1) + 1) {
  const bool receives = shape_.zone == Zone::kFrames;
  shape_.buffers = std::min(shape_.buffers, queues.adapter_.facts().max_buffers);
  shape_.shares_receives = receives && queues.shares_receives_;
  if (receives && !shape_.shares_receives) {
    shape_.own_receives = own_receives_for(kMostWindow);
    own_receives_.emplace(queues.adapter_, serial_);
  }
  create();
  const auto entry = queues.pairs_.insert_or_assign(device_pair_->address().number, this).first;
  if (own_receives_ && !grow_own_receives(kLeastWindow)) {
    queues.pairs_.erase(entry);
    throw Error(ENOSPC, "there are no receive buffers for another peer");
  }
  if (!shape_.shares_receives) return;
  standing_ = queues.windows_.join();
  queues.back_windows();
}

void Pair::create() {
  for (const uint32_t smaller : kSmallerInlineBytes) {
    if (smaller >= shape_.inline_bytes) continue;
    try {
      device_pair_ = queues_.device_queues_->create_pair(shape_);
      return;
    } catch (const Error&) {
      shape_.inline_bytes = smaller;
    }
  }
  device_pair_ = queues_.device_queues_->create_pair(shape_);
}

Pair::~Pair() {
  if (has_staged()) queues_.drop_chain();
  queues_.pairs_.erase(device_pair_->address().number);
  if (own_receives_) queues_.own_receives_ -= own_receives_->size();
  if (standing_) {
    queues_.windows_.leave(*standing_);
    queues_.windows_.set_buffers(queues_.receives_.least_posted());
  }
  if (in_flight() == 0) return;
  queues_.orphaned_ += in_flight();
  queues_.orphaned_mark_ = queues_.mark();
}

void Pair::stage(const ibv_send_wr& request, std::span<const ibv_sge> buffers, Slot inlined) noexcept {
  Queues::Chain& chain = queues_.chain_;
  if (chain.owner != this || chain.length == Queues::Chain::kLength) queues_.ring();
  chain.owner = this;
  const size_t place = chain.length++;
  ibv_send_wr& staged = chain.requests[place] = request;
  staged.wr_id = std::bit_cast<uint64_t>(RequestId{serial_, ++posted_});
  staged.sg_list = chain.buffers[place].data();
  staged.num_sge = static_cast<int>(buffers.size());
  std::ranges::copy(buffers, staged.sg_list);
  chain.inlined[place] = std::move(inlined);
  if (place != 0) chain.requests[place - 1].next = &staged;
  --queues_.room_;
}

bool Pair::try_post(ibv_send_wr& request) noexcept {
  request.wr_id = std::bit_cast<uint64_t>(RequestId{serial_, posted_ + 1});
  if (error_ != 0 || device_pair_->post(request) != 0) return false;
  ++posted_;
  --queues_.room_;
  return true;
}

void Pair::signal_staged() noexcept {
  if (has_staged()) queues_.chain_.requests[queues_.chain_.length - 1].send_flags |= IBV_SEND_SIGNALED;
}

uint32_t Pair::window() const noexcept {
  if (standing_) return queues_.windows_.window(*standing_);
  return own_receives_->size() == shape_.own_receives ? kMostWindow : kLeastWindow;
}

void Pair::widen() noexcept {
  if (standing_) {
    standing_ = queues_.windows_.widen(*standing_);
    queues_.back_windows();
  } else if (queues_.may_grow_ && queues_.own_receives_ < queues_.most_receives_ / 2) {
    // The other half of the completion queue is for peers to come.
    queues_.may_grow_ = grow_own_receives(kMostWindow);
  }
}

bool Pair::grow_own_receives(uint32_t window) noexcept {
  const uint32_t added = own_receives_for(window) - own_receives_->size();
  if (queues_.own_receives_ + added > queues_.most_receives_ ||
      !own_receives_->grow_to(*device_pair_, own_receives_for(window)))
    return false;
  queues_.own_receives_ += added;
  return true;
}

}  // namespace rdmo::verbs
