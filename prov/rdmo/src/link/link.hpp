// What the protocols need of a link: ordered frames to a peer, and perhaps access to its memory.
// A link knows nothing of tags, keys or completions.
#pragma once

#include <sys/uio.h>

#include <memory>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "link/frame_run.hpp"
#include "link/rdma.hpp"
#include "os/poller.hpp"
#include "os/settings.hpp"
#include "wire/address.hpp"

namespace rdmo {

// Every link carries frames of 1 byte up to this: 32 KiB of data or of pieces, and the headers.
inline constexpr size_t kMaxFrameBytes = 33 * kKiB;

// The buffers that one write_runs takes.
inline constexpr size_t kMaxBodyRuns = 256;

class Link;

// When a frame has to leave. A link with nothing to gain by waiting sends each at once.
enum class Urgency : uint8_t {
  kNow,    // Before commit returns, with all that were held before it.
  kBurst,  // The first frame since the link's last flush leaves without us. Later ones may be held, for a
           // prompt poller.
  kHold,   // By the link's next flush.
};

// How far frames are known to have got.
enum class Delivery : uint8_t {
  kUnderWay,
  kAtHost,  // The peer's memory, kernel or NIC has the frames, and needs us no more.
  kRead,    // The peer's endpoint has read the frames.
};

// One reliable, ordered, two-way connection. No call on it calls the receiver, or blocks.
//
// Its owner may destroy it at any time, except while the link is calling any receiver, sink or job. The peer
// then gets what had left, and on_closed.
class Channel : Immovable {
 public:
  // Takes a channel's events, from the link's progress or a handler in the poller. It may send on any
  // channel, and dial.
  class Receiver {
   public:
    // The bytes are 8-aligned, and valid during the call. The peer may be able to change them meanwhile.
    virtual void on_frame(Bytes frame) = 0;
    // As on_frame, for the run's first frame and any that the receiver advances to.
    virtual void on_frames(FrameRun& run) { on_frame(run.frame()); }
    // The receiver's last call. `error` is a positive errno: ECONNREFUSED for a closed port, EHOSTUNREACH for
    // a host that a dial did not find, ETIMEDOUT for a silent host, EBUSY for a dial that a live host has
    // left unanswered, ENOLINK for a dial whose path carries no RDMA, EPROTO for garbage, else as a rule
    // ECONNRESET. Every frame that had arrived was delivered first. The channel's RDMA jobs end with it,
    // without on_end, and the NIC is done with their memory.
    virtual void on_closed(int error) = 0;
    // Every frame committed so far has left. Called once after a commit has returned false.
    virtual void on_drained() = 0;
    // A body follows the frame that was delivered last, and `left` of its bytes are to come. Says where the
    // next ones go, at most `left`; empty drops them. Valid only until the link returns or calls on_body.
    virtual MutableBytes body_space(size_t left) = 0;
    // That many bytes of the body were put in the last body_space, or dropped.
    virtual void on_body(size_t bytes) = 0;

   protected:
    ~Receiver() = default;
  };

  // What a channel can do beyond frames. Each flag names the calls that it enables, or a property.
  struct Traits {
    bool bodies = false;        // begin_body, write_body, write_runs
    bool cma = false;           // copy_from_peer, offers, reading ahead
    bool rdma = false;          // start, cancel, Link::pin
    bool high_latency = false;  // A round trip costs as much as 64 KiB of a body. Implies `bodies`.
    // Input that arrives after we exit makes our kernel drop the frames that it still holds.
    bool resets = false;
    // A new connection soon after an old one's end can abort the process, so an idle one is not closed.
    bool stays_open = false;
    bool lists = false;      // RdmaJob's lists
    bool slow_pins = false;  // Pinning costs as much as a copy, and nothing caches it.
    bool fragments = false;  // Data beyond kEagerBytes in one frame costs the receiver a further copy.
  };

  virtual ~Channel() = default;

  // Room for a frame, 8-aligned, or null while the channel is full, connecting or broken: try again after
  // progress. A sleeper is woken when that may have changed. Without a commit, a reservation comes to
  // nothing.
  [[nodiscard]] virtual std::byte* reserve(size_t bytes) = 0;
  // Sends the frame last reserved, with the same size. True if it has left: it arrives even if we never make
  // progress again, and close. False if it is held, or the channel broke: on_drained or on_closed follows.
  virtual bool commit(size_t bytes, Urgency urgency) = 0;

