// SPDX-License-Identifier: BSD-2-Clause
// An endpoint's tables of calls, wrapped so that each buffer goes by its device address.
#include <rdma/fi_ext_rdmo.h>
#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <tuple>
#include <utility>

#include "harness/gpu.hpp"
#include "harness/node.hpp"
#include "harness/on_device.hpp"
#include "harness/pattern.hpp"

namespace rdmo::test {
namespace {

// One allocation stands for all of the process's memory, like a framework's pool.
constexpr uintptr_t kFirstHostAddress = 64 * kKiB;
constexpr size_t kHostBytes = (size_t{1} << 47) - kFirstHostAddress;

std::atomic<uintptr_t> pool_address{0};

void* device_pool() {
  static std::mutex mutex;
  static pid_t owner = 0;
  const std::scoped_lock lock(mutex);
  if (std::exchange(owner, getpid()) != getpid()) {
    const gpu::InContext inside;
    pool_address = gpu::control().alias(reinterpret_cast<void*>(kFirstHostAddress), kHostBytes);
  }
  return reinterpret_cast<void*>(pool_address.load());
}

template <class Table>
struct Wrapped : Table {
  const Table* real;
  void* pool_descriptor;
};

template <class Table>
const Wrapped<Table>& wrapped(const fid_ep* ep, auto Table::* /*call*/) {
  const auto tables = std::tuple(ep->msg, ep->tagged, ep->rma, ep->atomic);
  return *static_cast<const Wrapped<Table>*>(std::get<Table*>(tables));
}

// Decides the place of one call's buffers. What the test gave as descriptors is dropped.
class Mover {
 public:
  explicit Mover(void* pool_descriptor, bool stays = false) : descriptor_(pool_descriptor), stays_(stays) {}

  template <class Pointer>
  void* move(Pointer& buffer) const {
    static const bool is_mixed = std::string_view(std::getenv("RDMO_TEST_DEVICE")) == "mixed";
    thread_local uint64_t buffers = 0;
    // One of the provider's calls may go on to another through the endpoint's table.
    if (reinterpret_cast<uintptr_t>(buffer) - pool_address < kHostBytes) return descriptor_;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(buffer) - kFirstHostAddress;
    if (stays_ || offset >= kHostBytes || (is_mixed && mix(++buffers) % 3 == 0)) return nullptr;
    buffer = reinterpret_cast<Pointer>(pool_address + offset);
    return descriptor_;
  }

 private:
  void* descriptor_;
  bool stays_;
};

void*& start_of(iovec& buffer) { return buffer.iov_base; }
void*& start_of(fi_ioc& buffer) { return buffer.addr; }

// A list that the provider has to refuse is passed on as it is.
template <class Buffer>
class MovedList {
 public:
  MovedList(const Mover& mover, const Buffer* list, size_t count) : given_(const_cast<Buffer*>(list)) {
    if (list == nullptr || count > 2 * FI_RDMO_MAX_PAGES) return;
    moved_.assign(list, list + count);
    for (Buffer& buffer : moved_) descriptors_.push_back(mover.move(start_of(buffer)));
  }

  Buffer* list() { return moved_.empty() ? given_ : moved_.data(); }
  void** descriptors() { return descriptors_.data(); }

 private:
  Buffer* given_;
  std::vector<Buffer> moved_;
  std::vector<void*> descriptors_;
};

template <class Message>
class MovedMessage {
 public:
  MovedMessage(const Mover& mover, const Message* given)
      : message_(given != nullptr ? *given : Message{}),
        list_(mover, message_.msg_iov, message_.iov_count),
        exists_(given != nullptr) {
    message_.msg_iov = list_.list();
    message_.desc = list_.descriptors();
  }

  [[nodiscard]] const Message* get() const { return exists_ ? &message_ : nullptr; }

