// SPDX-License-Identifier: BSD-2-Clause
// One end of an rdmo-bench trial, on UCX. It is a program of its own because loading UCX hooks the allocator
// and installs signal handlers, which would disturb the other contenders.
#include <fmt/core.h>
#include <ucp/api/ucp.h>

#include <cstdio>
#include <cstdlib>

#include "../jobs.hpp"
#include "../rma_trial.hpp"
#include "../tagged_trial.hpp"

namespace bench {
namespace {

void require(const char* call, ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(fmt::format("{}: {}", call, ucs_status_string(status)));
}

ucp_context_h open_context(Test test) {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  if (is_one_sided(test)) params.features |= UCP_FEATURE_RMA;
  if (is_atomic(test)) params.features |= UCP_FEATURE_AMO64;
  ucp_context_h context = nullptr;
  require("ucp_init", ucp_init(&params, nullptr, &context));
  return context;
}

// It leaves its worker to the kernel: UCX would warn about each entry that a matching test leaves.
class UcxPort : public Port<UcxPort> {
 public:
  static constexpr const char* kWriteCall = "ucp_put_nbx";
  static constexpr const char* kReadCall = "ucp_get_nbx";

  UcxPort(ucp_context_h context, const Trial& trial, size_t slots)
      : Port(slots, patience(trial.own_cpu)), tokens_(data_id(slots), Token{this}), context_(context) {
    open_worker(trial.thread_safe);
    send_params_.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    send_params_.memory_type = UCS_MEMORY_TYPE_HOST;
    receive_params_ = send_params_;
    send_params_.cb.send = on_sent;
    atomic_params_ = send_params_;
    atomic_params_.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    atomic_params_.datatype = ucp_dt_make_contig(sizeof(uint64_t));
    // Not every version reports the length of a receive that completes at once.
    receive_params_.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    receive_params_.cb.recv = on_received;
  }

  [[nodiscard]] std::unique_ptr<UcxPort> sibling(const Trial& trial, size_t slots) const {
    return std::make_unique<UcxPort>(context_, trial, slots);
  }

  void add_partner(const Channel& partner) {
    connect(partner);
    if (first_ep_ == nullptr) first_ep_ = ep_;
  }

  void address_first_partner() { ep_ = first_ep_; }

  std::byte* allocate(size_t bytes) {
    local_ = Buffer(bytes);
    return local_.data();
  }

  // A send that completes at once costs UCX nothing more, so it has no separate call for that.
  static bool injects(size_t /*size*/) { return false; }
  void send_quickly(Id id, const std::byte* data, size_t size, uint64_t tag) { send(id, data, size, tag); }

  void send(Id id, const std::byte* data, size_t size, uint64_t tag) {
    send_params_.user_data = &tokens_[id];
    track("ucp_tag_send_nbx", id, ucp_tag_send_nbx(ep_, data, size, tag, &send_params_));
  }

  // A neighbour maps memory that UCX has allocated, and then needs no help from this process.
  std::pair<std::byte*, Remote> offer(const Channel& partner, size_t bytes, bool allocated) {
    if (!allocated) exposed_ = Buffer(bytes);
    ucp_mem_map_params_t params{};
    params.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = exposed_.data();
    params.length = bytes;
    params.flags = allocated ? UCP_MEM_MAP_ALLOCATE : 0;
    ucp_mem_h region = nullptr;
    require("ucp_mem_map", ucp_mem_map(context_, &params, &region));
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    require("ucp_mem_query", ucp_mem_query(region, &attributes));
    std::memset(attributes.address, 0, bytes);

    void* key = nullptr;
    size_t size = 0;
    require("ucp_rkey_pack", ucp_rkey_pack(context_, region, &key, &size));
    const auto* key_bytes = static_cast<const std::byte*>(key);
    std::ignore = partner.exchange({key_bytes, key_bytes + size});
    ucp_rkey_buffer_release(key);
    const Remote remote{.address = reinterpret_cast<uintptr_t>(attributes.address)};
    partner.send(remote);
    return {static_cast<std::byte*>(attributes.address), remote};
  }

  Remote accept(const Channel& partner) {
    const std::vector<std::byte> key = partner.exchange({std::byte{}});
    require("ucp_ep_rkey_unpack", ucp_ep_rkey_unpack(ep_, key.data(), &key_));
    return partner.receive<Remote>();
  }

  // A put completes when its buffer is free. Waiting for delivery just once in a round is UCX's quickest way.
  void write(Id id, const std::byte* data, size_t size, Remote to) {
    send_params_.user_data = &tokens_[id];
    track(kWriteCall, id, ucp_put_nbx(ep_, data, size, to.address, key_, &send_params_));
  }

