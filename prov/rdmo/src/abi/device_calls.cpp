// SPDX-License-Identifier: BSD-2-Clause
#include "abi/device_calls.hpp"

#include "abi/atomic.hpp"
#include "abi/buffer_kinds.hpp"
#include "abi/calls.hpp"
#include "abi/messages.hpp"
#include "abi/posting.hpp"
#include "abi/rma.hpp"

namespace rdmo {
namespace {

// Runs `on_host()` if the buffers that `add(kinds)` has added are all the host's, and otherwise
// `on_device(lists)`.
ssize_t by_kind(fid_ep* ep, uint64_t flags, auto add, auto on_host, auto on_device) noexcept {
  return guarded_data([&]() -> ssize_t {
    BufferKinds kinds(endpoint_of(ep));
    add(kinds);
    if (!kinds.has_device()) return on_host();
    if ((flags & FI_INJECT) != 0) throw Error(FI_EINVAL, "an inject's buffers have to be host memory");
    return on_device(kinds.lists());
  });
}

// A call that has no descriptor.
template <auto Table, auto Call, class... Rest>
ssize_t inject_from_host(fid_ep* ep, const void* buffer, size_t length, Rest... rest) noexcept {
  return guarded_data([&] {
    const iovec one = buffer_at(buffer, length);
    BufferKinds(endpoint_of(ep)).add_data(&one, nullptr, 1);
    return (Table()->*Call)(ep, buffer, length, rest...);
  });
}

uint64_t transmit_flags_of(fid_ep* ep) noexcept { return call_flags<0>(ep); }
uint64_t receive_flags_of(fid_ep* ep) noexcept { return endpoint_of(ep).receive_flags & kReceiveOpFlags; }

// ---- Messages

fi_msg untagged(const fi_msg_tagged& msg) noexcept {
  return {msg.msg_iov, msg.desc, msg.iov_count, msg.addr, msg.context, msg.data};
}

template <bool Tagged>
ssize_t send_by_kind(fid_ep* ep, const fi_msg_tagged& msg, uint64_t flags) noexcept {
  const fi_msg plain = untagged(msg);
  return by_kind(
      ep, flags, [&](BufferKinds& kinds) { kinds.add_data(msg.msg_iov, msg.desc, msg.iov_count); },
      [&] {
        return Tagged ? tagged_table()->sendmsg(ep, &msg, flags)
                      : message_table()->sendmsg(ep, &plain, flags);
      },
      [&](DeviceLists& lists) { return send_from_device(ep, Tagged, msg, flags, lists); });
}

template <bool Tagged>
ssize_t receive_by_kind(fid_ep* ep, const fi_msg_tagged& msg, uint64_t flags) noexcept {
  const fi_msg plain = untagged(msg);
  const bool has_buffers = !Tagged || (flags & (FI_PEEK | FI_DISCARD)) == 0;
  return by_kind(
      ep, 0,
      [&](BufferKinds& kinds) { kinds.add_result(msg.msg_iov, msg.desc, has_buffers ? msg.iov_count : 0); },
      [&] {
        return Tagged ? tagged_table()->recvmsg(ep, &msg, flags)
                      : message_table()->recvmsg(ep, &plain, flags);
      },
      [&](DeviceLists& lists) { return receive_on_device(ep, Tagged, msg, flags, lists.result); });
}

template <bool Tagged>
ssize_t send_one_by_kind(fid_ep* ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to,
                         uint64_t tag, void* context, std::optional<uint64_t> data = {}) noexcept {
  const iovec one = buffer_at(buffer, length);
  return send_by_kind<Tagged>(ep, {&one, &descriptor, 1, to, tag, 0, context, data.value_or(0)},
                              transmit_flags_of(ep) | (data ? FI_REMOTE_CQ_DATA : 0));
}

template <auto Post>
ssize_t untagged_by_kind(fid_ep* ep, const fi_msg* msg, uint64_t flags) noexcept {
  if (msg == nullptr) return -FI_EINVAL;
  return Post(ep, {msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0, 0, msg->context, msg->data}, flags);
}

// For the calls whose second argument is the message.
template <auto Post, class Message>
ssize_t message_by_kind(fid_ep* ep, const Message* msg, uint64_t flags) noexcept {
  return msg != nullptr ? Post(ep, *msg, flags) : -FI_EINVAL;
}

void set_message_calls(fi_ops_msg& ops) {
  ops.recv = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, void* context) {
    const iovec one{buffer, length};
    return receive_by_kind<false>(ep, {&one, &descriptor, 1, from, 0, 0, context, 0}, receive_flags_of(ep));
  };
  ops.recvv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t from,
                 void* context) {
    return receive_by_kind<false>(ep, {list, descriptors, count, from, 0, 0, context, 0},
                                  receive_flags_of(ep));
  };
  ops.recvmsg = untagged_by_kind<receive_by_kind<false>>;
  ops.send = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to,
                void* context) {
    return send_one_by_kind<false>(ep, buffer, length, descriptor, to, 0, context);
  };
  ops.sendv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t to,
                 void* context) {
    return send_by_kind<false>(ep, {list, descriptors, count, to, 0, 0, context, 0}, transmit_flags_of(ep));
  };
  ops.sendmsg = untagged_by_kind<send_by_kind<false>>;
  ops.senddata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                    fi_addr_t to, void* context) {
    return send_one_by_kind<false>(ep, buffer, length, descriptor, to, 0, context, data);
  };
  ops.inject = inject_from_host<message_table, &fi_ops_msg::inject>;
  ops.injectdata = inject_from_host<message_table, &fi_ops_msg::injectdata>;
}