 private:
  Message message_;
  MovedList<std::remove_cvref_t<decltype(*Message::msg_iov)>> list_;
  bool exists_;
};

template <auto Call, class Pointer, class... Rest>
ssize_t with_buffer(fid_ep* ep, Pointer buffer, size_t length, void* /*descriptor*/, Rest... rest) {
  const auto& table = wrapped(ep, Call);
  void* descriptor = Mover(table.pool_descriptor).move(buffer);
  return (table.real->*Call)(ep, buffer, length, descriptor, rest...);
}

template <auto Call, class Buffer, class... Rest>
ssize_t with_list(fid_ep* ep, const Buffer* list, void** /*descriptors*/, size_t count, Rest... rest) {
  const auto& table = wrapped(ep, Call);
  MovedList moved(Mover(table.pool_descriptor), list, count);
  return (table.real->*Call)(ep, moved.list(), moved.descriptors(), count, rest...);
}

template <auto Call, class Message>
ssize_t with_message(fid_ep* ep, const Message* message, uint64_t flags) {
  const auto& table = wrapped(ep, Call);
  const MovedMessage moved(Mover(table.pool_descriptor, (flags & FI_INJECT) != 0), message);
  return (table.real->*Call)(ep, moved.get(), flags);
}

const Wrapped<fi_ops_atomic>& atomics_of(const fid_ep* ep) { return wrapped(ep, &fi_ops_atomic::write); }

template <class... Rest>
ssize_t fetch(fid_ep* ep, const void* operand, size_t count, void* /*descriptor*/, void* result,
              void* /*descriptor*/, Rest... rest) {
  const Mover mover(atomics_of(ep).pool_descriptor);
  const std::array descriptors{mover.move(operand), mover.move(result)};
  return atomics_of(ep).real->readwrite(ep, operand, count, descriptors[0], result, descriptors[1], rest...);
}

template <class... Rest>
ssize_t fetch_list(fid_ep* ep, const fi_ioc* operands, void** /*descriptors*/, size_t count, fi_ioc* results,
                   void** /*descriptors*/, size_t result_count, Rest... rest) {
  const Mover mover(atomics_of(ep).pool_descriptor);
  MovedList in(mover, operands, count);
  MovedList out(mover, results, result_count);
  return atomics_of(ep).real->readwritev(ep, in.list(), in.descriptors(), count, out.list(),
                                         out.descriptors(), result_count, rest...);
}

ssize_t fetch_message(fid_ep* ep, const fi_msg_atomic* message, fi_ioc* results, void** /*descriptors*/,
                      size_t result_count, uint64_t flags) {
  const Mover mover(atomics_of(ep).pool_descriptor, (flags & FI_INJECT) != 0);
  MovedList out(mover, results, result_count);
  return atomics_of(ep).real->readwritemsg(ep, MovedMessage(mover, message).get(), out.list(),
                                           out.descriptors(), result_count, flags);
}

template <class... Rest>
ssize_t compare(fid_ep* ep, const void* operand, size_t count, void* /*descriptor*/, const void* other,
                void* /*descriptor*/, void* result, void* /*descriptor*/, Rest... rest) {
  const Mover mover(atomics_of(ep).pool_descriptor);
  const std::array descriptors{mover.move(operand), mover.move(other), mover.move(result)};
  return atomics_of(ep).real->compwrite(ep, operand, count, descriptors[0], other, descriptors[1], result,
                                        descriptors[2], rest...);
}

template <class... Rest>
ssize_t compare_list(fid_ep* ep, const fi_ioc* operands, void** /*descriptors*/, size_t count,
                     const fi_ioc* others, void** /*descriptors*/, size_t other_count, fi_ioc* results,
                     void** /*descriptors*/, size_t result_count, Rest... rest) {
  const Mover mover(atomics_of(ep).pool_descriptor);
  MovedList in(mover, operands, count);
  MovedList other(mover, others, other_count);
  MovedList out(mover, results, result_count);
  return atomics_of(ep).real->compwritev(ep, in.list(), in.descriptors(), count, other.list(),
                                         other.descriptors(), other_count, out.list(), out.descriptors(),
                                         result_count, rest...);
}

// Calls on logs and chains come this way too.
ssize_t compare_message(fid_ep* ep, const fi_msg_atomic* message, const fi_ioc* others,
                        void** /*descriptors*/, size_t other_count, fi_ioc* results, void** /*descriptors*/,
                        size_t result_count, uint64_t flags) {
  int op = 0;
  if (message != nullptr) std::memcpy(&op, &message->op, sizeof op);
  const bool stays = (flags & FI_INJECT) != 0 || op >= FI_RDMO_OP_CLAIM_;
  const Mover mover(atomics_of(ep).pool_descriptor, stays);
  MovedList other(Mover(atomics_of(ep).pool_descriptor, stays || op == FI_RDMO_OP_APPEND), others,
                  other_count);
  MovedList out(mover, results, result_count);
  return atomics_of(ep).real->compwritemsg(ep, MovedMessage(mover, message).get(), other.list(),
                                           other.descriptors(), other_count, out.list(), out.descriptors(),
                                           result_count, flags);
}

template <class Table>
void wrap_messages(Table& table) {
  table.recv = with_buffer<&Table::recv>;
  table.recvv = with_list<&Table::recvv>;
  table.recvmsg = with_message<&Table::recvmsg>;
  table.send = with_buffer<&Table::send>;
  table.sendv = with_list<&Table::sendv>;
  table.sendmsg = with_message<&Table::sendmsg>;
  table.senddata = with_buffer<&Table::senddata>;
}

class WrappedEndpoint {
 public:
  WrappedEndpoint(fid_domain* domain, fid_ep* ep) {
    static std::atomic<uint64_t> next_key{0x2'0000'0000};
    fid_mr* pool = nullptr;
    check(register_on_device(domain, device_pool(), kHostBytes, FI_SEND | FI_RECV | FI_READ | FI_WRITE,
                             next_key++, &pool));
    pool_.reset(pool);
    wrap_messages<fi_ops_msg>(replace(ep->msg, messages_));
    wrap_messages<fi_ops_tagged>(replace(ep->tagged, tagged_));
    wrap_rma(replace(ep->rma, rma_));
    wrap_atomics(replace(ep->atomic, atomics_));
  }

