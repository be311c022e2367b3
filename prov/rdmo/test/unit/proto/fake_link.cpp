#include "fake_link.hpp"

#include <deque>

#include "exec/region.hpp"
#include "os/error.hpp"
#include "shm_rings.hpp"

namespace rdmo::test {
namespace {

void require(bool rule, const char* what) {
  if (!rule) throw std::logic_error(std::string("fake link: ") + what);
}

bool covers(Bytes memory, uint64_t address, size_t bytes) {
  return within(address - address_of(memory.data()), bytes, memory.size());
}

}  // namespace

// A frame, or a part of a body.
struct Parcel {
  std::vector<std::byte> bytes;
  size_t body_left = 0;  // From its first byte on.
};

class FakePin final : public Pin {
 public:
  FakePin(FakeNetwork& network, const Link& link, MutableBytes memory, unsigned access)
      : network_(network), key_(++network.last_key_) {
    network_.pins_[key_] = {&link, memory, access};
  }
  ~FakePin() override { network_.pins_.erase(key_); }
  [[nodiscard]] uint64_t remote_key() const noexcept override { return key_; }
  std::shared_ptr<void> revoke() noexcept override {
    network_.pins_.at(key_).access = 0;
    return nullptr;
  }

 private:
  FakeNetwork& network_;
  uint64_t key_;
};

class FakeChannel final : public Channel {
 public:
  FakeChannel(FakeNetwork& network, Link& link, const NetAddress& at)
      : Channel(link, network.options.traits), place(at), network_(network), stalled_(network.delays()) {
    network_.channels_[&link].push_back(this);
  }

  ~FakeChannel() override {
    std::erase(network_.channels_[&link()], this);
    if (other == nullptr) return;
    other->last_delivery_ =
        other->delivery() == Delivery::kRead && aborted_ ? Delivery::kAtHost : other->delivery();
    other->other = nullptr;
    if (other->error == 0) other->error = accepted ? ECONNRESET : ECONNREFUSED;
  }

  std::byte* reserve(size_t bytes) override {
    require(bytes != 0 && bytes <= kMaxFrameBytes, "a frame of a size that no link carries");
    room_ = {};
    if (body_left_ != 0 || space() < bytes) return nullptr;
    ring_room_ = rings ? rings->writer.reserve(bytes) : nullptr;
    if (rings && ring_room_ == nullptr) return nullptr;
    room_.assign(bytes, std::byte{0xa5});
    return rings ? ring_room_ : room_.data();
  }

  bool commit(size_t bytes, Urgency urgency) override {
    hold(bytes);
    const bool may_hold = urgency == Urgency::kHold || (urgency == Urgency::kBurst && in_burst_) ||
                          network_.dice_.chance(network_.options.hold_percent);
    in_burst_ = true;
    if (!may_hold || rings) release();
    stalled_ = network_.delays() && network_.delays();
    const bool left = held_.empty();
    owes_drained_ = owes_drained_ || !left;
    return left;
  }

  void begin_body(size_t frame_bytes, size_t length) override {
    require(traits().bodies && length != 0, "a body that the link does not carry");
    hold(frame_bytes);
    release();
    body_left_ = length;
  }

  size_t write_body(Bytes data) override {
    require(data.size() <= body_left_, "more of a body than was announced");
    size_t bytes = std::min({data.size(), space(), network_.options.queue_bytes});
    if (bytes == 0) return 0;
    if (network_.delays()) bytes = network_.dice_.between(1, bytes);
    held_.push_back({{data.data(), data.data() + bytes}, body_left_});
    held_bytes_ += bytes;
    ++committed_;
    release();
    body_left_ -= bytes;
    return bytes;
  }

  bool copy_from_peer(MutableBytes to, uint64_t address) override {
    require(traits().cma, "a copy on a link without them");
    if (other == nullptr || network_.dice_.chance(network_.options.refuse_copy_percent)) {
      std::memset(to.data(), 0xee, to.size() / 2);
      return false;
    }
    std::memcpy(to.data(), pointer_at(address), to.size());
    return true;
  }

  void admit() noexcept override { admitted_ = true; }

