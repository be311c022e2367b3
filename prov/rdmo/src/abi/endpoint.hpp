#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "abi/av.hpp"
#include "abi/cntr.hpp"
#include "abi/cq.hpp"
#include "abi/info.hpp"
#include "abi/join.hpp"
#include "abi/srx.hpp"
#include "proto/engine.hpp"

namespace rdmo {

// The levels at which a send waits for the peer's answer.
inline constexpr uint64_t kAcknowledged = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

class Endpoint : public fid_ep, public Shared {
 public:
  using Handle = fid_ep;

  Endpoint(Domain& owner, const fi_info& info);
  ~Endpoint();

  // These need `calls` and the lock.
  int bind(struct fid& bound, uint64_t flags);
  int permit_shared_memory(bool permitted);
  [[nodiscard]] bool has_worker();
  int set_op_flags(uint64_t flags) noexcept;
  // These need `calls`, and take the other locks.
  int enable();
  // For an endpoint that is enabled.
  int bind_late(Cntr& cntr, uint64_t flags);
  // Before it is destroyed. It waits for peers, without a lock.
  int finish() noexcept;

  // This needs the lock, and an engine.
  void cancel(const void* op_context);
  // Why a receive cannot be posted here.
  [[nodiscard]] int receive_error() const noexcept {
    if (srx_) return -FI_ENOSYS;
    return engine ? -FI_ENOCQ : -FI_EOPBADSTATE;
  }

  // What an operation with these flags owes its caller.
  [[nodiscard]] CompletionSpec completion(void* context, uint64_t flags, uint64_t entry_flags,
                                          CounterKind counter_kind) const noexcept {
    return {context, entry_flags, counter_kind, (flags & FI_COMPLETION) != 0 ? asked_entry_ : unasked_entry_};
  }
  [[nodiscard]] bool reports_receive(uint64_t flags) const noexcept {
    return ((flags & FI_COMPLETION) != 0 ? asked_receive_ : unasked_receive_);
  }

  const Use<Domain> domain;
  std::mutex calls;                // Keeps this endpoint's control calls apart.
  mutable DataLock lock;           // Covers the engine, and the endpoint's rings in its queues.
  std::unique_ptr<Engine> engine;  // Once it is enabled.
  // The engine, for its short paths, unless messages have to keep their place among requests.
  Engine* short_transmit = nullptr;
  Engine* short_receive = nullptr;
  // short_transmit, where `lock` does nothing.
  Engine* any_shortcut = nullptr;
  // Set only if, besides, such a call without a flags argument writes an entry and has no other flag that
  // matters.
  Engine* send_shortcut = nullptr;
  Engine* request_shortcut = nullptr;
  Engine* receive_shortcut = nullptr;
  bool can_receive = false;   // Enabled, and with somewhere to report receives to.
  bool can_transmit = false;  // Likewise.
  CompletionSpec::Entry inject_entry = CompletionSpec::Entry::kNone;
  uint64_t transmit_flags = 0;  // For calls without a flags argument.
  uint64_t receive_flags = 0;
  const uint64_t caps;
  const size_t transmit_buffers;  // The most in one call.
  size_t min_multi_recv = 64;
  int hmem_p2p_mode = FI_HMEM_P2P_ENABLED;
  Address name;
  std::unique_ptr<EndpointGroups> groups;  // Once it is enabled, with FI_COLLECTIVE.

 private:
  int bind_cq(Cq& cq, uint64_t flags);
  [[nodiscard]] int check_cntr(const Cntr& cntr, uint64_t flags) const noexcept;
  int bind_cntr(Cntr& cntr, uint64_t flags);
  [[nodiscard]] bool hears_of_sends() const noexcept;
  [[nodiscard]] bool hears_of_receives() const noexcept;
  void open_for_posts() noexcept;
  int bind_srx(Srx& srx, uint64_t flags);
  [[nodiscard]] int check_srx() const noexcept;
  void join_srx();
  void leave_srx() noexcept;
  void for_each_waiter(auto visit);
  void drive(Progressor& source);
  void abandon(Progressor& source) noexcept;
  void choose_shortcuts() noexcept;
  Reporter open_rings();
  void start_engine(const Reporter& reporter, Address& chosen);
  void stop_driving() noexcept;
  void stop() noexcept;

  CompletionSpec::Entry asked_entry_ = CompletionSpec::Entry::kNone;
  CompletionSpec::Entry unasked_entry_ = CompletionSpec::Entry::kNone;
  bool asked_receive_ = false;
  bool unasked_receive_ = false;
  const Ordering ordering_;
  const AuthKey auth_key_;
  Settings settings_;  // The domain's, with the endpoint's class and links. Fixed once it is enabled.
  std::unique_ptr<AttachedEndpoint> attached_;
  const bool needs_srx_;  // FI_SHARED_CONTEXT
  Use<Srx> srx_;
  std::unique_ptr<ReceiveOwner> receive_owner_;  // While it is enabled with that context.
  Use<Av> av_;
  Use<Eq> eq_;
  Use<Cq> transmit_cq_;
  Use<Cq> receive_cq_;
  // While it is enabled. They are one ring if the queues are one.
  CompletionRing* transmit_ring_ = nullptr;
  CompletionRing* receive_ring_ = nullptr;
  std::array<Use<Cntr>, static_cast<size_t>(CounterKind::kNothing)> cntrs_;
};

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) noexcept;

}  // namespace rdmo
