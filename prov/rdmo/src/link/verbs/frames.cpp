#include "link/verbs/frames.hpp"

#include <endian.h>

#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

constexpr uint32_t kSignalPeriod = 16;
// A larger frame asks for a completion, which costs little beside it and frees its slot sooner.
constexpr size_t kMostUnsignalledBytes = kKiB;

static_assert(kCredits / 2 + kMaxFragments <= kCredits,
              "a sender that lacks credit is owed enough for a grant");

uint32_t fragments_of(size_t bytes) noexcept {
  return static_cast<uint32_t>((bytes + kFragmentBytes - 1) / kFragmentBytes);
}

}  // namespace

FramePipe::FramePipe(Queues& queues, tcp::BlockPool& blocks, RcCallbacks& connection)
    : queues_(queues),
      connection_(connection),
      partial_(blocks),
      pair_(queues, {.depth = kDepth - 1, .receives = true}, this),
      inline_bytes_(pair_.device_pair().inline_bytes()) {}

void FramePipe::open() noexcept {
  state_ = State::kOpen;
  must_greet_ = true;
  if (!grant()) connection_.schedule();
}

void FramePipe::halt() noexcept {
  state_ = State::kHalted;
  pair_.device_pair().halt();
}

std::byte* FramePipe::reserve(size_t bytes) noexcept {
  const uint32_t fragments = fragments_of(bytes);
  if (state_ != State::kOpen || credits_ < fragments || pair_.room() < fragments) return nullptr;
  reserved_.reset();
  reserved_ = queues_.slots().take(bytes);
  return reserved_ ? reserved_->data : nullptr;
}

bool FramePipe::commit(size_t bytes) noexcept {
  Slot slot = std::move(reserved_);
  const uint32_t fragments = fragments_of(bytes);
  if (state_ != State::kOpen) return false;
  const bool copied = bytes <= inline_bytes_;
  // A queue that may fill up must hold a request that will complete.
  const bool signalled = bytes > kMostUnsignalledBytes || unsignalled_ + 1 >= kSignalPeriod ||
                         pair_.room() <= kSignalPeriod || queues_.is_crowded();
  credits_ -= fragments;
  sent_fragments_ += fragments;
  bool sent = true;
  for (size_t at = 0; sent && at < bytes; at += kFragmentBytes) {
    const auto length = static_cast<uint32_t>(std::min(bytes - at, kFragmentBytes));
    const bool last = at + length == bytes;
    sent = send({address_of(slot->data + at), length, slot->key}, last ? 0 : kMoreFragments,
                (copied ? IBV_SEND_INLINE : 0) | (last && signalled ? IBV_SEND_SIGNALED : 0));
  }
  // After a failed post nothing more is posted, and the next place is free.
  if (!copied) in_use_[(pair_.posted() + (sent ? 0 : 1)) % kDepth] = std::move(slot);
  last_frame_end_ = pair_.posted();
  unacknowledged_ = true;
  return sent;
}

bool FramePipe::grant() noexcept {
  if (state_ != State::kOpen || !grant_is_due()) return true;
  return pair_.room() != 0 && send({}, 0, IBV_SEND_SIGNALED);
}

bool FramePipe::grant_all() noexcept {
  if (state_ != State::kOpen || owed_ == 0) return true;
  return pair_.room() != 0 && send({}, 0, IBV_SEND_SIGNALED);
}

bool FramePipe::signal_last_request() noexcept {
  if (state_ != State::kOpen || unsignalled_ == 0) return true;
  if (pair_.room() == 0) return false;
  probe();
  return true;
}

void FramePipe::keep_alive() noexcept {
  reserved_.reset();  // A reservation may have come to nothing.
  if (state_ == State::kOpen && pair_.in_flight() == 0 && pair_.room() != 0) probe();
}

void FramePipe::on_completion(ibv_wc_status status) {
  while (reclaimed_ != pair_.ended()) in_use_[++reclaimed_ % kDepth].reset();
  if (status != IBV_WC_SUCCESS) {
    if (state_ != State::kHalted) log_info("an RDMA send failed: %s", ibv_wc_status_str(status));
    connection_.fail(status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET);
    return;
  }
  if (pair_.has_ended(last_frame_end_)) unacknowledged_ = false;
  if (pair_.has_ended(mark_)) mark_acknowledged_ = true;
  if (grant_is_due()) connection_.schedule();
}

void FramePipe::on_receive(const ibv_wc& completion, Bytes data) {
  if (garbled_) return;
  if (completion.status != IBV_WC_SUCCESS) {
    connection_.fail(completion.status == IBV_WC_WR_FLUSH_ERR ? ECONNRESET : EPROTO);
    return;
  }
  const uint32_t word = be32toh(completion.imm_data);
  credits_ += word & kCreditMask;
  if (state_ == State::kUnheard) state_ = State::kOpen;
  int error = EPROTO;
  try {
    const bool sound = completion.opcode == IBV_WC_RECV && (completion.wc_flags & IBV_WC_WITH_IMM) != 0 &&
                       (word & ~(kCreditMask | kMoreFragments)) == 0 && credits_ <= kCredits;
    garbled_ = !sound || (!data.empty() && !assemble(data, (word & kMoreFragments) != 0));
  } catch (const std::exception&) {
    garbled_ = true;
    error = ENOMEM;
  }
  if (garbled_) connection_.fail(error);
  if (grant_is_due()) connection_.schedule();
}

void FramePipe::on_event(ibv_event_type type) noexcept {
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    // The error that brought this on has a completion or an event of its own, which says more.
    quiet_ = true;
  } else {
    connection_.fail(ECONNRESET);
  }
}

bool FramePipe::assemble(Bytes fragment, bool more) {
  if (++owed_ > kCredits) return false;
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

bool FramePipe::send(ibv_sge piece, uint32_t immediate_flags, unsigned send_flags) noexcept {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.sg_list = &piece;
  request.num_sge = piece.length == 0 ? 0 : 1;
  request.send_flags = send_flags;
  request.imm_data = htobe32(immediate_flags | owed_);
  if (const int error = pair_.room() == 0 ? ENOBUFS : pair_.post(request)) {
    log_warn("an RDMA send could not be posted: error %d", error);
    connection_.fail(ECONNRESET);
    return false;
  }
  owed_ = 0;
  must_greet_ = false;
  unsignalled_ = (send_flags & IBV_SEND_SIGNALED) != 0 ? 0 : unsignalled_ + 1;
  return true;
}

// An empty write is better than a grant: it takes no receive buffer from a stopped peer, and wakes no
// sleeper.
void FramePipe::probe() noexcept {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  if (empty_writes_ && pair_.post(request) == 0) {
    unsignalled_ = 0;
    return;
  }
  empty_writes_ = false;
  (void)send({}, 0, IBV_SEND_SIGNALED);
}

}  // namespace rdmo::verbs