  void start(RdmaJob& job) override {
    require(traits().rdma, "a job on a link without RDMA");
    require(job.pin == nullptr || covers(network_.pins_.at(job.pin->remote_key()).memory,
                                         address_of(job.local.data()), job.local.size()),
            "a job's pin does not cover its memory");
    ++network_.jobs_started_;
    jobs_.push_back({&job, {}});
  }

  void cancel(RdmaJob& job) noexcept override {
    std::erase_if(jobs_, [&](const Job& each) { return each.job == &job; });
  }

  [[nodiscard]] bool unsent() const noexcept override { return error == 0 && !held_.empty(); }

  void mark() noexcept override { mark_ = committed_; }
  [[nodiscard]] Delivery delivery() const noexcept override {
    if (other == nullptr) return mark_ == 0 ? Delivery::kRead : last_delivery_;
    if (other->delivered_ >= mark_ && error == 0) return Delivery::kRead;
    return committed_ - held_.size() >= mark_ ? Delivery::kAtHost : Delivery::kUnderWay;
  }
  void abort() noexcept override { aborted_ = true; }

  void flush() {
    in_burst_ = false;
    release();
  }

  unsigned progress() {
    if (ended_ || !accepted) return 0;
    unsigned work = 0;
    if (stalled_ && !network_.delays()) {
      stalled_ = false;
      ++work;
    }
    if (rings) rings->writer.end_burst();
    if (rings && network_.dice_.chance(2)) rings->sweep();
    for (; !inbox_.empty() && !network_.delays(); ++work) deliver();
    for (; has_jobs() && !network_.delays(); ++work) advance_a_job();
    if (owes_drained_ && held_.empty()) {
      owes_drained_ = false;
      receiver().on_drained();
      ++work;
    }
    if (has_end() && inbox_.empty() && !network_.delays()) {
      ended_ = true;
      receiver().on_closed(error);
      ++work;
    }
    return work;
  }

  [[nodiscard]] bool idle() const {
    const bool sending = error == 0 && (!held_.empty() || owes_drained_);
    return ended_ || (accepted && !stalled_ && !sending && inbox_.empty() && !has_jobs() && !has_end());
  }

  void cut() {
    error = ECONNRESET;
    inbox_.resize(network_.dice_.below(inbox_.size() + 1));
  }

  const NetAddress place;
  FakeChannel* other = nullptr;
  std::optional<ShmRings> rings;
  bool accepted = true;  // It has an owner.
  int error = 0;

 private:
  struct Job {
    RdmaJob* job;
    std::optional<RdmaJob::End> end;  // It has run, and its owner has not been told.
  };

  [[nodiscard]] bool has_jobs() const { return !jobs_.empty() && error == 0 && !network_.options.jobs_wait; }
  [[nodiscard]] bool has_end() const { return error != 0 && !network_.options.ends_wait; }

  [[nodiscard]] size_t space() const {
    if (error != 0 || stalled_ || network_.options.full) return 0;
    if (rings) return kMaxFrameBytes;
    const size_t used = held_bytes_ + other->inbox_bytes_;
    const size_t limit = network_.options.queue_bytes;
    return used == 0 ? std::max(limit, kMaxFrameBytes) : limit - std::min(limit, used);
  }

  void hold(size_t bytes) {
    require(bytes != 0 && bytes == room_.size(), "a commit that differs from its reservation");
    if (rings) {
      std::memcpy(room_.data(), ring_room_, bytes);
      rings->writer.commit(bytes);
    }
    ++network_.sent_[static_cast<size_t>(room_.front())];
    held_bytes_ += bytes;
    held_.push_back({std::exchange(room_, {})});
    ++committed_;
  }

  void release() {
    if (error != 0) return;
    other->inbox_bytes_ += std::exchange(held_bytes_, 0);
    for (; !held_.empty(); held_.pop_front()) other->inbox_.push_back(std::move(held_.front()));
  }

  void deliver() {
    const Parcel parcel = std::move(inbox_.front());
    inbox_.pop_front();
    inbox_bytes_ -= parcel.bytes.size();
    ++delivered_;
    if (rings) return deliver_from_ring(parcel.bytes);
    if (parcel.body_left == 0) return receiver().on_frame(parcel.bytes);
    for (size_t done = 0; done < parcel.bytes.size();) {
      const MutableBytes to = receiver().body_space(parcel.body_left - done);
      require(to.size() <= parcel.body_left - done, "room for more than the body");
      const size_t bytes = std::min(parcel.bytes.size() - done, to.empty() ? SIZE_MAX : to.size());
      if (!to.empty()) std::memcpy(to.data(), &parcel.bytes[done], bytes);
      done += bytes;
      receiver().on_body(bytes);
    }
  }

