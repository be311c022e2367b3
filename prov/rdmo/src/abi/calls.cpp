// SPDX-License-Identifier: BSD-2-Clause
#include "abi/calls.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/posting.hpp"
#include "exec/access.hpp"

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
static_assert(FI_RDMO_OP_CLAIM_ + kLogCalls.size() == FI_RDMO_OP_CHAIN_);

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

// The post has its verb, its buffers and its operands.
ssize_t start_call(Endpoint& endpoint, Post& post, const fi_msg_atomic& msg, uint64_t flags) noexcept {
  post.cq_data = msg.data;
  post.header.flags = kAsAtomic | kFetch;
  post.header.pieces = static_cast<uint16_t>(msg.rma_iov_count);
  apply_flags(endpoint, post, msg.context, flags, FI_ATOMIC | FI_READ, CounterKind::kRead);
  return start_request(endpoint, post, msg.addr, flags, Stat::kCall);
}

ssize_t post_log_call(Endpoint& endpoint, LogCall call, const fi_msg_atomic& msg, Elements compare,
                      const fi_ioc& result, uint64_t flags) noexcept {
  constexpr size_t kGivenBytes = offsetof(Operands, result_bytes);
  if (msg.rma_iov_count != 1 || !compare.is_one(kGivenBytes) ||
      !Elements{msg.msg_iov, msg.iov_count}.is_one(msg.rma_iov->count))
    return -FI_EINVAL;
  const iovec data{msg.msg_iov->addr, msg.msg_iov->count};
  const iovec room{result.addr, std::min(result.count, kMaxTransferBytes)};
  const auto piece = load<Piece>(msg.rma_iov);
  Post post;
  post.data = {&data, 1, data.iov_len};
  post.result = {&room, 1, room.iov_len};
  post.pieces = &piece;
  std::memcpy(static_cast<void*>(&post.operands), compare.list->addr, kGivenBytes);
  post.operands.result_bytes = room.iov_len;
  if (const int error = check_sizes(call, post)) return error;
  post.header.verb = call.verb;
  post.header.op = static_cast<uint8_t>(call.command);
  return start_call(endpoint, post, msg, flags);
}

ssize_t post_chain(Endpoint& endpoint, Verb verb, const fi_msg_atomic& msg, Elements compare,
                   const fi_ioc& result, uint64_t flags) noexcept {
  std::array<iovec, kMaxBuffers> data{};
  std::array<Piece, kMaxChainKeys> pieces{};
  if (msg.rma_iov_count > pieces.size() || !compare.is_one(sizeof(uint64_t)) || msg.msg_iov == nullptr ||
      msg.iov_count > data.size())
    return -FI_EINVAL;
  for (size_t i = 0; i < msg.iov_count; ++i) data[i] = {msg.msg_iov[i].addr, msg.msg_iov[i].count};
  for (size_t i = 0; i < msg.rma_iov_count; ++i) pieces[i] = load<Piece>(&msg.rma_iov[i]);
  const iovec room{result.addr, std::min(result.count, kMaxChainResultBytes)};
  Post post;
  if (const int error = check_buffers(data.data(), msg.iov_count, data.size(), post.data)) return error;
  if (post.data.bytes != pieces[0].count) return -FI_EINVAL;
  post.result = {&room, 1, room.iov_len};
  post.pieces = pieces.data();
  post.operands = {.epoch = load<uint64_t>(compare.list->addr), .result_bytes = room.iov_len};
  if (const int error = check_chain_sizes(post.data.bytes, post.operands)) return error;
  post.header.verb = verb;
  return start_call(endpoint, post, msg, flags);
}

}  // namespace

[[gnu::noinline]] ssize_t post_call(Endpoint& endpoint, const fi_msg_atomic& msg, Elements compare,
                                    Elements result, uint64_t flags) noexcept {
  const auto op = load<unsigned>(&msg.op);
  if (op < FI_RDMO_OP_CLAIM_ || op > FI_RDMO_OP_READING_CHAIN_ || load<unsigned>(&msg.datatype) != FI_UINT8)
    return -FI_EOPNOTSUPP;
  if ((flags & FI_INJECT) != 0) return -FI_EBADFLAGS;
  if (msg.rma_iov_count == 0 || msg.rma_iov == nullptr || result.list == nullptr ||
      !result.is_one(result.list->count))
    return -FI_EINVAL;
  if (op < FI_RDMO_OP_CHAIN_)
    return post_log_call(endpoint, kLogCalls[op - FI_RDMO_OP_CLAIM_], msg, compare, *result.list, flags);
  return post_chain(endpoint, op == FI_RDMO_OP_CHAIN_ ? Verb::kChain : Verb::kReadingChain, msg, compare,
                    *result.list, flags);
}

}  // namespace rdmo
