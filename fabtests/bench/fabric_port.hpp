// SPDX-License-Identifier: BSD-2-Clause
// A Port on any libfabric provider: one RDM endpoint and one completion queue.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_rdmo.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "channel.hpp"
#include "payload.hpp"
#include "port.hpp"
#include "trial.hpp"

namespace bench {

// Keeps the providers to one network interface. They must not have been loaded yet.
void confine_libfabric(const std::string& interface);

// Also loads them, and opens nothing. Call it once, before forking: Debian's libfabric reads all of
// /proc/kallsyms as it starts, which would take most of a short run's time.
void load_libfabric(const std::string& interface);

class FabricPort : public Port<FabricPort> {
 public:
  static constexpr const char* kWriteCall = "fi_write";
  static constexpr const char* kReadCall = "fi_read";

  // Asks only for what trial.test needs, since more can cost a provider its fastest path.
  FabricPort(const Trial& trial, size_t slots) : FabricPort(trial, slots, find_provider(trial)) {}

  // In a domain of its own.
  [[nodiscard]] std::unique_ptr<FabricPort> sibling(const Trial& trial, size_t slots) const;
  // With this port's domain and address vector. Each such sibling has another `number`.
  [[nodiscard]] std::unique_ptr<FabricPort> sibling_in_domain(const Trial& trial, size_t slots,
                                                              size_t number) const;

  void add_partner(const Channel& partner);
  void add_itself();
  void address_first_partner() { peer_ = first_peer_; }

  std::byte* allocate(size_t bytes);

  // Once: memory for partners to reach, from the heap, the GPU or rdmo's allocator.
  std::byte* set_aside(size_t bytes, bool allocated);
  // Makes a region of any part of it, and returns the partners' name for that.
  Remote share(std::byte* data, size_t bytes, uint64_t flags = 0);
  void end_sharing() { shared_regions_.clear(); }

  std::pair<std::byte*, Remote> expose(size_t bytes, bool allocated = false) {
    std::byte* memory = set_aside(bytes, allocated);
    return {memory, share(memory, bytes)};
  }

  std::pair<std::byte*, Remote> offer(const Channel& partner, size_t bytes, bool allocated) {
    const auto offered = expose(bytes, allocated);
    partner.send(offered.second);
    return offered;
  }
  static Remote accept(const Channel& partner) { return partner.receive<Remote>(); }

  [[nodiscard]] std::string library() const;
  [[nodiscard]] bool has_rdmo() const { return fi_rdmo_supported(ep_.get()); }
  [[nodiscard]] size_t max_pieces() const { return info_->tx_attr->rma_iov_limit; }
  [[nodiscard]] size_t max_buffers() const { return info_->tx_attr->iov_limit; }
  [[nodiscard]] size_t max_doubles_summed() const;
  [[nodiscard]] bool injects(size_t size) const { return size < inject_below_; }

  void send(Id id, const std::byte* data, size_t size, uint64_t tag) {
    post("fi_tsend", id,
         [&](void* context) { return fi_tsend(ep(), data, size, desc_, peer_, tag, context); });
  }

  void send_quickly(Id id, const std::byte* data, size_t size, uint64_t tag) {
    if (injects(size)) {
      retry("fi_tinject", [&] { return fi_tinject(ep(), data, size, peer_, tag); });
    } else {
      send(id, data, size, tag);
    }
  }

  void signal() {
    retry("fi_tinject", [&] { return fi_tinject(ep(), entries_.data(), 0, peer_, kSignalTag); });
  }

  void receive(Id id, std::byte* data, size_t size, uint64_t tag) {
    post("fi_trecv", id,
         [&](void* context) { return fi_trecv(ep(), data, size, desc_, FI_ADDR_UNSPEC, tag, 0, context); });
  }

  void write(Id id, const std::byte* data, size_t size, Remote to) {
    post("fi_write", id, [&](void* context) {
      return fi_write(ep(), data, size, desc_, peer_, to.address, to.key, context);
    });
  }

  // The completion level or the order of messages sees to it.
  static void finish_writes() {}

  void read(Id id, std::byte* data, size_t size, Remote from) {
    post("fi_read", id, [&](void* context) {
      return fi_read(ep(), data, size, desc_, peer_, from.address, from.key, context);
    });
  }

  void accumulate(Id id, const double* values, size_t count, Remote to) {
    post("fi_atomic", id, [&](void* context) {
      return fi_atomic(ep(), values, count, desc_, peer_, to.address, to.key, FI_DOUBLE, FI_SUM, context);
    });
  }

