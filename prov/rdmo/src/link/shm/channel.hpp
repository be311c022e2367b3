// One shm connection: a ring each way, and the socket beside them.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "link/shm/neighbour.hpp"
#include "link/shm/ring.hpp"
#include "link/shm/socket.hpp"
#include "os/shared_memory.hpp"

namespace rdmo::shm {

class ShmLink;

class ShmChannel final : public Channel, Poller::Handler, FrameRun::Source {
 public:
  enum Role : uint8_t { kDialler = 0, kAcceptor = 1 };

  ShmChannel(ShmLink& link, const LinkContext& context, Role role, Fd socket, const Fd& memory);
  ~ShmChannel() override;

  // Starts the channel, once the socket is connected. Throws.
  void begin();
  // For the dialler: sees to it that the peer gets `memory`. `attempt` is how connecting has gone so far.
  // Throws.
  void dial(const SocketName& name, SocketName::Attempt attempt, Fd memory, Instant timeout);
  // For a dial that waits for room: in the peer's listen queue, or among the descriptors in flight.
  void dial_again(Instant now);

  RDMO_INLINE std::byte* reserve(size_t bytes) override { return writer_.reserve(bytes); }

  RDMO_INLINE bool commit(size_t bytes, Urgency /*urgency*/) override {
    writer_.commit(bytes);
    wake_peer();
    return true;
  }

  // For the short paths, which write a frame into the ring themselves, and then call end_commit. That returns
  // 0, so that a call of libfabric's can end with a jump to it.
  RingWriter& writer() noexcept { return writer_; }
  RDMO_INLINE ssize_t end_commit() noexcept {
    if (peer_.sleep_state.load(std::memory_order_relaxed) == kPolls) [[likely]]
      return 0;
    return end_commit_slowly();
  }
  RDMO_INLINE void wake_peer() noexcept {
    if (peer_.sleep_state.load(std::memory_order_relaxed) != kPolls) [[unlikely]]
      wake_sleeper();
  }

  bool copy_from_peer(MutableBytes to, uint64_t address) override;
  [[nodiscard]] bool may_copy() const noexcept override { return traits().cma && peer_pid_ != 0; }

  void tell_copy_cost(uint32_t cost) noexcept override {
    if (std::exchange(told_cost_, cost) != cost) self_.copy_cost.store(cost, std::memory_order_relaxed);
  }
  [[nodiscard]] uint32_t peer_copy_cost() const noexcept override {
    return peer_.copy_cost.load(std::memory_order_relaxed);
  }

  void welcome_offers(unsigned size_class, bool welcome) noexcept override;
  [[nodiscard]] bool is_on_offer(uint64_t offer) const noexcept override;
  [[nodiscard]] bool take_offer(uint64_t offer) noexcept override;
  [[nodiscard]] bool peer_welcomes_offers(unsigned size_class) const noexcept override;
  [[nodiscard]] uint64_t taken_offers() const noexcept override;
  [[nodiscard]] uint64_t withdraw_offers(uint64_t latest) noexcept override;

  [[nodiscard]] Bytes peek_frame() noexcept override;
  void drop_frame() noexcept override;
  [[nodiscard]] bool defer_frame() noexcept override;
  void deliver_deferred() override;

  void admit() noexcept override {
    socket_.trust();
    dialling_hook.unlink();
    dialling_.reset();
    keeps_descriptors_ = keeps_descriptors_ || same_user();
  }

  [[nodiscard]] bool peer_has_left() const noexcept override { return has_hung_up(socket_); }

  RDMO_INLINE void mark() noexcept override { writer_.mark(); }
  [[nodiscard]] Delivery delivery() const noexcept override {
    return writer_.is_mark_read() ? Delivery::kRead : Delivery::kAtHost;
  }
  void abort() noexcept override { self_.ring_delivered.store(0, std::memory_order_relaxed); }

  // Tells the peer, ahead of any frame, to leave our memory alone until it has read one more revocation.
  void publish_revocation() noexcept { self_.revocations.fetch_add(1, std::memory_order_seq_cst); }
  [[nodiscard]] RDMO_INLINE uint64_t peers_revocations() const noexcept {
    return peer_.revocations.load(std::memory_order_relaxed);
  }
  // The object that tells whether the peer is accessing memory that we let it map. Throws.
  std::shared_ptr<const Neighbour> neighbour();
  // Zero for another user's process, and once CMA has failed.
  [[nodiscard]] pid_t peer_pid() const noexcept { return peer_pid_; }

  // These enclose an access to a region of the peer's by our mapping. It must not begin if the peer is dead,
  // or has published more revocations than we have `read`.
  [[nodiscard]] RDMO_INLINE bool begin_access(uint64_t key, uint64_t read) noexcept {
    // Nothing else shows a death to a caller who has made no progress for a while.
    if (const Instant time = coarse_now(); time != alive_at_) [[unlikely]] {
      if (has_hung_up(socket_)) return false;
      alive_at_ = time;
    }
    // Either the peer sees the key, or we see its revocation.
    self_.accessed_key.exchange(~key, std::memory_order_seq_cst);
    if (peer_.revocations.load(std::memory_order_seq_cst) == read) [[likely]]
      return true;
    end_access();
    return false;
  }
  RDMO_INLINE void end_access() noexcept { self_.accessed_key.store(0, std::memory_order_release); }

