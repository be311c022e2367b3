// fi_atomic(3), with the FI_RDMO_OP_* operations.
#include "abi/atomic.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/calls.hpp"
#include "abi/posting.hpp"

namespace rdmo {
namespace {

static_assert(sizeof(fi_rma_ioc) == sizeof(Piece) && offsetof(fi_rma_ioc, count) == offsetof(Piece, count) &&
              offsetof(fi_rma_ioc, key) == offsetof(Piece, key));

// By number, as the extensions, and newer headers' values, are not among the enums' members.
constexpr unsigned kOpAppend = 480;
constexpr unsigned kOpAppendPointer = 481;
constexpr unsigned kOpFlush = 482;
static_assert(kOpAppend == FI_RDMO_OP_APPEND && kOpAppendPointer == FI_RDMO_OP_APPEND_PTR &&
              kOpFlush == FI_RDMO_OP_FLUSH);

bool appends(unsigned op) { return op == kOpAppend || op == kOpAppendPointer; }

constexpr Stat stat_of(AtomicForm form) {
  return std::array{Stat::kAtomic, Stat::kFetchAtomic, Stat::kCompareAtomic}[static_cast<size_t>(form)];
}

bool offered(AtomicForm form, unsigned datatype, unsigned op) {
  if (appends(op)) return datatype == FI_UINT8 && form != AtomicForm::kCompare;
  return op == kOpFlush ? datatype == FI_UINT8 && form == AtomicForm::kPlain
                        : atomic_valid(form, datatype, op);
}

// Adds the elements, which may lie in `most` buffers, to `buffers`, whose array is `storage`.
RDMO_INLINE int add_elements(Elements elements, size_t most, size_t element_bytes, iovec* storage,
                             Buffers& buffers) noexcept {
  if (elements.count > most || (elements.list == nullptr && elements.count != 0)) return -FI_EINVAL;
  buffers.list = storage;
  for (const fi_ioc& each : std::span(elements.list, elements.count)) {
    if (each.count > kMaxTransferBytes) return -FI_EMSGSIZE;
    if (each.addr == nullptr && each.count != 0) return -FI_EINVAL;
    storage[buffers.count++] = {each.addr, each.count * element_bytes};
    buffers.bytes += each.count * element_bytes;
  }
  return 0;
}

ssize_t post_flush(Endpoint& endpoint, const fi_msg_atomic& msg, uint64_t flags) noexcept {
  if (endpoint.completion(nullptr, FI_COMPLETION, 0, CounterKind::kNothing).entry ==
      CompletionSpec::Entry::kNone) {
    return endpoint.engine ? -FI_ENOCQ : -FI_EOPBADSTATE;
  }
  Post post;
  apply_flags(endpoint, post, msg.context, (flags & FI_FENCE) | FI_COMPLETION, FI_ATOMIC | FI_WRITE,
              CounterKind::kNothing);
  post.header.verb = Verb::kFlush;
  return post_request(endpoint, post, msg.addr, nullptr, 0, flags & FI_COMMIT_COMPLETE, Stat::kFlush);
}

// `lists` has room for three of the endpoint's longest lists of buffers.
[[gnu::noinline]] ssize_t post_atomic_in(iovec* lists, fid_ep* handle, AtomicForm form,
                                         const fi_msg_atomic& msg, Elements compare, Elements result,
                                         uint64_t flags, DeviceLists* device = nullptr) noexcept {
  const auto datatype = load<unsigned>(&msg.datatype);
  const auto op = load<unsigned>(&msg.op);
  const bool conditional = form == AtomicForm::kCompare && op == kOpAppend;
  if (conditional) form = result.count != 0 ? AtomicForm::kFetch : AtomicForm::kPlain;
  if (!offered(form, datatype, op)) [[unlikely]]
    return form == AtomicForm::kCompare ? post_call(endpoint_of(handle), msg, compare, result, flags)
                                        : -FI_EOPNOTSUPP;
  Endpoint& endpoint = endpoint_of(handle);
  if (op == kOpFlush) [[unlikely]]
    return post_flush(endpoint, msg, flags);
  const size_t element_bytes = datatype_size(datatype);
  const size_t most = endpoint.transmit_buffers;
  Post post;
  if (conditional) [[unlikely]] {
    if (!compare.is_one(Operands::kConditionBytes)) return -FI_EINVAL;
    std::memcpy(static_cast<void*>(&post.operands), compare.list->addr, Operands::kConditionBytes);
    post.header.extras = kConditional;
  }
  int error = op != FI_ATOMIC_READ
                  ? add_elements({msg.msg_iov, msg.iov_count}, most, element_bytes, lists, post.data)
                  : 0;
  const size_t operand_bytes = post.data.bytes;
  if (error == 0 && form == AtomicForm::kCompare) {
    error = add_elements(compare, most, element_bytes, lists, post.data);
    if (error == 0 && post.data.bytes != 2 * operand_bytes) error = -FI_EINVAL;
  }
  const bool fetches = form != AtomicForm::kPlain;
  if (error == 0 && fetches)
    error = add_elements(result, most, element_bytes, lists + post.data.count, post.result);
  if (error != 0) [[unlikely]]
    return error;
  apply_flags(endpoint, post, msg.context, flags, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
              fetches ? CounterKind::kRead : CounterKind::kWrite);
  post.descriptor = op != FI_ATOMIC_READ ? first_of(msg.desc, msg.iov_count) : nullptr;
  post.cq_data = msg.data;
  post.header.flags = kAsAtomic | (fetches ? kFetch : 0);
  Stat stat = Stat::kAppend;
  if (appends(op)) {
    post.header.verb = op == kOpAppend ? Verb::kAppend : Verb::kAppendPointer;
  } else {
    post.header.verb = Verb::kAtomic;
    post.header.op = static_cast<uint8_t>(op);
    post.header.datatype = static_cast<uint8_t>(datatype);
    stat = stat_of(form);
  }
  return post_request(endpoint, post, msg.addr, reinterpret_cast<const Piece*>(msg.rma_iov),
                      msg.rma_iov_count, flags, stat, device);
}

// Each size is a function of its own, so that only an endpoint that asked for long lists has their stack
// frame.
template <size_t Most>
[[gnu::noinline]] ssize_t post_atomic_of(fid_ep* ep, AtomicForm form, const fi_msg_atomic& msg,
                                         Elements compare, Elements result, uint64_t flags) noexcept {
  std::array<iovec, 3 * Most> lists;
  return post_atomic_in(lists.data(), ep, form, msg, compare, result, flags);
}

[[gnu::noinline]] ssize_t post_atomic(fid_ep* ep, AtomicForm form, const fi_msg_atomic& msg, Elements compare,
                                      Elements result, uint64_t flags) noexcept {
  const bool many = endpoint_of(ep).transmit_buffers > kMaxBuffers;
  return (many ? post_atomic_of<kMaxAskedBuffers> : post_atomic_of<kMaxBuffers>)(ep, form, msg, compare,
                                                                                 result, flags);
}

// The target of a call that has no fi_msg_atomic.
struct Where {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  fi_datatype datatype;
  fi_op op;
};

// A call with one piece of `count` elements, and one buffer of each kind that its form has.
struct OneBuffer {
  const void* operands;
  size_t count;
  const void* compares = nullptr;
  void* results = nullptr;
};

// The short path of post_atomic. `results` has room for all that comes back.
template <AtomicForm Form>
RDMO_INLINE bool atomic_small(const Endpoint& endpoint, const OneBuffer& call, const Where& where,
                              void* context, uint64_t data, uint64_t flags) noexcept {
  constexpr bool kFetches = Form != AtomicForm::kPlain;
  constexpr uint8_t kForm = kAsAtomic | (kFetches ? kFetch : 0);
  const auto datatype = load<unsigned>(&where.datatype);
  const auto op = load<unsigned>(&where.op);
  if (op == kOpFlush || !offered(Form, datatype, op) || (flags & kUnusualFlags) != 0 ||
      call.count - 1 >= kSegmentBytes) [[unlikely]]
    return false;
  SmallPost post = small_post(endpoint, Verb::kAtomic, kForm, {where.address, call.count, where.key}, context,
                              op != FI_ATOMIC_READ ? flags : flags & ~FI_INJECT);
  post.cq_data = data;
  if (appends(op)) {
    post.header.verb = op == kOpAppend ? Verb::kAppend : Verb::kAppendPointer;
    post.data = bytes_at(call.operands, call.count);
    if (kFetches) post.result = span_of({call.results, sizeof(uint64_t)});
    return request_small(endpoint, where.peer, post, Stat::kAppend);
  }
  const size_t bytes = call.count * datatype_size(datatype);
  post.header.op = static_cast<uint8_t>(op);
  post.header.datatype = static_cast<uint8_t>(datatype);
  if (op != FI_ATOMIC_READ) post.data = bytes_at(call.operands, bytes);
  if (Form == AtomicForm::kCompare) post.compare = bytes_at(call.compares, bytes);
  if (kFetches) post.result = span_of({call.results, bytes});
  return request_small(endpoint, where.peer, post, stat_of(Form));
}

template <AtomicForm Form>
RDMO_INLINE bool atomic_small(fid_ep* ep, const fi_msg_atomic& msg, Elements compare, Elements result,
                              uint64_t flags) noexcept {
  if (msg.rma_iov_count != 1 || msg.rma_iov == nullptr) return false;
  const fi_rma_ioc& piece = *msg.rma_iov;
  if (!Elements{msg.msg_iov, msg.iov_count}.is_one(piece.count) ||
      (Form == AtomicForm::kCompare && !compare.is_one(piece.count)) ||
      (Form != AtomicForm::kPlain &&
       !result.is_one(appends(load<unsigned>(&msg.op)) ? sizeof(uint64_t) : piece.count)))
    return false;
  return atomic_small<Form>(
      endpoint_of(ep),
      {msg.msg_iov->addr, piece.count, Form == AtomicForm::kCompare ? compare.list->addr : nullptr,
       Form != AtomicForm::kPlain ? result.list->addr : nullptr},
      {msg.addr, piece.addr, piece.key, msg.datatype, msg.op}, msg.context, msg.data, flags);
}

// The short path of an append with a condition.
RDMO_INLINE bool append_if_small(fid_ep* ep, const fi_msg_atomic& msg, Elements compare, Elements result,
                                 uint64_t flags) noexcept {
  if (load<unsigned>(&msg.op) != kOpAppend || load<unsigned>(&msg.datatype) != FI_UINT8 ||
      result.count != 0 || (flags & kUnusualFlags) != 0 || msg.rma_iov_count != 1 || msg.rma_iov == nullptr ||
      !compare.is_one(Operands::kConditionBytes) ||
      !Elements{msg.msg_iov, msg.iov_count}.is_one(msg.rma_iov->count))
    return false;
  SmallPost post = small_post(endpoint_of(ep), Verb::kAppend, kAsAtomic,
                              {msg.rma_iov->addr, msg.rma_iov->count, msg.rma_iov->key}, msg.context, flags);
  post.header.extras = kConditional;
  post.condition = compare.list->addr;
  post.data = bytes_at(msg.msg_iov->addr, msg.msg_iov->count);
  post.cq_data = msg.data;
  return request_small(endpoint_of(ep), msg.addr, post, Stat::kAppend);
}

template <AtomicForm Form>
[[gnu::flatten]] ssize_t atomic_by_msg(fid_ep* ep, const fi_msg_atomic* msg, Elements compare,
                                       Elements result, uint64_t flags) noexcept {
  if (msg == nullptr) return -FI_EINVAL;
  if ((flags & ~kTransmitFlags) != 0) return -FI_EBADFLAGS;
  if (Form == AtomicForm::kCompare && append_if_small(ep, *msg, compare, result, flags)) return 0;
  return atomic_small<Form>(ep, *msg, compare, result, flags)
             ? 0
             : post_atomic(ep, Form, *msg, compare, result, flags);
}

[[gnu::noinline]] ssize_t atomic_by_vector(fid_ep* ep, AtomicForm form, Elements operands, void** descriptors,
                                           Elements compare, Elements result, const Where& where,
                                           void* context) noexcept {
  const Elements& counted = where.op == FI_ATOMIC_READ ? result : operands;
  const fi_rma_ioc remote{where.address, counted.total(endpoint_of(ep).transmit_buffers), where.key};
  const fi_msg_atomic msg{operands.list,  descriptors, operands.count, where.peer, &remote, 1,
                          where.datatype, where.op,    context,        0};
  return post_atomic(ep, form, msg, compare, result, endpoint_of(ep).transmit_flags);
}

template <uint64_t Flags>
[[gnu::noinline, gnu::flatten]] ssize_t plain_atomic(fid_ep* ep, const void* buffer, size_t count,
                                                     void* descriptor, fi_addr_t to, uint64_t address,
                                                     uint64_t key, fi_datatype datatype, fi_op op,
                                                     void* context) noexcept {
  const uint64_t flags = call_flags<Flags>(ep);
  if (atomic_small<AtomicForm::kPlain>(endpoint_of(ep), {buffer, count}, {to, address, key, datatype, op},
                                       context, 0, flags)) [[likely]]
    return 0;
  const fi_ioc local{const_cast<void*>(buffer), count};
  const fi_rma_ioc remote{address, count, key};
  return post_atomic(ep, AtomicForm::kPlain,
                     {&local, &descriptor, 1, to, &remote, 1, datatype, op, context, 0}, {}, {}, flags);
}

// fi_atomic and fi_inject_atomic, which carry most appends.
template <uint64_t Flags>
[[gnu::flatten]] ssize_t append_or_atomic(fid_ep* ep, const void* buffer, size_t count, void* descriptor,
                                          fi_addr_t to, uint64_t address, uint64_t key, fi_datatype datatype,
                                          fi_op op, void* context) noexcept {
  if (load<unsigned>(&op) == kOpAppend && load<unsigned>(&datatype) == FI_UINT8) [[likely]] {
    if (shm::ShmChannel* channel = request_shortcut(endpoint_of(ep), Verb::kAppend, kAsAtomic, to,
                                                    {address, count, key}, buffer, context, Flags)) [[likely]]
      return channel->end_commit();
  }
  return plain_atomic<Flags>(ep, buffer, count, descriptor, to, address, key, datatype, op, context);
}

template <AtomicForm Form>
[[gnu::flatten]] RDMO_INLINE ssize_t fetch_atomic(fid_ep* ep, const OneBuffer& call, void* descriptor,
                                                  const Where& where, void* context) noexcept {
  if (atomic_small<Form>(endpoint_of(ep), call, where, context, 0, call_flags<0>(ep))) [[likely]]
    return 0;
  const fi_ioc operands{const_cast<void*>(call.operands), call.count};
  const fi_ioc compares{const_cast<void*>(call.compares), call.count};
  const fi_ioc results{call.results, fetched_elements(where.op, call.count)};
  return atomic_by_vector(ep, Form, {&operands, 1}, &descriptor, {&compares, 1}, {&results, 1}, where,
                          context);
}

template <AtomicForm Form>
int valid_count(fid_ep* /*ep*/, fi_datatype datatype, fi_op op, size_t* count) noexcept {
  const auto type_number = load<unsigned>(&datatype);
  const auto op_number = load<unsigned>(&op);
  if (!offered(Form, type_number, op_number)) return -FI_EOPNOTSUPP;
  if (count != nullptr)
    *count = appends(op_number) ? kMaxTransferBytes : kMaxAtomicBytes / datatype_size(type_number);
  if (count != nullptr && op_number == kOpFlush) *count = 0;
  return 0;
}

void add_plain_calls(fi_ops_atomic& ops) {
  ops.write = append_or_atomic<0>;
  ops.writev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count, fi_addr_t to,
                  uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
    return atomic_by_vector(ep, AtomicForm::kPlain, {list, count}, descriptors, {}, {},
                            {to, address, key, datatype, op}, context);
  };
  ops.writemsg = [](fid_ep* ep, const fi_msg_atomic* msg, uint64_t flags) {
    return atomic_by_msg<AtomicForm::kPlain>(ep, msg, {}, {}, flags);
  };
  ops.inject = [](fid_ep* ep, const void* buffer, size_t count, fi_addr_t to, uint64_t address, uint64_t key,
                  fi_datatype datatype, fi_op op) {
    return append_or_atomic<kInjectCall>(ep, buffer, count, nullptr, to, address, key, datatype, op, nullptr);
  };
  ops.writevalid = valid_count<AtomicForm::kPlain>;
}

void add_fetching_calls(fi_ops_atomic& ops) {
  ops.readwrite = [](fid_ep* ep, const void* buffer, size_t count, void* descriptor, void* result, void*,
                     fi_addr_t to, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op,
                     void* context) {
    return fetch_atomic<AtomicForm::kFetch>(ep, {buffer, count, nullptr, result}, descriptor,
                                            {to, address, key, datatype, op}, context);
  };
  ops.readwritev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count, fi_ioc* results,
                      void**, size_t result_count, fi_addr_t to, uint64_t address, uint64_t key,
                      fi_datatype datatype, fi_op op, void* context) {
    return atomic_by_vector(ep, AtomicForm::kFetch, {list, count}, descriptors, {}, {results, result_count},
                            {to, address, key, datatype, op}, context);
  };
  ops.readwritemsg = [](fid_ep* ep, const fi_msg_atomic* msg, fi_ioc* results, void**, size_t result_count,
                        uint64_t flags) {
    return atomic_by_msg<AtomicForm::kFetch>(ep, msg, {}, {results, result_count}, flags);
  };
  ops.readwritevalid = valid_count<AtomicForm::kFetch>;
}