  // As commit, for a frame with `length` bytes (1 to 2^30) behind it that go straight from and to users'
  // memory. Until write_body has taken them all, reserve gives null.
  virtual void begin_body(size_t /*frame_bytes*/, size_t /*length*/) {}
  // Sends as much of the body as the channel takes now, and returns that size. It keeps no pointer. A sleeper
  // is woken when it can take more.
  [[nodiscard]] virtual size_t write_body(Bytes /*data*/) { return 0; }
  // As write_body, for several parts of the body, none of which is empty.
  [[nodiscard]] virtual size_t write_runs(std::span<const iovec> runs) {
    size_t all = 0;
    for (const iovec& run : runs) {
      const size_t taken = write_body({static_cast<const std::byte*>(run.iov_base), run.iov_len});
      all += taken;
      if (taken != run.iov_len) break;
    }
    return all;
  }

  // Reads the peer's memory at once. False if that is not allowed or failed, or the peer had closed the
  // channel by the end of it; `to` may then have changed.
  [[nodiscard]] virtual bool copy_from_peer(MutableBytes /*to*/, uint64_t /*address*/) { return false; }
  // False once copy_from_peer is known not to be allowed.
  [[nodiscard]] virtual bool may_copy() const noexcept { return traits_.cma; }

  // Each side tells the other what its copies into frames cost, in nanoseconds for a MiB.
  virtual void tell_copy_cost(uint32_t /*cost*/) noexcept {}
  [[nodiscard]] virtual uint32_t peer_copy_cost() const noexcept { return 0; }

  // An offer lets the peer read a message's data by CMA, until the sender withdraws it. Offers are numbered
  // from 1 and settled in that order, each by one side alone.
  // The receiver says for which size_class it wants them.
  virtual void welcome_offers(unsigned /*size_class*/, bool /*welcome*/) noexcept {}
  [[nodiscard]] virtual bool is_on_offer(uint64_t /*offer*/) const noexcept { return false; }
  // Follows the read. False if the offer was withdrawn, and then what was read is worthless.
  [[nodiscard]] virtual bool take_offer(uint64_t /*offer*/) noexcept { return false; }
  // These are the sender's. A withdrawal returns the latest offer that had been settled before it.
  [[nodiscard]] virtual bool peer_welcomes_offers(unsigned /*size_class*/) const noexcept { return false; }
  [[nodiscard]] virtual uint64_t taken_offers() const noexcept { return 0; }
  [[nodiscard]] virtual uint64_t withdraw_offers(uint64_t /*latest*/) noexcept { return 0; }

  // Reading ahead, in a round of progress but outside the link's. The next frame is as for on_frame, and
  // valid until it is dropped or deferred. Empty if none has come.
  [[nodiscard]] virtual Bytes peek_frame() noexcept { return {}; }
  virtual void drop_frame() noexcept {}
  // Keeps the frame for deliver_deferred. False if there is no room, and it is then still the next.
  [[nodiscard]] virtual bool defer_frame() noexcept { return false; }
  // Ends the reading ahead, before the link's next progress. This one does call the receiver.
  virtual void deliver_deferred() {}

  // The peer has proved who it is. Until then its jobs are refused, so that a stranger reaches no pinned
  // memory, whether it has called or answered. The acceptor says so first, and the dialler before its next
  // frame.
  virtual void admit() noexcept {}
  // Returns the remote key by which the peer's jobs can name the pin. It is valid once the peer has a frame
  // that is committed after this call. Room that reserve has just found is still there afterwards.
  [[nodiscard]] virtual uint64_t share(const Pin& pin) { return pin.remote_key(); }
  // Lets the peer read a part of a region's pin, and no more of it, until the result is destroyed. The peer
  // has finished by then. The result is for `share`, and may outlive the channel. Null if the link cannot do
  // that now. It may use up room that reserve has found.
  [[nodiscard]] virtual std::unique_ptr<Pin> lend(const Pin& /*region*/, MutableBytes /*part*/) {
    return nullptr;
  }
  // Jobs are likely. Once the peer has taken a frame that is committed after this call, they need no progress
  // of its. Without this call the first job may.
  virtual void expect_jobs() noexcept {}
  // Starts an RDMA job, or queues it. There may be any number, and they are not ordered with frames or with
  // each other.
  virtual void start(RdmaJob& /*job*/) {}
  // Cancels a job. On return the NIC is done with the job's memory and pin, and there will be no on_end.
  // Other jobs may be refused. On UCX it waits for what is in flight, and ends the channel if that takes
  // long.
  virtual void cancel(RdmaJob& /*job*/) noexcept {}

  // Asks the kernel whether the peer has closed the channel or died. If so, progress leads to on_closed.
  [[nodiscard]] virtual bool peer_has_left() const noexcept { return false; }

