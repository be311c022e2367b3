// SPDX-License-Identifier: BSD-2-Clause
#include "faults/traffic.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include <cstring>

namespace rdmo::test::faults {
namespace {

constexpr size_t kLargestTransfer = kTrafficSizes.back();

// Every transfer is a prefix of it.
uint8_t* cargo() {
  // Never freed: a process may exit while it is being sent.
  static auto* const bytes = new Bytes(pattern(kLargestTransfer, 1));
  return bytes->data();
}

void expect_cargo(const void* data, size_t bytes) {
  if (bytes > kLargestTransfer || std::memcmp(data, cargo(), bytes) != 0)
    fail("a wrong byte among " + std::to_string(bytes));
}

}  // namespace

Host::Host(Node& node)
    : source_(node, cargo(), kLargestTransfer, FI_REMOTE_READ),
      sink_(node, kLargestTransfer),
      words_(node, kLargestTransfer),
      log_(node, 3 * kLargestTransfer, kWaitingRing) {}

void Host::drain() {
  size_t bytes = 0;
  for (; const void* record = fi_rdmo_log_peek(log_.get(), &bytes); ++records) {
    expect_cargo(record, bytes);
    fi_rdmo_log_release(log_.get(), bytes);
  }
}

ssize_t Traffic::submit(Operation& operation, uint64_t flags) {
  iovec local{operation.landing.empty() ? cargo() : operation.landing.data(), operation.bytes};
  const auto rma = [&](auto post_rma, Remote at, uint64_t more_flags) {
    const fi_rma_iov piece{at.addr, operation.bytes, at.key};
    const fi_msg_rma message{&local, nullptr, 1, peer_, &piece, 1, &operation, 0};
    return post_rma(node_.ep, &message, flags | more_flags);
  };
  fi_msg_tagged message{&local, nullptr, 1, peer_, operation.bytes, 0, &operation, 0};
  switch (operation.kind) {
    case Kind::kReceive:
      message.addr = source;
      return fi_trecvmsg(node_.ep, &message, flags);
    case Kind::kSend:
      return fi_tsendmsg(node_.ep, &message, flags);
    case Kind::kWrite:
      return rma(fi_writemsg, site_.sink, 0);
    case Kind::kRead:
      return rma(fi_readmsg, site_.source, 0);
    case Kind::kAppend:
      return rma(fi_writemsg, site_.log, FI_RDMO_APPEND | FI_REMOTE_CQ_DATA);
    case Kind::kAdd:
      return fi_fetch_atomic(node_.ep, cargo(), operation.bytes / sizeof(uint64_t), nullptr, local.iov_base,
                             nullptr, peer_, site_.words.addr, site_.words.key, FI_UINT64, FI_SUM,
                             &operation);
    default:
      return fi_rdmo_flush(node_.ep, peer_, &operation);
  }
}

ssize_t Traffic::start(Kind kind, size_t bytes, uint64_t flags) {
  const bool lands = kind == Kind::kReceive || kind == Kind::kRead || kind == Kind::kAdd;
  Operation& operation = operations_.emplace_back(Operation{kind, bytes, Bytes(lands ? bytes : 0)});
  const ssize_t result = call([&] { return submit(operation, flags); });
  // One that was refused must not complete.
  operation.ended = result != 0;
  if (result == 0) ++(kind == Kind::kReceive ? receives_ : transmits_);
  return result;
}

void Traffic::start_or_fail(Kind kind, size_t bytes, uint64_t flags) { POST(start(kind, bytes, flags)); }

void Traffic::start_receives() {
  for (const size_t bytes : kTrafficSizes) start_or_fail(Kind::kReceive, bytes);
}

void Traffic::start_transmits() {
  for (const size_t bytes : kTrafficSizes) {
    for (const Kind kind : {Kind::kSend, Kind::kWrite, Kind::kRead, Kind::kAdd, Kind::kAppend})
      start_or_fail(kind, bytes);
  }
  start_or_fail(Kind::kWrite, kTrafficSizes.front(), FI_FENCE);
  start_or_fail(Kind::kFlush, 0);
}

void Traffic::end(void* context, int error) {
  if (context == nullptr) {
    ++notifications;
    return;
  }
  Operation& operation = *static_cast<Operation*>(context);
  if (std::exchange(operation.ended, true)) fail("an operation ended twice, or though it was refused");
  --(operation.kind == Kind::kReceive ? receives_ : transmits_);
  ++(error == 0 ? succeeded[operation.kind] : errors[error]);
  if (error == 0 && operation.kind != Kind::kAdd && !operation.landing.empty())
    expect_cargo(operation.landing.data(), operation.bytes);
  operation.landing = Bytes();
}

void Traffic::collect() {
  for (fid_cq* cq : {node_.tx_cq, node_.rx_cq}) {
    for (;;) {
      fi_cq_err_entry entry{};
      ssize_t result = call([&] { return fi_cq_read(cq, &entry, 1); });
      if (result == -FI_EAGAIN) break;
      if (result == -FI_EAVAIL) result = call([&] { return fi_cq_readerr(cq, &entry, 0); });
      check(result);
      end(entry.op_context, entry.err);
    }
  }
}

void Traffic::settle(Host& host, Where where) {
  wait_until(
      [&] {
        collect();
        host.drain();
        return transmits_ + receives_ == 0;
      },
      where);
}

void Traffic::exchange(Host& host, Where where) {
  start_receives();
  start_transmits();
  settle(host, where);
  if (!errors.empty()) fail(std::string("an operation failed: ") + fi_strerror(errors.begin()->first), where);
}

void Traffic::cancel_receives() {
  for (Operation& operation : operations_) {
    if (operation.kind == Kind::kReceive && !operation.ended) fi_cancel(&node_.ep->fid, &operation);
  }
}

Couple::Couple(const Options& options)
    : nodes{Node(options), Node(options)},
      hosts{Host(nodes[0]), Host(nodes[1])},
      traffic{Traffic(nodes[0], nodes[0].insert(nodes[1].address()), hosts[1].site()),
              Traffic(nodes[1], nodes[1].insert(nodes[0].address()), hosts[0].site())} {}

void Couple::collect() {
  for (Traffic& each : traffic) each.collect();
  for (Host& host : hosts) host.drain();
}

void Couple::exchange(Where where) {
  for (Traffic& each : traffic) {
    each.errors.clear();
    each.start_receives();
    each.start_transmits();
  }
  for (Traffic& each : traffic) {
    wait_until(
        [&] {
          collect();
          for (const Traffic& any : traffic) {
            if (!any.errors.empty())
              fail(std::string("an operation failed: ") + fi_strerror(any.errors.begin()->first), where);
          }
          return each.transmits() + each.receives() == 0;
        },
        where);
  }
}

}  // namespace rdmo::test::faults
