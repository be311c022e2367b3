#include "link/verbs/frames.hpp"

#include <endian.h>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

constexpr uint32_t kSignalPeriod = 16;
// A larger frame asks for a completion, which costs little beside it and frees its slot sooner.
constexpr size_t kMostUnsignalledBytes = kKiB;
// A doorbell costs little beside this much data, and the NIC should not wait for more.
constexpr size_t kMostHeldBytes = 32 * kKiB;
// Frames leave room in the send queue for a grant and a control message.
constexpr uint32_t kSparePlaces = 2;

static_assert(kLeastWindow / 2 + kMaxFragments <= kLeastWindow,
              "a sender that waits for its window is owed a grant");

uint32_t fragments_of(size_t bytes) noexcept {
  return static_cast<uint32_t>((bytes + kFragmentBytes - 1) / kFragmentBytes);
}

bool is_window(uint32_t window) noexcept { return window >= kLeastWindow && window <= kMostWindow; }

}  // namespace

// The peer may write, since an empty write needs that. No memory in this zone allows one that is not empty.
FramePipe::FramePipe(Queues& queues, const LocalPort& port, tcp::BlockPool& blocks, RcCallbacks& connection)
    : queues_(queues),
      connection_(connection),
      partial_(blocks),
      pair_(queues,
            {.zone = Zone::kFrames,
             .pkey_index = port.pkey_index,
             .depth = kDepth,
             .inline_bytes = kInlineBytes,
             .access = kPinRemoteWrite},
            *this),
      told_window_(pair_.window()) {}

void FramePipe::describe(Offer& offer) const noexcept {
  offer.frames = pair_.device_pair().address();
  offer.window = told_window_;
}

void FramePipe::connect(const Path& path, const Offer& peer) {
  if (!is_window(peer.window)) throw Error(EPROTO, "a peer's offer has no valid window");
  window_ = peer.window;
  pair_.device_pair().connect(path, peer.frames);
}

// The probe is answered even if the peer has no buffer for the grant.
void FramePipe::open() noexcept {
  state_ = State::kOpen;
  must_greet_ = true;
  if (pair_.room() > 1) probe();
  if (!grant()) connection_.defer();
}

void FramePipe::halt() noexcept {
  state_ = State::kHalted;
  pair_.device_pair().halt();
}

std::byte* FramePipe::reserve(size_t bytes) noexcept {
  const uint32_t fragments = fragments_of(bytes);
  if (state_ != State::kOpen || !post_controls()) return nullptr;
  if (untaken_ + fragments > window_) {
    if (window_ != kMostWindow) flags_ |= kStarved;
    return nullptr;
  }
  if (pair_.room() < fragments || pair_.in_flight() + fragments + kSparePlaces > kDepth) return nullptr;
  reserved_.reset();
  reserved_ = queues_.slots().take(bytes);
  return reserved_ ? reserved_->data : nullptr;
}

bool FramePipe::commit(size_t bytes, bool may_hold) noexcept {
  Slot slot = std::move(reserved_);
  if (state_ != State::kOpen) return false;
  untaken_ += fragments_of(bytes);
  sent_fragments_ += fragments_of(bytes);
  // A queue that may fill up must hold a request that will complete.
  const bool signalled = bytes > kMostUnsignalledBytes || unsignalled_ + 1 >= kSignalPeriod ||
                         pair_.room() <= kSparePlaces + kMaxFragments || queues_.is_crowded();
  stage_slot(std::move(slot), bytes, 0, signalled);
  last_frame_end_ = pair_.posted();
  unacknowledged_ = true;
  held_bytes_ += bytes;
  if (may_hold && held_bytes_ < kMostHeldBytes) {
    owes_drained_ = true;
    return false;
  }
  pair_.ring();
  return state_ == State::kOpen;
}

bool FramePipe::drain() noexcept {
  if (!std::exchange(owes_drained_, false)) return false;
  pair_.ring();
  return state_ == State::kOpen;
}

void FramePipe::send_control(const Control& message) noexcept {
  using enum Control::Kind;
  std::optional<Control>& place = controls_[message.kind == kReset ? 0 : (message.kind == kRenew ? 2 : 1)];
  if (!std::exchange(place, message)) ++unsent_controls_;
  if (state_ != State::kOpen || !post_controls()) connection_.defer();
}

bool FramePipe::post_controls() noexcept {
  if (unsent_controls_ == 0) return true;
  for (std::optional<Control>& message : controls_) {
    if (!message) continue;
    Slot slot = pair_.room() != 0 ? queues_.slots().take(sizeof(Control)) : nullptr;
    if (!slot) break;
    store(slot->data, *std::exchange(message, std::nullopt));
    --unsent_controls_;
    stage_slot(std::move(slot), sizeof(Control), kIsControl, true);
  }
  pair_.ring();
  return unsent_controls_ == 0 && state_ == State::kOpen;
}

bool FramePipe::post_pending() noexcept {
  if (state_ != State::kOpen) return state_ == State::kHalted || unsent_controls_ == 0;
  return post_controls() && (!grant_is_due() || grant());
}

bool FramePipe::grant_all() noexcept { return state_ != State::kOpen || taken_ == 0 || grant(); }

bool FramePipe::grant() noexcept {
  if (pair_.room() == 0) return false;
  stage({}, 0, IBV_SEND_SIGNALED);
  pair_.ring();
  return true;
}

bool FramePipe::signal_last_request() noexcept {
  if (state_ == State::kOpen && unsignalled_ != 0) {
    if (pair_.has_staged()) {
      pair_.signal_staged();
      unsignalled_ = 0;
    } else if (pair_.room() != 0) {
      probe();
    }
  }
  pair_.ring();
  return state_ != State::kOpen || unsignalled_ == 0;
}

