// SPDX-License-Identifier: BSD-2-Clause
// What cannot be done with device memory gets its error, and the next operation works.
#include <deque>

#include "chains/remote_chain.hpp"
#include "device/rig.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::device {
namespace {

void expect_no_harm(Ends& ends, Where where = Where::current()) {
  for (const size_t bytes : {kSmall, kLarge}) {
    Buffer ours(ends.self, Kind::kDevice, bytes);
    Buffer theirs(ends.target, Kind::kDevice, bytes);
    ends.send(ours, theirs, where);
    ends.write(ours, theirs, where);
    ends.read(ours, theirs, where);
  }
}

// Each kind of call, with this buffer in each of its places.
void expect_refusals(Ends& ends, void* buffer, size_t bytes, void* desc, Remote at) {
  fid_ep* const ep = ends.self.ep;
  const fi_addr_t peer = ends.peer;
  const iovec list{buffer, bytes};
  const size_t words = std::min<size_t>(bytes, 64) / 8;
  std::array<uint64_t, 8> host{};
  const std::array results{
      fi_send(ep, buffer, bytes, desc, peer, nullptr),
      fi_tsend(ep, buffer, bytes, desc, peer, 1, nullptr),
      fi_sendv(ep, &list, desc != nullptr ? &desc : nullptr, 1, peer, nullptr),
      fi_recv(ep, buffer, bytes, desc, FI_ADDR_UNSPEC, nullptr),
      fi_trecvv(ep, &list, &desc, 1, FI_ADDR_UNSPEC, 1, 0, nullptr),
      fi_write(ep, buffer, bytes, desc, peer, at.addr, at.key, nullptr),
      fi_read(ep, buffer, bytes, desc, peer, at.addr, at.key, nullptr),
      fi_rdmo_append(ep, buffer, bytes, desc, peer, at.addr, at.key, nullptr),
      fi_atomic(ep, buffer, words, desc, peer, at.addr, at.key, FI_UINT64, FI_SUM, nullptr),
      fi_fetch_atomic(ep, host.data(), words, nullptr, buffer, desc, peer, at.addr, at.key, FI_UINT64, FI_SUM,
                      nullptr),
      fi_compare_atomic(ep, host.data(), words, nullptr, buffer, desc, host.data(), nullptr, peer, at.addr,
                        at.key, FI_UINT64, FI_CSWAP, nullptr)};
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_EQ(results[i], -FI_EINVAL) << "call " << i << ", " << bytes << " bytes";
}

DEVICE_TEST(on_shm_or_tcp(), DeviceBadInput, MemoryWithoutItsDescriptor) {
  Ends ends;
  Buffer theirs(ends.target, Kind::kHost, kLarge);
  Buffer warm(ends.self, Kind::kHost, 8);
  Buffer ours(ends.self, Kind::kDevice, kLarge);
  Buffer other(ends.self, Kind::kDevice, kLarge);
  const Region host(ends.self, kLarge, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
  // An open connection has short paths.
  for (int i = 0; i < 3; ++i) {
    post_write(ends.self, ends.peer, warm, theirs.remote());
    ends.self.tx_ok();
  }
  for (const size_t bytes : {size_t{8}, kSmall, kLarge}) {
    for (void* desc : {static_cast<void*>(nullptr), other.desc(), host.desc()})
      expect_refusals(ends, ours.address(), bytes, desc, theirs.remote());
    expect_refusals(ends, ours.address() + kLarge - 7, bytes, ours.desc(), theirs.remote());
    expect_refusals(ends, host.data(), bytes, ours.desc(), theirs.remote());
  }
  EXPECT_FALSE(poll_cq(ends.self.tx_cq) || poll_cq(ends.self.rx_cq));
  expect_no_harm(ends);
  EXPECT_TRUE(theirs.is_zero());
}

DEVICE_TEST(between_neighbours(), DeviceBadInput, InjectsAndCallsOnLogsAndChainsTakeHostMemory) {
  Ends ends;
  fid_ep* const ep = ends.self.ep;
  const Log log(ends.target, kPage, FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_CHECKED);
  const Remote at = log.remote();
  Buffer ours(ends.self, Kind::kDevice, kPage);
  expect_no_harm(ends);
  void* desc = ours.desc();
  const iovec list{ours.address(), 8};
  const fi_msg message{&list, &desc, 1, ends.peer, nullptr, 0};
  const chains::Chain chain(
      [](fi_rdmo_chain* steps) { fi_rdmo_chain_read(steps, fi_rdmo_at_addr(0, 0), fi_rdmo_const(8)); });
  fi_rdmo_chain_result result{};
  const fi_rdmo_chain_call call{{at.key}, {}, ours.address(), 8, &result, sizeof result, 0};
  const std::array results{
      fi_inject(ep, ours.address(), 8, ends.peer),
      fi_tinject(ep, ours.address(), 8, ends.peer, 1),
      fi_inject_write(ep, ours.address(), 8, ends.peer, at.addr, at.key),
      fi_inject_atomic(ep, ours.address(), 8, ends.peer, at.addr, at.key, FI_UINT8, FI_RDMO_OP_APPEND),
      fi_sendmsg(ep, &message, FI_INJECT),
      fi_rdmo_query(ep, reinterpret_cast<fi_rdmo_log_state*>(ours.address()), ends.peer, at.addr, at.key,
                    nullptr),
      fi_rdmo_run_chain(ep, &chain, &call, ends.peer, nullptr, 0)};
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i], -FI_EINVAL) << "call " << i;
  expect_no_harm(ends);
  EXPECT_TRUE(log.drained());
}

