// Two hosts with verbs links, and the steps that their tests share.
#pragma once

#include "fake_verbs.hpp"
#include "harness.hpp"
#include "link/verbs/link.hpp"

namespace rdmo::test {

struct Job final : RdmaJob {
  Job(Kind what, MutableBytes memory, const void* remote, uint64_t key) {
    kind = what;
    local = memory;
    remote_address = address_of(remote);
    remote_key = key;
  }
  void on_end(End how) override {
    EXPECT_FALSE(end.has_value());
    end = how;
  }
  std::optional<End> end;
};

inline MutableBytes word_bytes(uint64_t& word) { return std::as_writable_bytes(std::span(&word, 1)); }

class VerbsTest : public testing::Test {
 protected:
  using Kind = RdmaJob::Kind;
  using End = RdmaJob::End;

  static constexpr unsigned kAnyAccess = kPinLocalWrite | kPinRemoteRead | kPinRemoteWrite | kPinRemoteAtomic;
  static constexpr uint64_t kUnknownKey = 0x7ffff00;

  // On the fake device, unless an interface is named.
  void open(Host& host, const char* iface = nullptr, std::shared_ptr<verbs::Adapters> domain = nullptr) {
    host.address.target = local_address(iface != nullptr ? iface : "lo", AF_INET);
    if (iface != nullptr) host.settings.iface = iface;
    if (!domain) domain = iface != nullptr ? std::make_shared<verbs::Adapters>() : fabric_.make_adapters();
    const verbs::AdapterSource source{std::move(domain), host.address.target};
    auto adapter = source.open(host.settings);
    if (!adapter && !source.adapters->expects_port())
      throw std::runtime_error("the interface has no RDMA device");
    auto port = std::make_shared<tcp::SharedListener>(host.poller, bound_to(host.address.target),
                                                      host.settings.timeout);
    host.link =
        std::make_unique<verbs::VerbsLink>(host.context(), std::move(port), source, std::move(adapter));
  }

  void until(const std::function<bool()>& done) { run_until({&a_, &b_}, done); }

  Ends admitted() {
    const Ends ends = connect(a_, b_);
    ends.far.channel->admit();
    ends.near.channel->admit();
    return ends;
  }

  // Afterwards that side's jobs need no progress of the other's.
  void expect_jobs(const Side& side, const Side& other) {
    side.channel->expect_jobs();
    const size_t heard = other.frames.size();
    until([&] { return side.send(pattern(8, 0)).has_value(); });
    until([&] { return other.frames.size() > heard; });
  }

  End finish(const Side& side, Job& job) {
    side.channel->start(job);
    until([&] { return job.end || side.error != 0; });
    return job.end.value();
  }

  // Every side sends `count` frames as fast as it can, and must get as many. Both ends of each are in
  // `sides`.
  void exchange(const std::vector<Side*>& sides, size_t count, const std::function<size_t(size_t)>& size_of) {
    std::vector<Blob> frames;
    frames.reserve(count);
    for (size_t i = 0; i < count; ++i) frames.push_back(pattern(size_of(i), i));
    std::vector<size_t> sent(sides.size());
    for (Side* side : sides) side->frames.clear();
    until([&] {
      bool done = true;
      for (size_t i = 0; i < sides.size(); ++i) {
        if (sides[i]->error != 0) throw std::runtime_error("closed: " + std::to_string(sides[i]->error));
        while (sent[i] < count && sides[i]->send(frames[sent[i]])) ++sent[i];
        done = done && sides[i]->frames.size() == count && !sides[i]->channel->unsent();
      }
      return done;
    });
    for (const Side* side : sides) EXPECT_TRUE(std::ranges::equal(side->frames, frames, same));
  }

  // Around the inline limit, the slots' sizes and the fragments' ends.
  static size_t mixed_size(size_t index) {
    constexpr size_t kFragment = verbs::kFragmentBytes;
    constexpr std::array<size_t, 11> kSizes{
        1, 8, 128, 129, 1024, 1025, kFragment, kFragment + 1, 3 * kFragment, 64, kMaxFrameBytes};
    return kSizes[index % kSizes.size()];
  }

  FakeFabric fabric_;
  Host a_;
  Host b_;
};

// For what only the fake can be made to do.
class FakeVerbsTest : public VerbsTest {
 protected:
  void open_both() {
    open(a_);
    open(b_);
  }
  Ends open_and_connect() {
    open_both();
    return admitted();
  }
  // Both sides' jobs can start at once.
  Ends open_for_jobs() {
    const Ends ends = open_and_connect();
    expect_jobs(ends.near, ends.far);
    expect_jobs(ends.far, ends.near);
    settle();
    return ends;
  }
  // Lets the links' timers run.
  void skip(Instant time) {
    a_.clock_offset += time;
    b_.clock_offset += time;
    a_.progress();
    b_.progress();
  }
  void settle() {
    for (int i = 0; i < 50; ++i) skip({});
  }
  static size_t fill(const Side& side) {
    size_t count = 0;
    while (side.send(pattern(8, count))) ++count;
    return count;
  }
  void await_both_closed(const Ends& ends) {
    until([&] { return ends.near.error != 0 && ends.far.error != 0; });
  }
};

}  // namespace rdmo::test