  void scatter(Id id, std::byte* data, size_t size, std::span<const fi_rma_iov> pieces) {
    const iovec source{data, size};
    const fi_msg_rma message{&source, &desc_, 1, peer_, pieces.data(), pieces.size(), &contexts_[id], 0};
    post("fi_writemsg", id, [&](void*) { return fi_writemsg(ep(), &message, level_flag_ | FI_COMPLETION); });
  }

  // `descs` has a place for each buffer.
  void scatter(Id id, std::span<const iovec> buffers, std::span<void*> descs,
               std::span<const fi_rma_iov> pieces) {
    std::ranges::fill(descs.first(buffers.size()), desc_);
    const fi_msg_rma message{buffers.data(), descs.data(),  buffers.size(), peer_,
                             pieces.data(),  pieces.size(), &contexts_[id], 0};
    post("fi_writemsg", id, [&](void*) { return fi_writemsg(ep(), &message, level_flag_ | FI_COMPLETION); });
  }

  void write_with(uint64_t flags, Id id, const std::byte* data, size_t size, Remote to) {
    const iovec local{const_cast<std::byte*>(data), size};
    const fi_rma_iov remote{to.address, size, to.key};
    const fi_msg_rma message{&local, &desc_, 1, peer_, &remote, 1, &contexts_[id], 0};
    post("fi_writemsg", id,
         [&](void*) { return fi_writemsg(ep(), &message, flags | level_flag_ | FI_COMPLETION); });
  }

  // Adds 1 to `word`.
  void write_signal(Id id, const std::byte* data, size_t size, Remote to, Remote word) {
    const fi_rdmo_signal one{word.address, word.key, 1, FI_SUM};
    post("fi_rdmo_write_signal", id, [&](void* context) {
      return fi_rdmo_write_signal(ep(), data, size, desc_, peer_, to.address, to.key, &one, context);
    });
  }

  void add(Id id, uint64_t& addend, Remote word, uint64_t flags) {
    const fi_ioc local{&addend, 1};
    const fi_rma_ioc remote{word.address, 1, word.key};
    const fi_msg_atomic message{&local, &desc_, 1, peer_, &remote, 1, FI_UINT64, FI_SUM, &contexts_[id], 0};
    post("fi_atomicmsg", id,
         [&](void*) { return fi_atomicmsg(ep(), &message, flags | level_flag_ | FI_COMPLETION); });
  }

  void run_chain(Id id, const fi_rdmo_chain& chain, const fi_rdmo_chain_call& call) {
    post("fi_rdmo_run_chain", id,
         [&](void* context) { return fi_rdmo_run_chain(ep(), &chain, &call, peer_, context, 0); });
  }

  void fetch_add(Id id, const uint64_t* addend, uint64_t* result, Remote word) {
    post("fi_fetch_atomic", id, [&](void* context) {
      return fi_fetch_atomic(ep(), addend, 1, desc_, result, desc_, peer_, word.address, word.key, FI_UINT64,
                             FI_SUM, context);
    });
  }

  void append(Id id, const std::byte* data, size_t size, Remote log) {
    post("fi_rdmo_append", id, [&](void* context) {
      return fi_rdmo_append(ep(), data, size, desc_, peer_, log.address, log.key, context);
    });
  }

  void append_data(Id id, const std::byte* data, size_t size, Remote log, uint64_t cq_data) {
    post("fi_rdmo_appenddata", id, [&](void* context) {
      return fi_rdmo_appenddata(ep(), data, size, desc_, cq_data, peer_, log.address, log.key, context);
    });
  }

  void fetch_append(Id id, const std::byte* data, size_t size, Remote log, uint64_t* position) {
    post("fi_rdmo_fetch_append", id, [&](void* context) {
      return fi_rdmo_fetch_append(ep(), data, size, desc_, position, desc_, peer_, log.address, log.key,
                                  context);
    });
  }

  void append_at(Id id, const std::byte* data, size_t size, Remote pointer) {
    post("fi_atomic", id, [&](void* context) {
      return fi_atomic(ep(), data, size, desc_, peer_, pointer.address, pointer.key, FI_UINT8,
                       FI_RDMO_OP_APPEND_PTR, context);
    });
  }

  void append_if(Id id, const std::byte* data, size_t size, Remote log, fi_rdmo_condition condition,
                 uint64_t flags) {
    post("fi_rdmo_append_if", id, [&](void* context) {
      return fi_rdmo_append_if(ep(), data, size, desc_, condition, peer_, log.address, log.key, context,
                               flags);
    });
  }

