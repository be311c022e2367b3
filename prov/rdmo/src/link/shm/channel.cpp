#include "link/shm/channel.hpp"

#include <climits>

#include "link/shm/link.hpp"
#include "os/cancellation.hpp"
#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo::shm {

ShmChannel::ShmChannel(ShmLink& link, const LinkContext& context, Role role, Fd socket, const Fd& memory)
    : Channel(link, {.cma = context.settings.cma}),
      mapping_(std::make_unique<SharedMapping>(memory, sizeof(Layout))),
      reader_(layout(), role),
      self_(layout().sides[role]),
      peer_(layout().sides[1 - role]),
      writer_(layout(), role),
      shm_(link),
      poller_(context.poller),
      socket_(std::move(socket)),
      cookie_(random_value<uint64_t>() | 1) {
  // The peer reads the cookie's words only after one of our frames, whose stamp orders them.
  self_.cookie.store(cookie_, std::memory_order_relaxed);
  self_.cookie_address.store(address_of(const_cast<uint64_t*>(&cookie_)), std::memory_order_relaxed);
}

ShmChannel::~ShmChannel() {
  // The cookie is withdrawn before the application can reuse a buffer that the peer is reading.
  cookie_ = 0;
  publish_revocation();
  std::atomic_thread_fence(std::memory_order_seq_cst);
  watch_.stop();
  if (neighbour_) neighbour_->on_channel_end(mapping_, socket_);
}

std::shared_ptr<const Neighbour> ShmChannel::neighbour() {
  if (!neighbour_) neighbour_ = std::make_shared<Neighbour>(peer_, socket_);
  return neighbour_;
}

void ShmChannel::begin() {
  peer_pid_ = neighbour_pid(socket_);
  watch_.start(poller_, socket_.get(), EPOLLIN, *this);
  shm_.mark_awake(*this);
}

void ShmChannel::dial(const SocketName& name, SocketName::Attempt attempt, Fd memory, Instant timeout) {
  dialling_ = std::make_unique<Dialling>(Dialling{name, std::move(memory), timeout});
  if (attempt == SocketName::Attempt::kBusy) return shm_.keep_dialling(*this);
  begin();
  offer_memory(now());
}

void ShmChannel::dial_again(Instant now) {
  try {
    if (dialling_->stage == Dialling::Stage::kConnecting) {
      const SocketName::Attempt attempt = dialling_->name.connect(socket_);
      if (attempt == SocketName::Attempt::kBusy) return;
      if (attempt == SocketName::Attempt::kNobody) return end(ECONNRESET);
      begin();
    }
    offer_memory(now);
  } catch (const Error& error) {
    end(error.fi_errno());
  }
}

// One user's descriptors in flight share a limit, and peers that make no progress keep theirs there. So
// memory that cannot be passed is named, which waits for nobody.
void ShmChannel::offer_memory(Instant now) {
  int error = pass_memory(socket_, dialling_->memory);
  const bool no_room = error == ETOOMANYREFS;
  if (no_room && dialling_->stage == Dialling::Stage::kPassing) {
    if (now < dialling_->deadline) return;
  } else if (no_room) {
    error = name_memory(socket_, dialling_->memory);
    dialling_->stage = Dialling::Stage::kNamed;
  }
  dialling_hook.unlink();
  if (!no_room) dialling_.reset();
  // The poller reports a peer that has hung up.
  if (error != 0 && error != EPIPE && error != ECONNRESET)
    throw Error(error, "passing shared memory has failed");
}

void ShmChannel::on_bell() noexcept {
  shm_.mark_awake(*this);
  // A peer that has mapped the memory has stored its cookie.
  if (!dialling_ || dialling_->stage != Dialling::Stage::kNamed ||
      peer_.cookie.load(std::memory_order_relaxed) != 0)
    return;
  dialling_->stage = Dialling::Stage::kPassing;
  dialling_->deadline = now() + dialling_->timeout;
  shm_.keep_dialling(*this);
}

bool ShmChannel::pass_descriptor(const Fd& fd) const noexcept {
  const int error = pass_memory(socket_, fd);
  return (error == ETOOMANYREFS ? name_memory(socket_, fd) : error) == 0;
}