DEVICE_TEST(between_neighbours(), DeviceBadInput, ARegistrationOfTheWrongKind) {
  Ends ends;
  const Node plain;
  Bytes host(kPage);
  const std::shared_ptr<void> device = gpu::alias(host.data(), kPage);
  const auto attempt = [](const Node& node, void* address, size_t bytes, fi_hmem_iface kind) {
    fid_mr* region = nullptr;
    return register_on_device(node.domain, address, bytes, kRemoteAccess, 4711, &region, 0, kind);
  };
  EXPECT_EQ(attempt(ends.self, device.get(), kPage, FI_HMEM_SYSTEM), -FI_EINVAL);
  EXPECT_EQ(attempt(ends.self, device.get(), kPage + 1, FI_HMEM_CUDA), -FI_EINVAL);
  EXPECT_EQ(attempt(ends.self, host.data(), kPage, FI_HMEM_CUDA), -FI_EINVAL);
  for (const fi_hmem_iface kind : {FI_HMEM_ROCR, FI_HMEM_ZE, FI_HMEM_NEURON})
    EXPECT_EQ(attempt(ends.self, device.get(), kPage, kind), -FI_ENOSYS);
  expect_no_harm(ends);
}

DEVICE_TEST(on_shm_or_tcp(), DeviceBadInput, ALogAPointerOrAChainOnTheDevice) {
  const Options options = with_hmem();
  Node target(options);
  Initiator self(target.address(), options);
  const Log sound(target, kMiB, kFramed);
  Buffer log(target, Kind::kDevice, 2 * kLarge, 0, FI_RDMO_CHAIN);
  std::memcpy(log.contents(), sound.data(), sizeof(fi_rdmo_log));
  const Bytes before(log.contents(), log.contents() + log.size());
  const fi_rdmo_signal signal{log.remote().addr + kPage, log.remote().key, 1, FI_SUM};
  for (const size_t bytes : {kSmall, kLarge}) {
    const Bytes record = pattern(bytes, 1);
    for (const Verb verb : {Verb::kAppend, Verb::kAppendByWrite, Verb::kAppendPtr})
      EXPECT_EQ(self.run(verb, record, {{log.remote(), bytes}}), FI_EOPNOTSUPP) << int(verb) << ", " << bytes;
    EXPECT_NE(self.last.text.find("device"), std::string::npos) << self.last.text;
    EXPECT_EQ(self.run(Verb::kAppendByWrite, record, {{sound.remote(), bytes}}, {.signal = &signal}),
              FI_EOPNOTSUPP);
    EXPECT_EQ(self.run(Verb::kAppend, record, {{sound.remote(), 8}, {log.remote(), bytes - 8}}),
              FI_EOPNOTSUPP);
  }
  fi_rdmo_log_state state{};
  POST(fi_rdmo_query(self.ep, &state, self.peer, log.remote().addr, log.remote().key, nullptr));
  EXPECT_EQ(self.finish(), FI_EOPNOTSUPP);
  const chains::Chain chain(
      [](fi_rdmo_chain* steps) { fi_rdmo_chain_read(steps, fi_rdmo_at_addr(0, 0), fi_rdmo_const(8)); });
  EXPECT_EQ(chains::Runner(self, {log.remote().key}).run(chain), FI_EOPNOTSUPP);

  EXPECT_TRUE(same_bytes(log.contents(), before.data(), before.size()));
  EXPECT_TRUE(sound.drained());
  EXPECT_EQ(self.append(sound.remote(), kSmall, 2), 0);
  EXPECT_TRUE(sound.take(kSmall, 2));
}