  void finish_writes() {
    constexpr Id kFlush = kSignalIds - 2;
    send_params_.user_data = &tokens_[kFlush];
    track("ucp_ep_flush_nbx", kFlush, ucp_ep_flush_nbx(ep_, &send_params_));
    wait(kFlush);
  }

  void read(Id id, std::byte* data, size_t size, Remote from) {
    send_params_.user_data = &tokens_[id];
    track(kReadCall, id, ucp_get_nbx(ep_, data, size, from.address, key_, &send_params_));
  }

  void fetch_add(Id id, const uint64_t* addend, uint64_t* result, Remote word) {
    atomic_params_.user_data = &tokens_[id];
    atomic_params_.reply_buffer = result;
    track("ucp_atomic_op_nbx", id,
          ucp_atomic_op_nbx(ep_, UCP_ATOMIC_OP_ADD, addend, 1, word.address, key_, &atomic_params_));
  }

  void signal() { send(kSignalIds - 1, nullptr, 0, kSignalTag); }

  void receive(Id id, std::byte* data, size_t size, uint64_t tag) {
    started(id);
    receive_params_.user_data = &tokens_[id];
    ucs_status_ptr_t request = ucp_tag_recv_nbx(worker_, data, size, tag, ~ucp_tag_t{0}, &receive_params_);
    if (UCS_PTR_IS_ERR(request)) require("ucp_tag_recv_nbx", UCS_PTR_STATUS(request));
  }

  bool reap() {
    const bool active = ucp_worker_progress(worker_) != 0;
    if (failure_ != UCS_OK) [[unlikely]] {
      require("an operation failed", failure_);
    }
    return active;
  }

 private:
  // Its address stands for an id.
  struct Token {
    UcxPort* port;
  };

  // There is no request if the operation has completed at once.
  void track(const char* call, Id id, ucs_status_ptr_t request) {
    if (request == nullptr) return;
    if (UCS_PTR_IS_ERR(request)) require(call, UCS_PTR_STATUS(request));
    started(id);
  }

  void open_worker(bool thread_safe) {
    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = thread_safe ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
    require("ucp_worker_create", ucp_worker_create(context_, &worker_params, &worker_));
  }

  void connect(const Channel& partner) {
    ucp_address_t* address = nullptr;
    size_t size = 0;
    require("ucp_worker_get_address", ucp_worker_get_address(worker_, &address, &size));
    const auto* bytes = reinterpret_cast<const std::byte*>(address);
    const std::vector<std::byte> theirs = partner.exchange({bytes, bytes + size});
    ucp_worker_release_address(worker_, address);
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
    require("ucp_ep_create", ucp_ep_create(worker_, &params, &ep_));
  }

  static void finish(void* request, ucs_status_t status, void* user_data, size_t received_bytes) {
    const auto* token = static_cast<const Token*>(user_data);
    UcxPort& port = *token->port;
    if (status != UCS_OK) port.failure_ = status;
    port.completed(token - port.tokens_.data());
    port.received(received_bytes);
    ucp_request_free(request);
  }

  static void on_sent(void* request, ucs_status_t status, void* token) { finish(request, status, token, 0); }

  static void on_received(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* token) {
    finish(request, status, token, status == UCS_OK ? info->length : 0);
  }

  std::vector<Token> tokens_;
  Buffer local_;
  Buffer exposed_;
  ucp_context_h context_;
  ucp_ep_h first_ep_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h ep_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  ucp_request_param_t send_params_{};
  ucp_request_param_t atomic_params_{};
  ucp_request_param_t receive_params_{};
  ucs_status_t failure_ = UCS_OK;
};

Report run_ucx_trial(const Trial& trial, const Channel& partner) {
  Report report = with_footprint(trial, partner, [&] {
    UcxPort port(open_context(trial.test), trial, slots_for(trial));
    port.add_partner(partner);
    if (is_one_sided(trial.test)) return RmaTrial(port, trial, partner).run();
    return run_tagged_trial(port, trial, partner);
  });
  report.library = fmt::format("UCX {}", ucp_get_version_string());
  return report;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 5 || std::string_view(argv[1]) != "--sockets") {
    std::fputs("rdmo-bench-ucx: rdmo-bench starts this program; try rdmo-bench -c ucx\n", stderr);
    return 2;
  }
  const bench::Channel orders(std::stoi(argv[2]));
  const bench::Channel parent(std::stoi(argv[3]));
  const bench::Channel partner(std::stoi(argv[4]));
  bench::report_to(parent, [&] { return bench::run_ucx_trial(orders.receive<bench::Trial>(), partner); });
  // UCX's threads still run, so its exit handlers must not.
  std::_Exit(0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "rdmo-bench-ucx: %s\n", error.what());
  return 1;
}