bool ShmChannel::copy_from_peer(MutableBytes to, uint64_t address) {
  constexpr size_t kCallBytes = 256 * kMiB;  // The kernel moves less than 2 GiB a call.
  for (size_t done = 0; done < to.size() && peer_pid_ != 0; done += kCallBytes) {
    // The cookie is read last, by the same call: it shows that the pid was the peer's, and the data still
    // offered.
    const size_t bytes = std::min(kCallBytes, to.size() - done);
    uint64_t cookie = 0;
    const std::array local{iovec{&to[done], bytes}, iovec{&cookie, sizeof cookie}};
    const std::array remote{
        iovec{pointer_at(address + done), bytes},
        iovec{pointer_at(peer_.cookie_address.load(std::memory_order_relaxed)), sizeof cookie}};
    const ssize_t read =
        process_vm_readv(peer_pid_, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (read < 0 && errno != EFAULT && errno != ENOMEM) {
      cma_refused_ = errno == EPERM;
      log_info("cannot read process %d by CMA (errno %d): large data takes the pipeline", peer_pid_, errno);
      peer_pid_ = 0;
    }
    if (read != static_cast<ssize_t>(bytes + sizeof cookie)) return false;
    if (cookie != peer_.cookie.load(std::memory_order_relaxed)) peer_pid_ = 0;
  }
  return peer_pid_ != 0;
}

void ShmChannel::welcome_offers(unsigned size_class, bool welcome) noexcept {
  const uint64_t classes = self_.welcome_offers.load(std::memory_order_relaxed);
  if ((classes >> size_class & 1) != static_cast<uint64_t>(welcome))
    self_.welcome_offers.store(classes ^ uint64_t{1} << size_class, std::memory_order_relaxed);
}

bool ShmChannel::peer_welcomes_offers(unsigned size_class) const noexcept {
  return (peer_.welcome_offers.load(std::memory_order_relaxed) >> size_class & 1) != 0;
}

bool ShmChannel::is_on_offer(uint64_t offer) const noexcept {
  return peer_.settled_offers.load(std::memory_order_relaxed) == offer - 1;
}

// The release keeps our read before the sender's reuse of its buffer, which follows one of the acquires
// below.
bool ShmChannel::take_offer(uint64_t offer) noexcept {
  uint64_t before = offer - 1;
  if (!peer_.settled_offers.compare_exchange_strong(before, offer, std::memory_order_acq_rel)) return false;
  self_.taken_offers.store(offer, std::memory_order_release);
  return true;
}

uint64_t ShmChannel::taken_offers() const noexcept {
  return peer_.taken_offers.load(std::memory_order_acquire);
}

uint64_t ShmChannel::withdraw_offers(uint64_t latest) noexcept {
  return self_.settled_offers.exchange(latest, std::memory_order_acq_rel);
}

// What is no frame looks like none here, and ends the channel when delivery comes to it.
Bytes ShmChannel::peek_frame() noexcept {
  RingReader& ahead = behind_peeked_.emplace(reader_);
  const uint64_t length = ended_ ? 0 : ahead.peek();
  return peeked_ = length != 0 ? ahead.take(length) : Bytes();
}

void ShmChannel::drop_frame() noexcept {
  std::construct_at(&reader_, *behind_peeked_);
  used = true;
  if (reader_.report()) wake_peer();
}

bool ShmChannel::defer_frame() noexcept {
  constexpr size_t kMostWords = 256 * kKiB / sizeof(uint64_t);
  const size_t start = deferred_.size() + 1;
  const size_t end = start + round_up(peeked_.size(), sizeof(uint64_t)) / sizeof(uint64_t);
  if (end > kMostWords) return false;
  try {
    deferred_.resize(end);
  } catch (const std::bad_alloc&) {
    return false;
  }
  deferred_[start - 1] = peeked_.size();
  std::memcpy(&deferred_[start], peeked_.data(), peeked_.size());
  drop_frame();
  return true;
}

void ShmChannel::deliver_deferred() {
  const std::vector<uint64_t> frames = std::move(deferred_);
  deferred_.clear();
  for (Bytes rest = std::as_bytes(std::span(frames)); !rest.empty();) {
    const auto length = load<uint64_t>(rest.data());
    receiver().on_frame(rest.subspan(sizeof length, length));
    rest = rest.subspan(sizeof length + round_up(length, sizeof length));
  }
  reader_.confirm();
}

bool ShmChannel::can_copy() {
  std::array<std::byte, 1> probe{};
  return traits().cma && copy_from_peer(probe, peer_.cookie_address.load(std::memory_order_relaxed));
}

bool ShmChannel::can_copy_now() {
  if (std::exchange(cma_refused_, false)) peer_pid_ = peer_process();
  return can_copy();
}

bool ShmChannel::copy_many(bool writes, std::span<const iovec> local, std::span<const iovec> remote) {
  // A write cannot be checked afterwards, so the pid is checked just before it.
  if (writes && !can_copy()) return false;
  const auto copy = writes ? process_vm_writev : process_vm_readv;
  for (size_t done = 0; done < local.size();) {
    const size_t count = std::min<size_t>(local.size() - done, IOV_MAX);
    ssize_t moved = copy(peer_pid_, &local[done], count, &remote[done], count, 0);
    if (moved <= 0) return false;
    for (; moved != 0 && static_cast<size_t>(moved) >= local[done].iov_len; ++done)
      moved -= static_cast<ssize_t>(local[done].iov_len);
    if (moved == 0) continue;
    // The kernel moves less than 2 GiB a call.
    const auto rest = [&](const iovec& whole) {
      return iovec{static_cast<std::byte*>(whole.iov_base) + moved,
                   whole.iov_len - static_cast<size_t>(moved)};
    };
    if (!copy_many(writes, std::array{rest(local[done])}, std::array{rest(remote[done])})) return false;
    ++done;
  }
  return writes || can_copy();
}

bool ShmChannel::fall_asleep() noexcept {
  self_.sleep_state.store(kAsleep, std::memory_order_relaxed);
  return std::exchange(has_slept_, true);
}

void ShmChannel::sweep() noexcept {
  if (reader_.owes_bulk()) {
    reader_.report_now();
    wake_peer();
  }
  const uint64_t position = writer_.bulk_position();
  if (std::exchange(bulk_swept_at_, position) != position || position == bulk_freed_at_) return;
  // Pairs with the release in RingReader::report_now.
  if (peer_.bulk_read.load(std::memory_order_acquire) != position) return;
  discard_pages(writer_.shrink_bulk());
  bulk_freed_at_ = position;
}

RDMO_INLINE bool ShmChannel::start_run(FrameRun& run, Bytes frame, uint64_t length) noexcept {
  garbled_ = frame.empty();
  if (garbled_) [[unlikely]]
    return false;
  budget_ -= std::min(budget_, length == kInBulk ? kCacheLine : ring_bytes(length));
  run_start_ = frame.data();
  run.restart(frame, reader_.followers(length, budget_));
  return true;
}

[[gnu::noinline]] void ShmChannel::deliver_run(Bytes first, uint64_t length, size_t budget) {
  budget_ = budget;
  FrameRun run(*this);
  for (bool more = start_run(run, first, length); more; more = run.advance()) receiver().on_frames(run);
  garbled_ ? end(EPROTO) : reader_.confirm();
}

bool ShmChannel::restart(FrameRun& run) noexcept {
  if (run.frame().data() != run_start_) budget_ -= reader_.pass(run.record_end());
  if (reader_.report()) [[unlikely]]
    wake_peer();
  if (budget_ == 0) return false;
  const uint64_t length = reader_.peek();
  return length != 0 && start_run(run, reader_.take(length), length);
}

[[gnu::noinline]] ssize_t ShmChannel::end_commit_slowly() noexcept {
  wake_sleeper();
  return 0;
}

void ShmChannel::wake_sleeper() noexcept {
  // Pairs with the fence in ShmLink::arm: either the peer sees what we stored, or we see that it sleeps.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (peer_.sleep_state.load(std::memory_order_relaxed) != kAsleep) return;
  peer_.sleep_state.store(kMaySleep, std::memory_order_seq_cst);
  ring_bell(socket_);
}

ssize_t ShmChannel::read_bells() {
  constexpr size_t kMostDescriptors = 256;
  std::array<char, 64> bells{};
  const NoCancel no_cancel;
  if (!keeps_descriptors_) return recv(socket_.get(), bells.data(), bells.size(), 0);
  std::optional<Fd> passed;
  const ssize_t received = receive_byte(socket_, passed);
  if (passed) descriptors_.push_back(std::move(*passed));
  // Dropping a descriptor would give its successor to the wrong frame.
  if (descriptors_.size() == kMostDescriptors) keeps_descriptors_ = false;
  return received;
}

Fd ShmChannel::take_descriptor() {
  while (descriptors_.empty() && !ended_ && read_bells() > 0) shm_.mark_awake(*this);
  if (descriptors_.empty()) return {};
  Fd first = std::move(descriptors_.front());
  descriptors_.erase(descriptors_.begin());
  return first;
}

void ShmChannel::on_ready(uint32_t /*epoll_events*/) {
  ssize_t received = 0;
  try {
    received = read_bells();
  } catch (const std::bad_alloc&) {
    return end(ENOMEM);  // A descriptor is lost, and later ones would be taken for it.
  }
  if (received > 0) return on_bell();
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return shm_.mark_awake(*this);
  // A dead writer adds nothing, so a ring's worth is all there is.
  if (const uint64_t length = peek()) deliver(length, kRingBytes);
  end(ECONNRESET);
}

void ShmChannel::end(int error) {
  if (std::exchange(ended_, true)) return;
  watch_.stop();
  shm_.retire(*this);
  receiver().on_closed(error);
}

}  // namespace rdmo::shm