// One operation whose copy fails, between two that have to succeed.
class FailedCopy {
 public:
  FailedCopy(Ends& ends, cuda::Fault& fault, size_t bytes, Kind our_kind, Kind their_kind)
      : ends_(ends),
        fault_(fault),
        ours_(ends.self, our_kind, bytes),
        theirs_(ends.target, their_kind, bytes),
        source_is_on_device_(our_kind == Kind::kDevice) {}

  void in_a_write() {
    Buffer word(ends_.target, Kind::kHost, 8);
    const fi_rdmo_signal signal{word.remote().addr, word.remote().key, 1, FI_SUM};
    const Remote at = theirs_.remote();
    EXPECT_EQ(strike([&] {
                return fi_rdmo_write_signal(ep(), ours_.address(), ours_.size(), ours_.desc(), ends_.peer,
                                            at.addr, at.key, &signal, &ours_);
              }),
              FI_EIO);
    ends_.write(ours_, theirs_);
    EXPECT_TRUE(word.is_zero());
  }

  void in_a_read() {
    const Remote at = theirs_.remote();
    EXPECT_EQ(strike([&] {
                return fi_read(ep(), ours_.address(), ours_.size(), ours_.desc(), ends_.peer, at.addr, at.key,
                               &ours_);
              }),
              FI_EIO);
    ends_.read(ours_, theirs_);
  }

  void in_an_atomic() {
    const Remote at = theirs_.remote();
    EXPECT_EQ(strike([&] {
                return fi_atomic(ep(), ours_.address(), 1, ours_.desc(), ends_.peer, at.addr, at.key,
                                 FI_UINT64, FI_SUM, &ours_);
              }),
              FI_EIO);
  }

  // A small message whose source fails never leaves, and its receive stays posted.
  void in_a_message() {
    post_receive(ends_.target, theirs_);
    const int sent = strike(
        [&] { return fi_send(ep(), ours_.address(), ours_.size(), ours_.desc(), ends_.peer, &ours_); });
    if (source_is_on_device_ && ours_.size() == kSmall) {
      EXPECT_EQ(sent, FI_EIO);
      EXPECT_EQ(fi_cancel(&ends_.target.ep->fid, &theirs_), 0);
      EXPECT_EQ(ends_.target.wait_rx().err, FI_ECANCELED);
    } else {
      EXPECT_TRUE(sent == FI_EIO || sent == 0) << sent;
      EXPECT_EQ(ends_.target.wait_rx().err, FI_EIO);
    }
    ends_.send(ours_, theirs_);
  }

 private:
  [[nodiscard]] fid_ep* ep() const { return ends_.self.ep; }

  int strike(const std::function<ssize_t()>& call) {
    fault_.times = 1;
    post(call);
    const Completion entry = ends_.self.wait_tx();
    EXPECT_EQ(entry.op_context, &ours_);
    wait_until([&] { return fault_.times == 0; });
    return entry.err;
  }

  Ends& ends_;
  cuda::Fault& fault_;
  Buffer ours_;
  Buffer theirs_;
  bool source_is_on_device_;
};