void add_comparing_calls(fi_ops_atomic& ops) {
  ops.compwrite = [](fid_ep* ep, const void* buffer, size_t count, void* descriptor, const void* compare,
                     void*, void* result, void*, fi_addr_t to, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op op, void* context) {
    return fetch_atomic<AtomicForm::kCompare>(ep, {buffer, count, compare, result}, descriptor,
                                              {to, address, key, datatype, op}, context);
  };
  ops.compwritev = [](fid_ep* ep, const fi_ioc* list, void** descriptors, size_t count,
                      const fi_ioc* compares, void**, size_t compare_count, fi_ioc* results, void**,
                      size_t result_count, fi_addr_t to, uint64_t address, uint64_t key, fi_datatype datatype,
                      fi_op op, void* context) {
    return atomic_by_vector(ep, AtomicForm::kCompare, {list, count}, descriptors, {compares, compare_count},
                            {results, result_count}, {to, address, key, datatype, op}, context);
  };
  ops.compwritemsg = [](fid_ep* ep, const fi_msg_atomic* msg, const fi_ioc* compares, void**,
                        size_t compare_count, fi_ioc* results, void**, size_t result_count, uint64_t flags) {
    return atomic_by_msg<AtomicForm::kCompare>(ep, msg, {compares, compare_count}, {results, result_count},
                                               flags);
  };
  ops.compwritevalid = valid_count<AtomicForm::kCompare>;
}

}  // namespace