void FramePipe::keep_alive() noexcept {
  reserved_.reset();  // A reservation may have come to nothing.
  if (state_ != State::kOpen || pair_.in_flight() != 0 || pair_.room() == 0) return;
  probe();
  pair_.ring();
}

void FramePipe::on_completion(ibv_wc_status status) {
  while (reclaimed_ != pair_.ended()) in_use_[++reclaimed_ % kPlaces].reset();
  if (status != IBV_WC_SUCCESS) {
    if (state_ != State::kHalted) log_info("an RDMA send failed: %s", ibv_wc_status_str(status));
    connection_.fail(status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET);
    return;
  }
  note_heard();
  if (pair_.has_ended(last_frame_end_)) unacknowledged_ = false;
  if (pair_.has_ended(mark_)) mark_acknowledged_ = true;
}

void FramePipe::on_rung(int error) noexcept {
  held_bytes_ = 0;
  if (error != 0 && state_ != State::kHalted) {
    log_warn("an RDMA send could not be posted: error %d", error);
    connection_.fail(ECONNRESET);
  }
  if (owes_drained_) connection_.schedule();
}

void FramePipe::on_receive(const ibv_wc& completion, Bytes data) {
  if (garbled_) return;
  if (completion.status != IBV_WC_SUCCESS) {
    connection_.fail(completion.status == IBV_WC_WR_FLUSH_ERR ? ECONNRESET : EPROTO);
    return;
  }
  if (state_ == State::kUnheard) state_ = State::kOpen;
  note_heard();
  int error = EPROTO;
  try {
    garbled_ = completion.opcode != IBV_WC_RECV || (completion.wc_flags & IBV_WC_WITH_IMM) == 0 ||
               !take(be32toh(completion.imm_data), data);
  } catch (const std::exception&) {
    garbled_ = true;
    error = ENOMEM;
  }
  if (garbled_) connection_.fail(error);
  if (grant_is_due()) connection_.defer();
}

void FramePipe::on_event(ibv_event_type type) noexcept {
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    // The error that brought this on has a completion or an event of its own, which says more.
    quiet_ = true;
  } else {
    connection_.fail(ECONNRESET);
  }
}

void FramePipe::note_heard() noexcept {
  if (!std::exchange(heard_, true)) connection_.on_path_works();
}

// False if the send is not one that a link makes.
bool FramePipe::take(uint32_t word, Bytes data) {
  const uint32_t window = (word >> kWindowShift) & kCountMask;
  if ((word & kUnusedBits) != 0 || (word & kCountMask) > untaken_ || !is_window(window)) return false;
  untaken_ -= word & kCountMask;
  window_ = window;
  if ((word & kStarved) != 0) pair_.widen();
  if ((word & kLends) != 0) connection_.on_peer_lends();
  if ((word & kIsControl) == 0) return data.empty() || assemble(data, (word & kMoreFragments) != 0);
  if (data.size() != sizeof(Control)) return false;
  connection_.on_control(load<Control>(data.data()));
  return true;
}

bool FramePipe::assemble(Bytes fragment, bool more) {
  if (++taken_ > kMostWindow) return false;
  if (partial_.empty() && !more) {
    connection_.deliver(fragment);
    return true;
  }
  if (partial_.data().size() + fragment.size() > kMaxFrameBytes) return false;
  std::memcpy(partial_.space().data(), fragment.data(), fragment.size());
  partial_.produce(fragment.size());
  if (more) return true;
  connection_.deliver(partial_.data());
  partial_.clear();
  return true;
}

void FramePipe::stage_slot(Slot slot, size_t bytes, uint32_t flags, bool signalled) noexcept {
  const unsigned last_flags = signalled ? unsigned{IBV_SEND_SIGNALED} : 0;
  if (bytes <= pair_.shape().inline_bytes) {
    const ibv_sge whole{address_of(slot->data), static_cast<uint32_t>(bytes), slot->key};
    return stage({&whole, 1}, flags, last_flags | IBV_SEND_INLINE, std::move(slot));
  }
  for (size_t at = 0; at < bytes; at += kFragmentBytes) {
    const ibv_sge part{address_of(slot->data + at),
                       static_cast<uint32_t>(std::min(bytes - at, kFragmentBytes)), slot->key};
    const bool last = at + part.length == bytes;
    stage({&part, 1}, last ? flags : kMoreFragments, last ? last_flags : 0);
  }
  in_use_[pair_.posted() % kPlaces] = std::move(slot);
}

void FramePipe::stage(std::span<const ibv_sge> data, uint32_t flags, unsigned send_flags,
                      Slot inlined) noexcept {
  told_window_ = pair_.window();
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.send_flags = send_flags;
  request.imm_data = htobe32(flags | flags_ | told_window_ << kWindowShift | taken_);
  pair_.stage(request, data, std::move(inlined));
  flags_ &= ~kStarved;
  taken_ = 0;
  must_greet_ = false;
  unsignalled_ = (send_flags & IBV_SEND_SIGNALED) != 0 ? 0 : unsignalled_ + 1;
}

// An empty write is better than a grant: it takes no receive buffer from a stopped peer, and wakes no
// sleeper.
void FramePipe::probe() noexcept {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  unsignalled_ = 0;
  if (!pair_.has_staged() && pair_.try_post(request)) return;
  stage({}, 0, IBV_SEND_SIGNALED);
}

}  // namespace rdmo::verbs
