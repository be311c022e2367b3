// SPDX-License-Identifier: BSD-2-Clause
#include "one_sided/caller.hpp"

#include <cstdlib>

namespace rdmo::test {
namespace {

fi_op op_of(Verb verb) {
  if (verb == Verb::kAdd) return FI_SUM;
  if (verb == Verb::kAppendPtr) return FI_RDMO_OP_APPEND_PTR;
  return verb == Verb::kFlush ? FI_RDMO_OP_FLUSH : FI_RDMO_OP_APPEND;
}

ssize_t call_rma(fid_ep* ep, fi_addr_t peer, Verb verb, Local local, const Pieces& pieces,
                 const Extra& extra) {
  std::vector<fi_rma_iov> remote;
  remote.reserve(pieces.size());
  for (const Piece& piece : pieces) remote.push_back({piece.at.addr, piece.len, piece.at.key});
  const iovec buffer{local.data, local.len};
  const fi_msg_rma msg{&buffer, nullptr, 1, peer, remote.data(), remote.size(), extra.context, extra.cq_data};
  const ssize_t result =
      verb == Verb::kRead
          ? fi_readmsg(ep, &msg, extra.flags)
          : fi_rdmo_writemsg_signal(ep, &msg, extra.signal,
                                    extra.flags | (verb == Verb::kAppendByWrite ? FI_RDMO_APPEND : 0));
  // The arrays are free again when the call returns.
  for (fi_rma_iov& piece : remote) piece = {};
  return result;
}

ssize_t call_atomic(fid_ep* ep, fi_addr_t peer, Verb verb, Local local, const Pieces& pieces,
                    const Extra& extra) {
  const size_t unit = verb == Verb::kAdd ? sizeof(uint64_t) : 1;
  std::vector<fi_rma_ioc> remote;
  remote.reserve(pieces.size());
  for (const Piece& piece : pieces) remote.push_back({piece.at.addr, piece.len / unit, piece.at.key});
  const fi_ioc buffer{local.data, local.len / unit};
  const fi_msg_atomic msg{&buffer,
                          nullptr,
                          1,
                          peer,
                          remote.data(),
                          remote.size(),
                          verb == Verb::kAdd ? FI_UINT64 : FI_UINT8,
                          op_of(verb),
                          extra.context,
                          extra.cq_data};
  fi_ioc fetched{extra.fetched.data(), extra.fetched.size_bytes() / unit};
  const ssize_t result = extra.fetched.empty()
                             ? fi_atomicmsg(ep, &msg, extra.flags)
                             : fi_fetch_atomicmsg(ep, &msg, &fetched, nullptr, 1, extra.flags);
  for (fi_rma_ioc& piece : remote) piece = {};
  return result;
}

Options on_peer_interface(Options options) {
  if (const char* iface = std::getenv("RDMO_TEST_PEER_IFACE"))
    options.settings.emplace_back("FI_RDMO_IFACE", iface);
  return options;
}

}  // namespace

ssize_t Caller::call(Verb verb, Local local, const Pieces& pieces, const Extra& extra) {
  const bool is_rma = verb == Verb::kWrite || verb == Verb::kRead || verb == Verb::kAppendByWrite;
  return (is_rma ? call_rma : call_atomic)(node_.ep, peer, verb, local, pieces, extra);
}

void Caller::start(Verb verb, Local local, const Pieces& pieces, const Extra& extra, Where where) {
  post([&] { return call(verb, local, pieces, extra); }, where);
}

int Caller::finish(Where where) {
  last = node_.wait_tx(where);
  return last.err;
}

int Caller::run(Verb verb, Local local, const Pieces& pieces, const Extra& extra, Where where) {
  const ssize_t posted = try_post([&] { return call(verb, local, pieces, extra); }, where);
  return posted == 0 ? finish(where) : static_cast<int>(-posted);
}

int Caller::append(Remote log, size_t len, uint64_t seed, Where where) {
  const Bytes record = pattern(len, seed);
  post(
      [&] { return fi_rdmo_append(node_.ep, record.data(), len, nullptr, peer, log.addr, log.key, nullptr); },
      where);
  return finish(where);
}

void Caller::inject_append(Remote log, size_t len, uint64_t seed, Where where) {
  const Bytes record = pattern(len, seed);
  post(
      [&] {
        return fi_inject_atomic(node_.ep, record.data(), len, peer, log.addr, log.key, FI_UINT8,
                                FI_RDMO_OP_APPEND);
      },
      where);
}

int Caller::flush(Where where) {
  post([&] { return fi_rdmo_flush(node_.ep, peer, this); }, where);
  inject_errors.clear();
  int error = finish(where);
  for (; error != 0 && last.op_context == nullptr; error = finish(where)) inject_errors.push_back(error);
  if (last.op_context != this) fail("another completion came where the flush's was due", where);
  return error;
}

bool Caller::quiet(Where where) {
  progress_for(kQuietTime, where);
  return !poll_cq(node_.tx_cq, where);
}

Rig::Rig(const Options& initiator_options, Options target_options)
    : target(on_peer_interface(std::move(target_options))), self(target.address(), initiator_options) {}

Options without_cma() { return {.settings = {{"FI_RDMO_CMA", "no"}}}; }

}  // namespace rdmo::test