  void deliver_from_ring(Bytes committed) {
    const Bytes frame = rings->take();
    require(
        frame.size() == committed.size() && std::memcmp(frame.data(), committed.data(), frame.size()) == 0,
        "the ring gave another frame than was committed");
    receiver().on_frame(frame);
    (void)rings->reader.report();
  }

  void advance_a_job() {
    const auto chosen = jobs_.begin() + static_cast<ptrdiff_t>(network_.dice_.below(jobs_.size()));
    if (!chosen->end) {
      chosen->end = run(*chosen->job) ? RdmaJob::End::kDone : RdmaJob::End::kRefused;
      return;
    }
    RdmaJob& job = *chosen->job;
    const RdmaJob::End end = *chosen->end;
    jobs_.erase(chosen);
    job.on_end(end);
  }

  struct Part final : RdmaJob {
    void on_end(End /*end*/) override {}
  };

  bool run_lists(const RdmaJob& job) {
    require(traits().lists, "a job with lists on a link without them");
    Cursor local(job.local_list->list);
    Part part;
    part.kind = job.kind;
    for (const RemoteRange& range : job.remote_list) {
      for (size_t done = 0; done != range.length; done += part.local.size()) {
        part.local = local.run(range.length - done);
        part.remote_address = range.address + done;
        part.remote_key = range.key;
        if (!run(part)) return false;
        local.advance(part.local.size());
      }
    }
    return true;
  }

  bool run(const RdmaJob& job) {
    if (job.local_list != nullptr) return run_lists(job);
    using Kind = RdmaJob::Kind;
    constexpr std::array<unsigned, 4> kNeeds{kPinRemoteRead, kPinRemoteWrite, kPinRemoteAtomic,
                                             kPinRemoteAtomic};
    const bool atomic = job.kind == Kind::kFetchAdd || job.kind == Kind::kCompareSwap;
    const auto pin = network_.pins_.find(job.remote_key);
    if (pin == network_.pins_.end() || pin->second.access == 0 ||
        network_.dice_.chance(network_.options.refuse_job_percent))
      return false;
    // A stale key cannot be helped. Anything else would have broken a queue pair for nothing.
    require(other->admitted_ && pin->second.link == &other->link(),
            "a job for a peer that does not allow it");
    require((pin->second.access & kNeeds[static_cast<size_t>(job.kind)]) != 0 &&
                covers(pin->second.memory, job.remote_address, atomic ? 8 : job.local.size()),
            "a job beyond its key's rights or bounds");
    std::byte* remote = pointer_at(job.remote_address);
    if (job.kind == Kind::kRead) std::memcpy(job.local.data(), remote, job.local.size());
    if (job.kind == Kind::kWrite) std::memcpy(remote, job.local.data(), job.local.size());
    if (!atomic) return true;
    require(job.remote_address % 8 == 0, "a misaligned atomic");
    const auto old = load<uint64_t>(remote);
    if (job.kind == Kind::kFetchAdd) store(remote, old + job.operand);
    if (job.kind == Kind::kCompareSwap && old == job.compare) store(remote, job.operand);
    if (!job.local.empty()) store(job.local.data(), old);
    return true;
  }

  FakeNetwork& network_;
  std::vector<std::byte> room_;
  std::byte* ring_room_ = nullptr;
  std::deque<Parcel> held_;
  std::deque<Parcel> inbox_;
  size_t held_bytes_ = 0;
  size_t inbox_bytes_ = 0;
  size_t body_left_ = 0;
  std::vector<Job> jobs_;
  // In parcels.
  size_t committed_ = 0;
  size_t delivered_ = 0;
  size_t mark_ = 0;
  Delivery last_delivery_ = Delivery::kUnderWay;  // When the other end went.
  bool aborted_ = false;
  bool stalled_;
  bool in_burst_ = false;
  bool owes_drained_ = false;
  bool admitted_ = false;
  bool ended_ = false;
};

class FakeLink final : public Link {
 public:
  FakeLink(FakeNetwork& network, ChannelSink& sink, const NetAddress& place)
      : network_(network), sink_(sink), place_(place) {
    network_.links_.push_back(this);
  }
  ~FakeLink() override { std::erase(network_.links_, this); }

