// UCP's workers and endpoints.
#include "link/ucx/module/worker.hpp"

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "os/cancellation.hpp"

namespace rdmo::ucx {
namespace {

constexpr unsigned kMessageId = 0;

class UcpKey final : public RemoteKey {
 public:
  explicit UcpKey(ucp_rkey_h key) : key_(key) {}
  static ucp_rkey_h of(const RemoteKey& key) noexcept { return static_cast<const UcpKey&>(key).key_.get(); }

 private:
  Handle<ucp_rkey, ucp_rkey_destroy> key_;
};

ucp_request_param_t reporting_to(Completion& completion) noexcept {
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  parameters.user_data = &completion;
  parameters.cb.send = [](void* request, ucs_status_t status, void* user_data) {
    ucp_request_free(request);
    static_cast<Completion*>(user_data)->on_complete(status == UCS_OK);
  };
  return parameters;
}

void report_unless_pending(ucs_status_ptr_t result, Completion& completion) noexcept {
  if (!UCS_PTR_IS_PTR(result)) completion.on_complete(result == nullptr);
}

// A graceful close would wait for the peer, which may be stopped or dead.
void close_by_force(ucp_ep_h endpoint) {
  ucp_request_param_t parameters{};
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
  if (void* request = ucp_ep_close_nbx(endpoint, &parameters); UCS_PTR_IS_PTR(request))
    ucp_request_free(request);
}

// UCX 1.13 tells an endpoint's transports only as text, with a line for each lane that ends in its uses:
//   #   lane[0]:  0:rc_verbs/mlx5_0:1.0 md[0]  -> md[0]/ib/sysdev[255] rma_bw#0 am am_bw#0
std::string describe(ucp_ep_h endpoint) {
  char* text = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&text, &bytes);
  if (stream == nullptr) throw std::bad_alloc();
  ucp_ep_print_info(endpoint, stream);
  const bool whole = std::fclose(stream) == 0;
  const Handle<void, std::free> owned(text);
  if (!whole || text == nullptr) throw std::bad_alloc();
  return {text, bytes};
}

class UcpEndpoint final : public Endpoint {
 public:
  UcpEndpoint(ucp_worker_h worker, Bytes address, Worker::Callbacks& callbacks) : callbacks_(callbacks) {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                            UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(address.data());
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = {on_error, this};
    ucp_ep_h endpoint = nullptr;
    check(ucp_ep_create(worker, &parameters, &endpoint), "ucp_ep_create");
    endpoint_.reset(endpoint);
  }

  void send(Bytes message, Completion& completion) noexcept override {
    const NoCancel no_cancel;
    ucp_request_param_t parameters = reporting_to(completion);
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_AM_SEND_FLAG_EAGER;
    report_unless_pending(
        ucp_am_send_nbx(endpoint_.get(), kMessageId, nullptr, 0, message.data(), message.size(), &parameters),
        completion);
  }

  void get(MutableBytes to, uint64_t address, const RemoteKey& key,
           Completion& completion) noexcept override {
    const NoCancel no_cancel;
    const ucp_request_param_t parameters = reporting_to(completion);
    report_unless_pending(
        ucp_get_nbx(endpoint_.get(), to.data(), to.size(), address, UcpKey::of(key), &parameters),
        completion);
  }

  void put(Bytes from, uint64_t address, const RemoteKey& key, Completion& completion) noexcept override {
    const NoCancel no_cancel;
    const ucp_request_param_t parameters = reporting_to(completion);
    report_unless_pending(
        ucp_put_nbx(endpoint_.get(), from.data(), from.size(), address, UcpKey::of(key), &parameters),
        completion);
  }

  void flush(Completion& completion) noexcept override {
    const NoCancel no_cancel;
    const ucp_request_param_t parameters = reporting_to(completion);
    report_unless_pending(ucp_ep_flush_nbx(endpoint_.get(), &parameters), completion);
  }