  // The endpoint is closing. From now on the channel sees to it that its frames can arrive without us.
  virtual void shut_down() noexcept {}
  // True while something that was committed would be lost by closing. A closing endpoint waits a while for
  // this to become false. So it is true too from a failure until on_closed has said what that was.
  [[nodiscard]] virtual bool unsent() const noexcept { return false; }

  // With Traits::resets: has every frame left this host, and would a further one of `bytes` do so at once?
  [[nodiscard]] virtual bool leaves_host_at_once(size_t /*bytes*/) noexcept { return true; }

  // From now on, `delivery` speaks of all the frames that have been committed so far.
  virtual void mark() noexcept = 0;
  // How far the marked frames have got. kRead is only sure to show after on_closed.
  [[nodiscard]] virtual Delivery delivery() const noexcept = 0;
  // We are about to destroy the channel, and have ignored frames. The peer must not take them for kRead.
  virtual void abort() noexcept = 0;

  [[nodiscard]] Link& link() const noexcept { return link_; }
  [[nodiscard]] const Traits& traits() const noexcept { return traits_; }
  // The channel's owner sets the receiver before the link next makes progress.
  void set_receiver(Receiver& receiver) noexcept { receiver_ = &receiver; }
  [[nodiscard]] Receiver& receiver() const noexcept { return *receiver_; }

 protected:
  Channel(Link& link, Traits traits) : link_(link), traits_(traits) {}

 private:
  Link& link_;
  Traits traits_;
  Receiver* receiver_ = nullptr;
};

// Takes the channels that a link accepts.
class ChannelSink {
 public:
  // A peer has connected, and has not proved who it is yet. The channel outlives the link's current call,
  // unless this throws.
  virtual void on_accepted(std::unique_ptr<Channel> channel) = 0;
  // The links' timers have run.
  virtual void on_tick() noexcept {}

 protected:
  ~ChannelSink() = default;
};

// What an endpoint's links share. It outlives them.
struct LinkContext {
  const Settings& settings;
  Poller& poller;
  ChannelSink& sink;
};

// One way to reach peers, for one endpoint. It outlives its channels, and is called by one thread at a time.
//
// The endpoint dispatches the poller at each tick, after a sleep, and while it expects a handshake. A link
// that needs it more often dispatches it from progress.
class Link : Immovable {
 public:
  virtual ~Link() = default;

  // Only shm::ShmLink says kShm: callers rely on that to inline it.
  [[nodiscard]] virtual LinkKind kind() const noexcept = 0;
  // Starts to connect. Returns null if it is plain at once that this link does not reach the peer, and throws
  // if something is lacking here. A failure that shows later is on_closed.
  [[nodiscard]] virtual std::unique_ptr<Channel> dial(const Address& peer) = 0;
  // Starts to connect a bare socket to the one that a named service listens on. Otherwise as dial.
  [[nodiscard]] virtual Fd connect_to_listener(const Address& /*service*/) { return {}; }

  // Delivers a bounded amount of what has arrived, and returns how much happened. It is called only while the
  // link has channels. With `others_busy`, another link has traffic, and an idle one should cost it next to
  // nothing.
  virtual unsigned progress(bool others_busy) = 0;
  // Sends the frames and jobs that are held, and ends the burst. Called before and after progress.
  virtual void flush() {}
  // Runs the link's timers. Called at least every 10 ms while the endpoint polls, and by the time that arm
  // asked for.
  virtual unsigned tick(Instant /*now*/) { return 0; }
  // The endpoint wants to sleep: from now on, whatever needs progress must make the poller readable. One more
  // progress follows, to find what came before. Returns the time of the next tick that it needs.
  virtual Instant arm() { return kNever; }

  // Registers memory, with PinAccess bits. Returns null on failure, which is logged once, with the cure.
  [[nodiscard]] virtual std::unique_ptr<Pin> pin(MutableBytes /*memory*/, unsigned /*access*/) {
    return nullptr;
  }
  // Pins a region for our jobs and for peers'. The domain's other endpoints may get the same pin.
  [[nodiscard]] virtual std::shared_ptr<Pin> pin_region(const RegionToPin& region) {
    return region.device == nullptr ? pin(region.memory, region.access | kPinLocalWrite) : nullptr;
  }
  // Ends all that the link's channels have lent of that pin.
  virtual void recall(const Pin& /*region*/) noexcept {}
  // Are this NIC's atomics atomic with this host's CPUs too?
  [[nodiscard]] virtual bool coherent_atomics() const noexcept { return false; }
};

}  // namespace rdmo