  void claim(Id id, Remote log, fi_rdmo_log_state* state) {
    post("fi_rdmo_claim", id, [&](void* context) {
      return fi_rdmo_claim(ep(), FI_RDMO_NEXT_EPOCH, state, peer_, log.address, log.key, context);
    });
  }

  // At the target of kAppendData: the entries with CQ data so far. Each must carry its own number.
  [[nodiscard]] uint64_t notifications() const { return notifications_; }

  // These three need a trial that sends_records. The buffer's id is busy until the provider releases it.
  void send_record(Id id, const std::byte* data, size_t size) {
    post("fi_send", id, [&](void* context) { return fi_send(ep(), data, size, desc_, peer_, context); });
  }
  void receive_records(Id id, std::byte* buffer, size_t bytes);
  using RecordHandler = std::function<void(std::span<const fi_cq_data_entry>)>;
  void on_records(RecordHandler handler) { on_records_ = std::move(handler); }

  [[gnu::always_inline]] bool reap() {
    if (reads_data_entries_) [[unlikely]] {
      return reap_data_entries();
    }
    const ssize_t count = fi_cq_read(cq_.get(), entries_.data(), entries_.size());
    if (count <= 0) {
      if (count != -FI_EAGAIN && count != 0) [[unlikely]] {
        fail_completion(count);
      }
      return false;
    }
#pragma GCC unroll 4
    for (const fi_cq_msg_entry& entry : std::span(entries_.data(), count)) {
      completed(id_of(entry.op_context));
      if ((entry.flags & FI_RECV) != 0) received(entry.len);
    }
    return true;
  }

 private:
  struct Close {
    void operator()(fi_info* info) const { fi_freeinfo(info); }
    void operator()(auto* object) const { fi_close(&object->fid); }
  };
  template <typename Object>
  using Owned = std::unique_ptr<Object, Close>;

  FabricPort(const Trial& trial, size_t slots, Owned<fi_info> info, const FabricPort* first = nullptr);
  [[nodiscard]] Owned<fi_info> copy_info() const;
  [[nodiscard]] std::vector<std::byte> name() const;

  [[nodiscard]] fid_ep* ep() const { return ep_.get(); }

  [[nodiscard]] Id id_of(void* context) const {
    const Id id = static_cast<fi_context2*>(context) - contexts_.data();
    if (id >= contexts_.size()) [[unlikely]] {
      fail("a completion's context", -FI_EINVAL);
    }
    return id;
  }

  template <typename Call>
  [[gnu::always_inline]] void retry(const char* name, Call call) {
    for (ssize_t result = call(); result != 0; result = call()) [[unlikely]]
      stall(name, result);
  }

  template <typename Call>
  [[gnu::always_inline]] void post(const char* name, Id id, Call call) {
    started(id);
    retry(name, [&] { return call(&contexts_[id]); });
  }

  bool reap_data_entries();
  void stall(const char* call, ssize_t result);
  [[noreturn]] static void fail(const char* call, ssize_t result);
  [[noreturn]] void fail_completion(ssize_t result);
  static void require(const char* call, ssize_t result);

  static Owned<fi_info> find_provider(const Trial& trial);
  Owned<fid_mr> register_memory(std::byte* data, size_t bytes, uint64_t access, uint64_t flags = 0);

  // Members go bottom-up: the endpoint before the regions, and both before the memory that they use.
  std::vector<fi_context2> contexts_;
  Buffer local_;
  Buffer exposed_;
  std::unique_ptr<void, int (*)(void*)> allocated_{nullptr, nullptr};
  Owned<fi_info> info_;
  std::shared_ptr<fid_fabric> fabric_;
  std::shared_ptr<fid_domain> domain_;
  std::shared_ptr<fid_av> av_;
  Owned<fid_cq> cq_;
  Owned<fid_mr> local_region_;
  std::vector<Owned<fid_mr>> shared_regions_;
  Owned<fid_ep> ep_;

  int gpu_;
  uint64_t shared_access_;
  uint64_t level_flag_;
  size_t inject_below_;
  bool receives_records_;
  bool reads_data_entries_;
  uint64_t notifications_ = 0;
  RecordHandler on_records_;
  uint64_t next_key_ = 1;
  void* desc_ = nullptr;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  fi_addr_t first_peer_ = FI_ADDR_UNSPEC;
  std::array<fi_cq_msg_entry, 64> entries_{};
};

}  // namespace bench