  [[nodiscard]] const NetAddress& place() const noexcept { return place_; }
  [[nodiscard]] LinkKind kind() const noexcept override { return network_.options.kind; }
  [[nodiscard]] bool coherent_atomics() const noexcept override { return network_.options.coherent_atomics; }

  std::unique_ptr<Channel> dial(const Address& peer) override {
    const FakeOptions::Dial mode = network_.options.dial;
    if (mode == FakeOptions::Dial::kThrows) throw Error(EMFILE, "no descriptor is left");
    if (mode == FakeOptions::Dial::kFailsAtOnce) return nullptr;
    auto near = std::make_unique<FakeChannel>(network_, *this, place_);
    const auto listener = std::ranges::find_if(network_.links_, [&](const FakeLink* each) {
      return each->place_.port == peer.target.port && each->place_ == peer.target;
    });
    if (mode == FakeOptions::Dial::kFailsLater || listener == network_.links_.end()) {
      near->error = ECONNREFUSED;
      return near;
    }
    FakeChannel& far =
        *(*listener)->backlog_.emplace_back(std::make_unique<FakeChannel>(network_, **listener, peer.target));
    far.accepted = false;
    far.other = near.get();
    near->other = &far;
    if (network_.options.rings) {
      const Fd memory = ShmRings::make_memory();
      near->rings.emplace(memory, 0);
      far.rings.emplace(memory, 1);
    }
    return near;
  }

  unsigned accept() {
    unsigned work = 0;
    for (; !backlog_.empty() && !network_.delays(); backlog_.pop_front(), ++work) {
      backlog_.front()->accepted = true;
      sink_.on_accepted(std::move(backlog_.front()));
    }
    return work;
  }

  unsigned progress(bool /*others_busy*/) override {
    unsigned work = 0;
    // A copy, since a receiver may dial.
    for (FakeChannel* channel : std::vector(network_.channels_[this])) work += channel->progress();
    return work;
  }

  void flush() override {
    for (FakeChannel* channel : network_.channels_[this]) channel->flush();
  }

  std::unique_ptr<Pin> pin(MutableBytes memory, unsigned access) override {
    if (!network_.options.traits.rdma || network_.dice_.chance(network_.options.refuse_pin_percent))
      return nullptr;
    return std::make_unique<FakePin>(network_, *this, memory, access);
  }

 private:
  FakeNetwork& network_;
  ChannelSink& sink_;
  NetAddress place_;
  std::deque<std::unique_ptr<FakeChannel>> backlog_;
};

FakeNetwork::FakeNetwork(const FakeOptions& chosen, uint64_t seed) : options(chosen), dice_(seed) {
  require(options.kind != LinkKind::kShm, "only the real shm link may be of that kind");
  require(!options.rings || !options.traits.bodies, "a ring carries no body");
}

std::unique_ptr<Link> FakeNetwork::open(const LinkContext& context, const Address& self) {
  return std::make_unique<FakeLink>(*this, context.sink, self.target);
}

unsigned FakeNetwork::accept() {
  unsigned work = 0;
  for (FakeLink* link : links_) work += link->accept();
  return work;
}

bool FakeNetwork::idle() const {
  return std::ranges::all_of(
      channels_, [](const auto& of_link) { return std::ranges::all_of(of_link.second, &FakeChannel::idle); });
}

size_t FakeNetwork::channels() const {
  size_t count = 0;
  for (const auto& of_link : channels_) count += of_link.second.size();
  return count;
}

void FakeNetwork::cut(const NetAddress& one, const NetAddress& other) {
  const auto link = std::ranges::find(links_, one, &FakeLink::place);
  if (link == links_.end()) return;
  for (FakeChannel* channel : channels_[*link]) {
    if (channel->other == nullptr || channel->other->place != other) continue;
    channel->cut();
    channel->other->cut();
  }
}

LinkOpener fake_opener(std::vector<FakeNetwork*> networks) {
  return [all = std::move(networks)](const LinkContext& context, Address& self) {
    LinkList links;
    for (FakeNetwork* network : all) links.push_back(network->open(context, self));
    return links;
  };
}

}  // namespace rdmo::test
