// SPDX-License-Identifier: BSD-2-Clause
#include "abi/collective.hpp"

#include "abi/join.hpp"
#include "abi/posting.hpp"
#include "wire/atomic_types.hpp"

namespace rdmo {
namespace {

// The direction and class bits say nothing new, but programs pass them.
constexpr uint64_t kCollectiveFlags =
    FI_COMPLETION | FI_INJECT | kCompletionLevels | FI_MORE | FI_SEND | FI_RECV | FI_COLLECTIVE;

// A call's arguments. Those that it lacks are zero.
struct CollectiveArguments {
  fi_collective_op collective;
  fi_addr_t group;
  uint64_t flags;
  void* context;
  const void* input = nullptr;
  void* result = nullptr;
  size_t count = 0;
  unsigned datatype = 0;
  unsigned op = 0;
  fi_addr_t root = 0;
};

bool is_offered(unsigned collective, unsigned datatype, unsigned op) noexcept {
  if (collective == FI_ALLREDUCE) return op <= FI_BXOR && atomic_valid(AtomicForm::kPlain, datatype, op);
  return collective == FI_BARRIER || datatype_size(datatype) != 0;
}

// Fills in all but the completion. 0, or why the arguments do not suit the group.
int describe_collective(const CollectiveArguments& call, const coll::Roster& roster,
                        coll::CollectivePost& post) noexcept {
  const bool gathers = call.collective == FI_ALLGATHER;
  const bool scatters = call.collective == FI_SCATTER;
  const bool broadcasts = call.collective == FI_BROADCAST;
  const std::optional<uint32_t> root = scatters || broadcasts ? roster.rank_of(call.root) : 0;
  if (!root) return -FI_EINVAL;
  const size_t blocks = gathers || scatters ? roster.size() : 1;
  if (call.count > kMaxTransferBytes / blocks / datatype_size(call.datatype)) return -FI_EMSGSIZE;

  const size_t block_bytes = call.count * datatype_size(call.datatype);
  const bool is_root = root == roster.own_rank();
  const size_t input_blocks = scatters ? (is_root ? blocks : 0) : (broadcasts ? 0 : 1);
  const size_t input_bytes = input_blocks * block_bytes;
  const size_t result_bytes = (gathers ? blocks : 1) * block_bytes;
  if ((call.input == nullptr && input_bytes != 0) || (call.result == nullptr && result_bytes != 0))
    return -FI_EINVAL;
  post.inject = (call.flags & FI_INJECT) != 0;
  if (post.inject && (broadcasts && is_root ? result_bytes : input_bytes) > kInjectBytes) return -FI_EMSGSIZE;

  post.signature = {.collective = static_cast<uint8_t>(call.collective),
                    .datatype = static_cast<uint8_t>(call.datatype),
                    .op = static_cast<uint8_t>(call.op),
                    .root = *root,
                    .count = call.count};
  post.input = bytes_at(call.input, input_bytes);
  post.result = {static_cast<std::byte*>(call.result), result_bytes};
  return 0;
}

ssize_t post_collective(fid_ep* handle, const CollectiveArguments& call) noexcept {
  Endpoint& endpoint = endpoint_of(handle);
  if ((endpoint.caps & FI_COLLECTIVE) == 0 || !is_offered(call.collective, call.datatype, call.op))
    return -FI_EOPNOTSUPP;
  if ((call.flags & ~kCollectiveFlags) != 0) return -FI_EBADFLAGS;
  return guarded_data([&]() -> ssize_t {
    const Locked locked(endpoint.lock);
    if (!endpoint.groups) return -FI_EOPBADSTATE;
    const Membership* membership = endpoint.groups->find(call.group);
    if (membership == nullptr || membership->group == nullptr) return -FI_EINVAL;
    coll::Group& group = *membership->group;
    if (!group.is_joined()) return -FI_EOPBADSTATE;
    if ((membership->collectives & set_flag_of(call.collective)) == 0) return -FI_EOPNOTSUPP;
    coll::CollectivePost post{
        endpoint.completion(call.context, call.flags, FI_COLLECTIVE, CounterKind::kNothing)};
    if (post.completion.entry == CompletionSpec::Entry::kNone) return -FI_ENOCQ;
    if (const int error = describe_collective(call, group.roster(), post)) return error;
    return endpoint.groups->layer.post(group, post) ? 0 : -FI_EAGAIN;
  });
}

ssize_t barrier_with_flags(fid_ep* ep, fi_addr_t group, uint64_t flags, void* context) noexcept {
  return post_collective(ep, {FI_BARRIER, group, flags, context});
}

ssize_t post_barrier(fid_ep* ep, fi_addr_t group, void* context) noexcept {
  return barrier_with_flags(ep, group, endpoint_of(ep).transmit_flags & FI_COMPLETION, context);
}

// A caller built with newer headers may pass values that our enums lack, so they are read as numbers.
ssize_t post_broadcast(fid_ep* ep, void* buffer, size_t count, void* /*desc*/, fi_addr_t group,
                       fi_addr_t root, fi_datatype datatype, uint64_t flags, void* context) noexcept {
  return post_collective(
      ep, {FI_BROADCAST, group, flags, context, nullptr, buffer, count, load<unsigned>(&datatype), 0, root});
}

ssize_t post_allreduce(fid_ep* ep, const void* input, size_t count, void* /*desc*/, void* result,
                       void* /*result_desc*/, fi_addr_t group, fi_datatype datatype, fi_op op, uint64_t flags,
                       void* context) noexcept {
  return post_collective(ep, {FI_ALLREDUCE, group, flags, context, input, result, count,
                              load<unsigned>(&datatype), load<unsigned>(&op)});
}

ssize_t post_allgather(fid_ep* ep, const void* input, size_t count, void* /*desc*/, void* result,
                       void* /*result_desc*/, fi_addr_t group, fi_datatype datatype, uint64_t flags,
                       void* context) noexcept {
  return post_collective(
      ep, {FI_ALLGATHER, group, flags, context, input, result, count, load<unsigned>(&datatype)});
}

ssize_t post_group_scatter(fid_ep* ep, const void* input, size_t count, void* /*desc*/, void* result,
                           void* /*result_desc*/, fi_addr_t group, fi_addr_t root, fi_datatype datatype,
                           uint64_t flags, void* context) noexcept {
  return post_collective(
      ep, {FI_SCATTER, group, flags, context, input, result, count, load<unsigned>(&datatype), 0, root});
}

}  // namespace

fi_ops_collective* collective_table() noexcept {
  return table_of<fi_ops_collective>([](fi_ops_collective& ops) {
    ops.barrier = post_barrier;
    ops.barrier2 = barrier_with_flags;
    ops.broadcast = post_broadcast;
    ops.allreduce = post_allreduce;
    ops.allgather = post_allgather;
    ops.scatter = post_group_scatter;
  });
}

int query_collective(fid_domain* /*domain*/, fi_collective_op collective, fi_collective_attr* attributes,
                     uint64_t flags) noexcept {
  if (attributes == nullptr || attributes->mode != 0) return -FI_EINVAL;
  if (flags != 0) return -FI_EBADFLAGS;
  const auto which = load<unsigned>(&collective);
  if ((set_flag_of(which) & kOfferedCollectives) == 0) return -FI_ENOSYS;
  const auto datatype = load<unsigned>(&attributes->datatype);
  if (!is_offered(which, datatype, load<unsigned>(&attributes->op))) return -FI_EOPNOTSUPP;
  const size_t size = which != FI_BARRIER ? datatype_size(datatype) : 0;
  attributes->datatype_attr = {.count = size != 0 ? kMaxTransferBytes / size : 0, .size = size};
  attributes->max_members = kMaxMembers;
  return 0;
}

}  // namespace rdmo
