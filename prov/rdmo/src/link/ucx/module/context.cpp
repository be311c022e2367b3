// UCP's contexts and registrations, and the module's entry.
#include <pthread.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "link/ucx/module/worker.hpp"
#include "os/cancellation.hpp"

namespace rdmo::ucx {
namespace {

class UcpMapping final : public Mapping {
 public:
  UcpMapping(ucp_context_h context, MutableBytes memory, bool writable) : memory_(nullptr, {context}) {
    ucp_mem_map_params_t parameters{};
    parameters.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_PROT;
    parameters.address = memory.data();
    parameters.length = memory.size();
    parameters.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
    if (writable) parameters.prot |= UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;
    ucp_mem_h handle = nullptr;
    check(ucp_mem_map(context, &parameters, &handle), "ucp_mem_map");
    memory_.reset(handle);
    void* packed = nullptr;
    check(ucp_rkey_pack(context, handle, &packed, &key_bytes_), "ucp_rkey_pack");
    key_.reset(packed);
  }

  [[nodiscard]] Bytes packed_key() const noexcept override {
    return {static_cast<const std::byte*>(key_.get()), key_bytes_};
  }

 private:
  struct Unmap {
    void operator()(ucp_mem_h handle) const noexcept {
      const NoCancel no_cancel;
      ucp_mem_unmap(context, handle);
    }

    ucp_context_h context;
  };

  std::unique_ptr<ucp_mem, Unmap> memory_;
  Handle<void, ucp_rkey_buffer_release> key_;
  size_t key_bytes_ = 0;
};

// The user's UCX_ variables prevail.
void set_default(ucp_config_t* config, const std::string& name, const std::string& value) {
  if (secure_getenv(("UCX_" + name).c_str()) == nullptr)
    check(ucp_config_modify(config, name.c_str(), value.c_str()), "ucp_config_modify");
}

// UCX 1.13 takes a transport's setting only without the transport's prefix, and 1.22 only with it.
void set_transport_default(ucp_config_t* config, const std::string& prefix, const std::string& name,
                           const std::string& value) {
  if (!value.empty() && secure_getenv(("UCX_" + prefix + name).c_str()) == nullptr &&
      ucp_config_modify(config, name.c_str(), value.c_str()) != UCS_OK)
    set_default(config, prefix + name, value);
}

class UcpContext final : public Context {
 public:
  explicit UcpContext(const Defaults& defaults) {
    ucp_config_t* config = nullptr;
    check(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
    const Handle<ucp_config_t, ucp_config_release> owned(config);
    if (!defaults.devices.empty()) set_default(config, "NET_DEVICES", defaults.devices);
    set_transport_default(config, "TCP_", "PORT_RANGE", defaults.ports);
    // IB_ is no one transport's prefix, so every version needs it.
    if (!defaults.traffic_class.empty()) set_default(config, "IB_TRAFFIC_CLASS", defaults.traffic_class);
    // These transports would take memory in every worker, and carry nothing.
    set_default(config, "TLS", "^sm,self");
    // The bootstrap socket watches the peer, and does not take a stopped one for dead.
    set_default(config, "KEEPALIVE_INTERVAL", "inf");

    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    parameters.features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
    parameters.mt_workers_shared = 1;
    ucp_context_h context = nullptr;
    check(ucp_init(&parameters, config, &context), "ucp_init");
    context_.reset(context);
  }

  std::unique_ptr<Worker> make_worker(Worker::Callbacks& callbacks) override {
    const NoCancel no_cancel;
    return open_worker(context_.get(), callbacks);
  }

  std::unique_ptr<Mapping> map(MutableBytes memory, bool writable) override {
    const NoCancel no_cancel;
    return std::make_unique<UcpMapping>(context_.get(), memory, writable);
  }

 private:
  Handle<ucp_context, ucp_cleanup> context_;
};

// UCX serves a process's contexts by one thread and one epoll set. A child that is forked while they exist
// lacks the thread, and shares the set with its parent.
struct Registry {
  std::recursive_mutex mutex;  // A context that cannot be shared is destroyed under it.
  std::map<std::string, std::weak_ptr<Context>> contexts;
  unsigned open_count = 0;
  bool inherited = false;
};

Registry& registry() {
  // Never destroyed: endpoints may close after static destructors have run.
  static Registry* const the_registry = [] {
    auto* made = new Registry;
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     if (registry().open_count != 0) registry().inherited = true;
                     // The child's thread has another id, so it cannot unlock a recursive mutex.
                     std::construct_at(&registry().mutex);
                   });
    return made;
  }();
  return *the_registry;
}

void close_context(Context* context) noexcept {
  const std::lock_guard lock(registry().mutex);
  delete context;
  --registry().open_count;
}

std::shared_ptr<Context> open_context(const Defaults& defaults) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  if (all.inherited) {
    throw Error(EOPNOTSUPP,
                "UCX does not work in a process that was forked while it was in use; fork before opening an "
                "endpoint, or take ucx out of FI_RDMO_LINKS");
  }
  std::weak_ptr<Context>& known =
      all.contexts[defaults.devices + " " + defaults.ports + " " + defaults.traffic_class];
  std::shared_ptr<Context> context = known.lock();
  if (!context) {
    auto* made = new UcpContext(defaults);
    ++all.open_count;
    known = context = {made, close_context};
  }
  return context;
}

}  // namespace
}  // namespace rdmo::ucx

// NOLINTNEXTLINE(readability-identifier-naming): a C symbol.
extern "C" [[gnu::visibility("default")]] const rdmo::ucx::Module rdmo_ucx_module_4{rdmo::ucx::open_context};