DEVICE_TEST(on_shm_or_tcp(), DeviceBadInput, AFailedCopyFailsItsOperationAlone) {
  Ends ends;
  cuda::Board& board = gpu::board();
  for (cuda::Fault* fault : {&board.copy_start, &board.copy_end, &board.event_record}) {
    for (const size_t bytes : {kSmall, kLarge}) {
      for (const int places : {1, 2, 3}) {
        SCOPED_TRACE(testing::Message() << "fault " << fault - &board.copy_start << ", " << bytes
                                        << " bytes, places " << places);
        FailedCopy failure(ends, *fault, bytes, (places & 1) != 0 ? Kind::kDevice : Kind::kHost,
                           (places & 2) != 0 ? Kind::kDevice : Kind::kHost);
        failure.in_a_write();
        failure.in_a_read();
        failure.in_an_atomic();
        failure.in_a_message();
      }
    }
  }
}

// Whichever copy fails, an operation that reports success has its data.
DEVICE_TEST(on_shm_or_tcp(), DeviceBadInput, AFailedCopyAmongManySparesTheOthers) {
  constexpr size_t kOperations = 8;
  Ends ends;
  std::deque<Buffer> ours;
  std::deque<Buffer> theirs;
  for (size_t i = 0; i < kOperations; ++i) {
    const size_t bytes = i < kOperations / 2 ? kSmall : 4 * kLarge;
    ours.emplace_back(ends.self, i % 4 == 3 ? Kind::kHost : Kind::kDevice, bytes);
    theirs.emplace_back(ends.target, i % 4 == 2 ? Kind::kHost : Kind::kDevice, bytes);
  }
  cuda::Fault& fault = gpu::board().copy_end;
  for (uint64_t skipped = 0; skipped < 16; ++skipped) {
    fault.after = skipped;
    fault.times = 1;
    for (size_t i = 0; i < kOperations; ++i) {
      const bool writes = (i + skipped) % 2 == 0;
      (writes ? ours : theirs)[i].fill(skipped);
      (writes ? post_write : post_read)(ends.self, ends.peer, ours[i], theirs[i].remote(), Where::current());
    }
    uint64_t errors = 0;
    for (size_t ended = 0; ended < kOperations; ++ended) {
      const Completion entry = ends.self.wait_tx();
      size_t i = 0;
      while (&ours.at(i) != entry.op_context) ++i;
      errors += entry.err == FI_EIO ? 1 : 0;
      EXPECT_TRUE(entry.err == FI_EIO ||
                  (entry.err == 0 && ours[i].holds(skipped) && theirs[i].holds(skipped)))
          << i << ", " << skipped;
    }
    EXPECT_EQ(errors, 1 - fault.times.exchange(0)) << skipped;
  }
}

DEVICE_TEST(on_shm_or_tcp(), DeviceBadInput, AFailedRecordLeavesItsLogAsItWas) {
  Ends ends;
  const Log log(ends.target, 2 * kMiB, kFramedRing);
  for (const size_t bytes : {kSmall, kLarge}) {
    Buffer record(ends.self, Kind::kDevice, bytes);
    for (const int error : {FI_EIO, 0}) {
      gpu::board().copy_end.times = error != 0 ? 1 : 0;
      POST(fi_rdmo_append(ends.self.ep, record.fill(error).address(), bytes, record.desc(), ends.peer,
                          log.remote().addr, log.remote().key, nullptr));
      EXPECT_EQ(ends.self.wait_tx().err, error);
    }
    EXPECT_TRUE(log.take(bytes, 0));
    EXPECT_TRUE(log.drained());
  }
}

DEVICE_TEST(between_neighbours(), DeviceBadInput, ADriverThatIsShortOfResourcesRecovers) {
  cuda::Board& board = gpu::board();
  for (cuda::Fault* fault : {&board.stream_creation, &board.event_creation, &board.pinning}) {
    Ends ends;
    fault->times = 1;
    Buffer ours(ends.self, Kind::kDevice, kSmall);
    Buffer theirs(ends.target, Kind::kHost, kSmall);
    post_write(ends.self, ends.peer, ours.fill(1), theirs.remote());
    const int error = ends.self.wait_tx().err;
    EXPECT_TRUE(error == FI_EIO || (error == 0 && theirs.holds(1))) << error;
    EXPECT_EQ(fault->times, 0U);
    expect_no_harm(ends);
  }
}

}  // namespace
}  // namespace rdmo::test::device
