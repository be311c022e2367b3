// What the link needs of UCP. Only the module behind this interface is linked with UCX, since merely loading
// UCX installs signal handlers and memory hooks.
#pragma once

#include <memory>
#include <string>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo::ucx {

// Hears of an operation's end, perhaps before the call that began it returns, and perhaps after its endpoint
// is gone. It and the operation's memory and key have to last until then, or until the worker's end.
class Completion {
 public:
  virtual void on_complete(bool succeeded) noexcept = 0;

 protected:
  ~Completion() = default;
};

// An unpacked ucp_rkey. It must not outlive its worker.
class RemoteKey : Immovable {
 public:
  virtual ~RemoteKey() = default;
};

// A ucp_ep. Destroying it cancels what is under way, and makes the peer's endpoint fail.
class Endpoint : Immovable {
 public:
  virtual ~Endpoint() = default;

  // Messages may overtake each other.
  virtual void send(Bytes message, Completion& completion) noexcept = 0;
  virtual void get(MutableBytes to, uint64_t address, const RemoteKey& key,
                   Completion& completion) noexcept = 0;
  // A put completes when `from` is free again. Only a flush says that the data has arrived.
  virtual void put(Bytes from, uint64_t address, const RemoteKey& key, Completion& completion) noexcept = 0;
  virtual void flush(Completion& completion) noexcept = 0;

  // Null if UCX cannot use the key.
  [[nodiscard]] virtual std::unique_ptr<RemoteKey> unpack(Bytes packed_key) = 0;
  // Do the transports that UCX has chosen put and get by RDMA? If not, it emulates them by messages.
  [[nodiscard]] virtual bool has_rdma() const = 0;
  [[nodiscard]] virtual bool has_failed() const noexcept = 0;
};

// A ucp_worker, which has nothing to do with rdmo-worker.
class Worker : Immovable {
 public:
  // These are called from progress. They may start operations, but not create or destroy an endpoint.
  class Callbacks {
   public:
    virtual void on_message(Bytes message) noexcept = 0;
    virtual void on_endpoint_failed() noexcept = 0;

   protected:
    ~Callbacks() = default;
  };

  virtual ~Worker() = default;

  [[nodiscard]] virtual Bytes address() const noexcept = 0;
  // UCX joins the n-th endpoints that two workers create for each other. Throws.
  [[nodiscard]] virtual std::unique_ptr<Endpoint> connect(Bytes address) = 0;
  virtual unsigned progress() noexcept = 0;
  // Whatever needs progress from now on makes fd() readable. False if something needs it already.
  [[nodiscard]] virtual bool arm() noexcept = 0;
  [[nodiscard]] virtual int fd() const noexcept = 0;
};

// Memory that is registered with UCX.
class Mapping : Immovable {
 public:
  virtual ~Mapping() = default;
  [[nodiscard]] virtual Bytes packed_key() const noexcept = 0;
};

// A ucp_context. It outlives what it makes. Any thread may call it, and its calls throw.
class Context : Immovable {
 public:
  virtual ~Context() = default;
  [[nodiscard]] virtual std::unique_ptr<Worker> make_worker(Worker::Callbacks& callbacks) = 0;
  [[nodiscard]] virtual std::unique_ptr<Mapping> map(MutableBytes memory, bool writable) = 0;
};

// Our defaults for UCX's variables. An empty one leaves UCX's own.
struct Defaults {
  std::string devices;        // UCX_NET_DEVICES
  std::string ports;          // UCX_TCP_PORT_RANGE
  std::string traffic_class;  // UCX_IB_TRAFFIC_CLASS
};

struct Module {
  // Callers with the same defaults share a context. Throws.
  std::shared_ptr<Context> (*open)(const Defaults& defaults);
};

// The module's one symbol, a Module. Its number changes whenever this file's types do.
inline constexpr const char* kModuleSymbol = "rdmo_ucx_module_4";

}  // namespace rdmo::ucx