void set_tagged_calls(fi_ops_tagged& ops) {
  ops.recvv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t from,
                 uint64_t tag, uint64_t ignore, void* context) {
    return receive_by_kind<true>(ep, {list, descriptors, count, from, tag, ignore, context, 0},
                                 receive_flags_of(ep) & ~FI_MULTI_RECV);
  };
  ops.recv = [](fid_ep* ep, void* buffer, size_t length, void* descriptor, fi_addr_t from, uint64_t tag,
                uint64_t ignore, void* context) {
    const iovec one{buffer, length};
    return ep->tagged->recvv(ep, &one, &descriptor, 1, from, tag, ignore, context);
  };
  ops.recvmsg = message_by_kind<receive_by_kind<true>>;
  ops.send = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, fi_addr_t to, uint64_t tag,
                void* context) {
    return send_one_by_kind<true>(ep, buffer, length, descriptor, to, tag, context);
  };
  ops.sendv = [](fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t to, uint64_t tag,
                 void* context) {
    return send_by_kind<true>(ep, {list, descriptors, count, to, tag, 0, context, 0}, transmit_flags_of(ep));
  };
  ops.sendmsg = message_by_kind<send_by_kind<true>>;
  ops.senddata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                    fi_addr_t to, uint64_t tag, void* context) {
    return send_one_by_kind<true>(ep, buffer, length, descriptor, to, tag, context, data);
  };
  ops.inject = inject_from_host<tagged_table, &fi_ops_tagged::inject>;
  ops.injectdata = inject_from_host<tagged_table, &fi_ops_tagged::injectdata>;
}

// ---- RMA

template <bool Reads>
ssize_t transfer_by_kind(fid_ep* ep, const fi_msg_rma& msg, uint64_t flags) noexcept {
  return by_kind(
      ep, Reads ? 0 : flags,
      [&](BufferKinds& kinds) {
        Reads ? kinds.add_result(msg.msg_iov, msg.desc, msg.iov_count)
              : kinds.add_data(msg.msg_iov, msg.desc, msg.iov_count);
      },
      [&] { return (Reads ? rma_table()->readmsg : rma_table()->writemsg)(ep, &msg, flags); },
      [&](DeviceLists& lists) { return transfer_on_device(ep, Reads, msg, flags, lists); });
}

template <bool Reads>
ssize_t vector_by_kind(fid_ep* ep, const iovec* list, void** descriptors, size_t count, fi_addr_t peer,
                       uint64_t address, uint64_t key, void* context) noexcept {
  Buffers local;
  if (const int error = check_buffers(list, count, endpoint_of(ep).transmit_buffers, local)) return error;
  const fi_rma_iov remote{address, local.bytes, key};
  return transfer_by_kind<Reads>(ep, {list, descriptors, count, peer, &remote, 1, context, 0},
                                 transmit_flags_of(ep));
}