 private:
  template <class Table>
  Table& replace(Table*& table, Wrapped<Table>& ours) {
    ours = {*table, table, fi_mr_desc(pool_.get())};
    return *(table = &ours);
  }

  static void wrap_rma(fi_ops_rma& table) {
    table.read = with_buffer<&fi_ops_rma::read>;
    table.readv = with_list<&fi_ops_rma::readv>;
    table.readmsg = with_message<&fi_ops_rma::readmsg>;
    table.write = with_buffer<&fi_ops_rma::write>;
    table.writev = with_list<&fi_ops_rma::writev>;
    table.writemsg = with_message<&fi_ops_rma::writemsg>;
    table.writedata = with_buffer<&fi_ops_rma::writedata>;
  }

  static void wrap_atomics(fi_ops_atomic& table) {
    table.write = with_buffer<&fi_ops_atomic::write>;
    table.writev = with_list<&fi_ops_atomic::writev>;
    table.writemsg = with_message<&fi_ops_atomic::writemsg>;
    table.readwrite = fetch;
    table.readwritev = fetch_list;
    table.readwritemsg = fetch_message;
    table.compwrite = compare;
    table.compwritev = compare_list;
    table.compwritemsg = compare_message;
  }

  Owned<fid_mr> pool_;
  Wrapped<fi_ops_msg> messages_{};
  Wrapped<fi_ops_tagged> tagged_{};
  Wrapped<fi_ops_rma> rma_{};
  Wrapped<fi_ops_atomic> atomics_{};
};

}  // namespace

std::shared_ptr<void> move_buffers_to_device(fid_domain* domain, fid_ep* ep) {
  return std::make_shared<WrappedEndpoint>(domain, ep);
}

void* host_address(void* buffer) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(buffer) - pool_address;
  return pool_address != 0 && offset < kHostBytes ? reinterpret_cast<void*>(kFirstHostAddress + offset)
                                                  : buffer;
}

}  // namespace rdmo::test