size_t fetched_elements(fi_op op, size_t count) noexcept {
  return appends(load<unsigned>(&op)) ? sizeof(uint64_t) : count;
}

ssize_t atomic_on_device(fid_ep* ep, AtomicForm form, const fi_msg_atomic& msg, Elements compare,
                         Elements result, uint64_t flags, DeviceLists& lists) {
  if ((flags & ~kTransmitFlags) != 0) return -FI_EBADFLAGS;
  if (load<unsigned>(&msg.op) >= kOpFlush)
    throw Error(FI_EINVAL, "the buffers of a chain, or of a call on a log, have to be host memory");
  std::vector<iovec> storage(std::min(msg.iov_count, kMaxAskedBuffers) +
                             std::min(compare.count, kMaxAskedBuffers) +
                             std::min(result.count, kMaxAskedBuffers));
  return post_atomic_in(storage.data(), ep, form, msg, compare, result, flags, &lists);
}

fi_ops_atomic* atomic_table() noexcept {
  return table_of<fi_ops_atomic>([](fi_ops_atomic& ops) {
    add_plain_calls(ops);
    add_fetching_calls(ops);
    add_comparing_calls(ops);
  });
}

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags) noexcept {
  if ((flags & FI_TAGGED) != 0) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  const auto answering =
      flags == FI_FETCH_ATOMIC ? valid_count<AtomicForm::kFetch> : valid_count<AtomicForm::kCompare>;
  size_t count = 0;
  if (const int error =
          (flags == 0 ? valid_count<AtomicForm::kPlain> : answering)(nullptr, datatype, op, &count))
    return error;
  if (attributes != nullptr) *attributes = {count, datatype_size(load<unsigned>(&datatype))};
  return 0;
}

}  // namespace rdmo