template <bool Reads, class Void>
ssize_t one_by_kind(fid_ep* ep, Void* buffer, size_t length, void* descriptor, fi_addr_t peer,
                    uint64_t address, uint64_t key, void* context) noexcept {
  const iovec one = buffer_at(buffer, length);
  return vector_by_kind<Reads>(ep, &one, &descriptor, 1, peer, address, key, context);
}

void set_rma_calls(fi_ops_rma& ops) {
  ops.read = one_by_kind<true>;
  ops.readv = vector_by_kind<true>;
  ops.readmsg = message_by_kind<transfer_by_kind<true>>;
  ops.write = one_by_kind<false>;
  ops.writev = vector_by_kind<false>;
  ops.writemsg = message_by_kind<transfer_by_kind<false>>;
  ops.writedata = [](fid_ep* ep, const void* buffer, size_t length, void* descriptor, uint64_t data,
                     fi_addr_t to, uint64_t address, uint64_t key, void* context) {
    const iovec local = buffer_at(buffer, length);
    const fi_rma_iov remote{address, length, key};
    return transfer_by_kind<false>(ep, {&local, &descriptor, 1, to, &remote, 1, context, data},
                                   call_flags<FI_REMOTE_CQ_DATA>(ep));
  };
  ops.inject = inject_from_host<rma_table, &fi_ops_rma::inject>;
  ops.injectdata = inject_from_host<rma_table, &fi_ops_rma::injectdata>;
}

// ---- Atomics

// One of an atomic's further lists.
struct DescribedElements {
  Elements elements{};
  void** descriptors = nullptr;
};

ssize_t atomic_by_kind(fid_ep* ep, AtomicForm form, const fi_msg_atomic* msg, DescribedElements compare,
                       DescribedElements result, uint64_t flags) noexcept {
  if (msg == nullptr) return -FI_EINVAL;
  const auto op = load<unsigned>(&msg->op);
  const size_t each = datatype_size(load<unsigned>(&msg->datatype));
  const bool sends = op != FI_ATOMIC_READ && op != FI_RDMO_OP_FLUSH;
  // The extensions pass their operands in the place of the compare buffer.
  const bool compares = op < FI_RDMO_OP_APPEND;
  const auto add = [&](BufferKinds& kinds) {
    if (sends) kinds.add_data(msg->msg_iov, msg->desc, msg->iov_count, each);
    compares
        ? kinds.add_data(compare.elements.list, compare.descriptors, compare.elements.count, each)
        : BufferKinds(endpoint_of(ep)).add_data(compare.elements.list, nullptr, compare.elements.count, each);
    kinds.add_result(result.elements.list, result.descriptors, result.elements.count, each);
  };
  const auto on_host = [&] {
    const fi_ops_atomic& ops = *atomic_table();
    auto* results = const_cast<fi_ioc*>(result.elements.list);
    if (form == AtomicForm::kPlain) return ops.writemsg(ep, msg, flags);
    if (form == AtomicForm::kFetch)
      return ops.readwritemsg(ep, msg, results, nullptr, result.elements.count, flags);
    return ops.compwritemsg(ep, msg, compare.elements.list, nullptr, compare.elements.count, results, nullptr,
                            result.elements.count, flags);
  };
  return by_kind(ep, sends ? flags : 0, add, on_host, [&](DeviceLists& lists) {
    return atomic_on_device(ep, form, *msg, compare.elements, result.elements, flags, lists);
  });
}

// The target of a call that has no fi_msg_atomic.
struct AtomicTarget {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  fi_datatype datatype;
  fi_op op;
  void* context;
};

ssize_t lists_by_kind(fid_ep* ep, AtomicForm form, DescribedElements operands, DescribedElements compare,
                      DescribedElements result, const AtomicTarget& target) noexcept {
  const bool only_reads = load<unsigned>(&target.op) == FI_ATOMIC_READ;
  const fi_rma_ioc remote{target.address,
                          (only_reads ? result : operands).elements.total(endpoint_of(ep).transmit_buffers),
                          target.key};
  const fi_msg_atomic msg{operands.elements.list,
                          operands.descriptors,
                          operands.elements.count,
                          target.peer,
                          &remote,
                          1,
                          target.datatype,
                          target.op,
                          target.context,
                          0};
  return atomic_by_kind(ep, form, &msg, compare, result, transmit_flags_of(ep));
}