  [[nodiscard]] bool same_user() const noexcept { return is_our_user(socket_); }
  // Can we reach the peer's memory by CMA? A worker asks this about its target.
  [[nodiscard]] bool can_copy();
  // As can_copy, but asks the kernel again if that has refused before.
  [[nodiscard]] bool can_copy_now();
  // Did the kernel refuse the last CMA call for lack of the right to trace the peer?
  [[nodiscard]] bool is_cma_refused() const noexcept { return cma_refused_; }
  // The peer's process, if it is our user's and we can name it; else 0.
  [[nodiscard]] pid_t peer_process() const noexcept { return neighbour_pid(socket_); }
  // Reads or writes the peer's memory. Each local buffer is as long as its remote one.
  [[nodiscard]] bool copy_many(bool writes, std::span<const iovec> local, std::span<const iovec> remote);
  // A descriptor that is passed before a frame can be taken once that frame has come, if the receiver keeps
  // them, as it does for an admitted process of its own user. One that was lost is empty.
  // `fd` has to stay open until then.
  [[nodiscard]] bool pass_descriptor(const Fd& fd) const noexcept;
  void keep_descriptors() noexcept { keeps_descriptors_ = true; }
  Fd take_descriptor();

  [[nodiscard]] RDMO_INLINE uint64_t peek() noexcept { return reader_.peek(); }
  [[nodiscard]] bool has_frame() noexcept { return reader_.peek() != 0; }

  // Delivers the record whose length peek has given, and more up to about `budget` bytes of the ring, which
  // is a multiple of a line.
  RDMO_INLINE void deliver(uint64_t length, size_t budget) {
    writer_.end_burst();
    const Bytes frame = reader_.take(length);
    if (frame.empty() || reader_.has_record()) return deliver_run(frame, length, budget);
    // A lone frame's further lines travel while its header is handled.
    if (length > kCacheLine - sizeof(uint64_t)) prefetch_lines(frame);
    receiver().on_frame(frame);
    reader_.confirm();
    if (reader_.report()) [[unlikely]]
      wake_peer();
  }

  // Asks the peer to wake us. Returns false the first time, when the peer may have a frame under way that it
  // did not fence.
  [[nodiscard]] bool fall_asleep() noexcept;

  // Frees our bulk area's pages if the peer has read all of it and we have added nothing since the last call,
  // and lets the peer do the same.
  void sweep() noexcept;
  [[nodiscard]] bool needs_sweep() const noexcept {
    return writer_.bulk_position() != bulk_freed_at_ || reader_.owes_bulk();
  }

  // ShmLink's record of this channel.
  ListHook poll_hook;
  ListHook awake_hook;
  ListHook dialling_hook;
  // Polled at every progress.
  bool hot = false;
  // Has had a frame since the link last cooled its channels.
  bool used = false;

 private:
  struct Dialling {
    enum class Stage : uint8_t {
      kConnecting,
      kNamed,    // The memory could not be passed, and the peer has been told where to open it.
      kPassing,  // The peer cannot open it, so it has to be passed after all.
    };

    SocketName name;
    Fd memory;
    Instant timeout;  // For kPassing.
    Stage stage = Stage::kConnecting;
    Instant deadline = kNever;
  };

  RDMO_INLINE static void prefetch_lines(Bytes frame) noexcept {
    constexpr size_t kMostBytes = 10 * kCacheLine;
    const uint64_t end = address_of(frame.data()) + std::min(frame.size(), kMostBytes);
    uint64_t line = round_up(address_of(frame.data()) + 1, kCacheLine);
    do {
      __builtin_prefetch(pointer_at(line));
      line += kCacheLine;
    } while (line < end);
  }
  void offer_memory(Instant now);
  void on_bell() noexcept;
  void deliver_run(Bytes first, uint64_t length, size_t budget);
  bool start_run(FrameRun& run, Bytes frame, uint64_t length) noexcept;
  bool restart(FrameRun& run) noexcept override;
  ssize_t end_commit_slowly() noexcept;
  void wake_sleeper() noexcept;
  void on_ready(uint32_t epoll_events) override;
  void end(int error);
  ssize_t read_bells();
  [[nodiscard]] Layout& layout() const noexcept { return *reinterpret_cast<Layout*>(mapping_->data()); }

  std::unique_ptr<SharedMapping> mapping_;
  RingReader reader_;
  size_t budget_ = 0;                     // What is left of deliver's.
  const std::byte* run_start_ = nullptr;  // The frame that the reader took last.
  bool garbled_ = false;
  Side& self_;
  Side& peer_;
  RingWriter writer_;
  ShmLink& shm_;
  Poller& poller_;
  Fd socket_;
  Poller::Watch watch_;
  std::unique_ptr<Dialling> dialling_;
  std::vector<Fd> descriptors_;
  // The frame that peek_frame has found, and the reader as it is behind that.
  Bytes peeked_;
  std::optional<RingReader> behind_peeked_;
  std::vector<uint64_t> deferred_;  // Each frame's length, and then the frame.
  std::shared_ptr<Neighbour> neighbour_;
  Instant alive_at_{};
  // The writer's position in the bulk area at the last sweep, and when its pages were last freed.
  uint64_t bulk_swept_at_ = 0;
  uint64_t bulk_freed_at_ = 0;
  uint32_t told_cost_ = 0;
  bool keeps_descriptors_ = false;
  bool cma_refused_ = false;
  bool has_slept_ = false;
  bool ended_ = false;
  pid_t peer_pid_ = 0;  // 0 once we know that we cannot read the peer's memory.
  volatile uint64_t cookie_;
};

}  // namespace rdmo::shm
