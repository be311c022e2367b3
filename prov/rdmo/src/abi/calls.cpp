// SPDX-License-Identifier: BSD-2-Clause
#include "abi/calls.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/posting.hpp"

namespace rdmo {
namespace {

struct LogCall {
  Verb verb;
  LogCommand command{};
};

// From FI_RDMO_OP_CLAIM_ on.
constexpr std::array kLogCalls{LogCall{Verb::kLogCommand, LogCommand::kClaim},
                               LogCall{Verb::kLogQuery},
                               LogCall{Verb::kLogCommand, LogCommand::kTruncate},
                               LogCall{Verb::kLogCommand, LogCommand::kClose},
                               LogCall{Verb::kLogFetch},
                               LogCall{Verb::kLogCommand, LogCommand::kRelease},
                               LogCall{Verb::kLogCommand, LogCommand::kCopy}};
static_assert(FI_RDMO_OP_CLAIM_ + kLogCalls.size() - 1 == FI_RDMO_OP_COPY_);

// 0, or why the executor would take the call for malformed.
int check_sizes(LogCall call, const Post& post) noexcept {
  const size_t result = post.result.bytes;
  if (post.data.bytes > kMaxTransferBytes) return -FI_EMSGSIZE;
  if (call.command == LogCommand::kCopy ? post.data.bytes < sizeof(fi_rdmo_records) : post.data.bytes != 0)
    return -FI_EINVAL;
  if (call.verb != Verb::kLogFetch)
    return result == 0 || result == sizeof(fi_rdmo_log_state) ? 0 : -FI_EINVAL;
  if ((post.operands.epoch >> 32 & ~uint64_t{FI_RDMO_FETCH_DURABLE}) != 0) return -FI_EBADFLAGS;
  return result < sizeof(fi_rdmo_records) ? -FI_ETOOSMALL : 0;
}

}  // namespace

[[gnu::noinline]] ssize_t post_call(Endpoint& endpoint, const fi_msg_atomic& msg, Elements compare,
                                    Elements result, uint64_t flags) noexcept {
  const size_t index = load<unsigned>(&msg.op) - size_t{FI_RDMO_OP_CLAIM_};
  if (index >= kLogCalls.size() || load<unsigned>(&msg.datatype) != FI_UINT8) return -FI_EOPNOTSUPP;
  if ((flags & FI_INJECT) != 0) return -FI_EBADFLAGS;
  constexpr size_t kGivenBytes = offsetof(Operands, result_bytes);
  if (msg.rma_iov_count != 1 || msg.rma_iov == nullptr || !compare.is_one(kGivenBytes) ||
      result.list == nullptr || !result.is_one(result.list->count) ||
      !Elements{msg.msg_iov, msg.iov_count}.is_one(msg.rma_iov->count))
    return -FI_EINVAL;
  const iovec data{msg.msg_iov->addr, msg.msg_iov->count};
  const iovec room{result.list->addr, std::min(result.list->count, kMaxTransferBytes)};
  const auto piece = load<Piece>(msg.rma_iov);
  Post post;
  post.data = {&data, 1, data.iov_len};
  post.result = {&room, 1, room.iov_len};
  post.pieces = &piece;
  post.cq_data = msg.data;
  std::memcpy(static_cast<void*>(&post.operands), compare.list->addr, kGivenBytes);
  post.operands.result_bytes = room.iov_len;
  if (const int error = check_sizes(kLogCalls[index], post)) return error;
  post.header.verb = kLogCalls[index].verb;
  post.header.op = static_cast<uint8_t>(kLogCalls[index].command);
  post.header.flags = kAsAtomic | kFetch;
  post.header.pieces = 1;
  apply_flags(endpoint, post, msg.context, flags, FI_ATOMIC | FI_READ, CounterKind::kRead);
  return start_request(endpoint, post, msg.addr, flags, Stat::kCall);
}

}  // namespace rdmo