void set_atomic_calls(fi_ops_atomic& ops) {
  ops = *atomic_table();
  ops.writev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count, fi_addr_t to,
                  uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    return lists_by_kind(ep, AtomicForm::kPlain, {{list, count}, descriptors}, {}, {},
                         {to, address, key, datatype, op, context});
  };
  ops.write = [](fid_ep* ep, const void* buffer, size_t count, void* descriptor, fi_addr_t to,
                 uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    const fi_ioc one{const_cast<void*>(buffer), count};
    return ep->atomic->writev(ep, &one, &descriptor, 1, to, address, key, datatype, op, context);
  };
  ops.writemsg = [](fid_ep* ep, const fi_msg_atomic* msg, uint64_t flags) {
    return atomic_by_kind(ep, AtomicForm::kPlain, msg, {}, {}, flags);
  };
  ops.inject = inject_from_host<atomic_table, &fi_ops_atomic::inject>;
}

void set_fetching_calls(fi_ops_atomic& ops) {
  ops.readwritev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count, fi_ioc* results,
                      void** result_descriptors, size_t result_count, fi_addr_t to, uint64_t address,
                      uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    return lists_by_kind(ep, AtomicForm::kFetch, {{list, count}, descriptors}, {},
                         {{results, result_count}, result_descriptors},
                         {to, address, key, datatype, op, context});
  };
  ops.readwrite = [](fid_ep* ep, const void* buffer, size_t count, void* descriptor, void* result,
                     void* result_descriptor, fi_addr_t to, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op op, void* context) {
    const fi_ioc one{const_cast<void*>(buffer), count};
    fi_ioc results{result, fetched_elements(op, count)};
    return ep->atomic->readwritev(ep, &one, &descriptor, 1, &results, &result_descriptor, 1, to, address, key,
                                  datatype, op, context);
  };
  ops.readwritemsg = [](fid_ep* ep, const fi_msg_atomic* msg, fi_ioc* results, void** result_descriptors,
                        size_t result_count, uint64_t flags) {
    return atomic_by_kind(ep, AtomicForm::kFetch, msg, {}, {{results, result_count}, result_descriptors},
                          flags);
  };
}

void set_comparing_calls(fi_ops_atomic& ops) {
  ops.compwritev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count,
                      const fi_ioc* compares, void** compare_descriptors, size_t compare_count,
                      fi_ioc* results, void** result_descriptors, size_t result_count, fi_addr_t to,
                      uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    return lists_by_kind(ep, AtomicForm::kCompare, {{list, count}, descriptors},
                         {{compares, compare_count}, compare_descriptors},
                         {{results, result_count}, result_descriptors},
                         {to, address, key, datatype, op, context});
  };
  ops.compwrite = [](fid_ep* ep, const void* buffer, size_t count, void* descriptor, const void* compare,
                     void* compare_descriptor, void* result, void* result_descriptor, fi_addr_t to,
                     uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    const fi_ioc one{const_cast<void*>(buffer), count};
    const fi_ioc compares{const_cast<void*>(compare), count};
    fi_ioc results{result, fetched_elements(op, count)};
    return ep->atomic->compwritev(ep, &one, &descriptor, 1, &compares, &compare_descriptor, 1, &results,
                                  &result_descriptor, 1, to, address, key, datatype, op, context);
  };
  ops.compwritemsg = [](fid_ep* ep, const fi_msg_atomic* msg, const fi_ioc* compares,
                        void** compare_descriptors, size_t compare_count, fi_ioc* results,
                        void** result_descriptors, size_t result_count, uint64_t flags) {
    return atomic_by_kind(ep, AtomicForm::kCompare, msg, {{compares, compare_count}, compare_descriptors},
                          {{results, result_count}, result_descriptors}, flags);
  };
}

}  // namespace

void use_device_calls(fid_ep& endpoint) noexcept {
  endpoint.msg = table_of<fi_ops_msg>([](fi_ops_msg& ops) { set_message_calls(ops); });
  endpoint.tagged = table_of<fi_ops_tagged>([](fi_ops_tagged& ops) { set_tagged_calls(ops); });
  endpoint.rma = table_of<fi_ops_rma>([](fi_ops_rma& ops) { set_rma_calls(ops); });
  endpoint.atomic = table_of<fi_ops_atomic>([](fi_ops_atomic& ops) {
    set_atomic_calls(ops);
    set_fetching_calls(ops);
    set_comparing_calls(ops);
  });
}

}  // namespace rdmo