  std::unique_ptr<RemoteKey> unpack(Bytes packed_key) override {
    const NoCancel no_cancel;
    ucp_rkey_h key = nullptr;
    if (ucp_ep_rkey_unpack(endpoint_.get(), packed_key.data(), &key) != UCS_OK) return nullptr;
    return std::make_unique<UcpKey>(key);
  }

  [[nodiscard]] bool has_rdma() const override {
    const NoCancel no_cancel;
    bool found = false;
    std::istringstream lines(describe(endpoint_.get()));
    for (std::string line; std::getline(lines, line);) {
      const auto has = [&](const char* part) { return line.find(part) != std::string::npos; };
      if (!has(" lane[")) continue;
      if (has(":tcp/") && (has(" rma") || has(" am"))) return false;
      found = found || has(" rma");
    }
    return found;
  }

  [[nodiscard]] bool has_failed() const noexcept override { return failed_; }

 private:
  static void on_error(void* argument, ucp_ep_h /*endpoint*/, ucs_status_t /*status*/) {
    auto& self = *static_cast<UcpEndpoint*>(argument);
    self.failed_ = true;
    self.callbacks_.on_endpoint_failed();
  }

  Worker::Callbacks& callbacks_;
  bool failed_ = false;
  Handle<ucp_ep, close_by_force> endpoint_;
};

class UcpWorker final : public Worker {
 public:
  UcpWorker(ucp_context_h context, Callbacks& callbacks) : callbacks_(callbacks) {
    ucp_worker_params_t parameters{};
    parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &parameters, &worker), "ucp_worker_create");
    worker_.reset(worker);
    check(ucp_worker_get_efd(worker, &fd_), "ucp_worker_get_efd");
    listen();
    read_address();
  }

  [[nodiscard]] Bytes address() const noexcept override { return address_; }

  std::unique_ptr<Endpoint> connect(Bytes address) override {
    const NoCancel no_cancel;
    return std::make_unique<UcpEndpoint>(worker_.get(), address, callbacks_);
  }

  unsigned progress() noexcept override {
    const NoCancel no_cancel;
    return ucp_worker_progress(worker_.get());
  }
  bool arm() noexcept override {
    const NoCancel no_cancel;
    return ucp_worker_arm(worker_.get()) == UCS_OK;
  }
  [[nodiscard]] int fd() const noexcept override { return fd_; }

 private:
  static ucs_status_t on_message(void* callbacks, const void* /*header*/, size_t /*header_bytes*/, void* data,
                                 size_t bytes, const ucp_am_recv_param_t* parameters) {
    if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0)
      static_cast<Callbacks*>(callbacks)->on_message({static_cast<const std::byte*>(data), bytes});
    return UCS_OK;
  }

  void listen() {
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                         UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = kMessageId;
    handler.flags = UCP_AM_FLAG_WHOLE_MSG;
    handler.cb = on_message;
    handler.arg = &callbacks_;
    check(ucp_worker_set_am_recv_handler(worker_.get(), &handler), "ucp_worker_set_am_recv_handler");
  }

  // Network transports alone: the loop-back one would deliver a message from within send.
  void read_address() {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    attributes.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
    check(ucp_worker_query(worker_.get(), &attributes), "ucp_worker_query");
    const auto release = [this](ucp_address_t* address) {
      ucp_worker_release_address(worker_.get(), address);
    };
    const std::unique_ptr<ucp_address_t, decltype(release)> owned(attributes.address, release);
    const auto* bytes = reinterpret_cast<const std::byte*>(owned.get());
    address_.assign(bytes, bytes + attributes.address_length);
  }

  Callbacks& callbacks_;
  Handle<ucp_worker, ucp_worker_destroy> worker_;
  std::vector<std::byte> address_;
  int fd_ = -1;
};

}  // namespace

std::unique_ptr<Worker> open_worker(ucp_context_h context, Worker::Callbacks& callbacks) {
  return std::make_unique<UcpWorker>(context, callbacks);
}

}  // namespace rdmo::ucx
