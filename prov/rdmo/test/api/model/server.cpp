// SPDX-License-Identifier: BSD-2-Clause
#include "model/server.hpp"

#include <poll.h>

namespace rdmo::test::model {
namespace {

void sleep_until_work(Node& node) {
  // The director's orders do not wake it.
  constexpr int kLongestSleepMs = 1;
  pollfd entry{-1, POLLIN, 0};
  fid* queue = &node.rx_cq->fid;
  check(fi_control(queue, FI_GETWAIT, &entry.fd));
  if (fi_trywait(node.fabric, &queue, 1) == 0) ::poll(&entry, 1, kLongestSleepMs);
}

}  // namespace

Server::Server(const Plan& plan, Board& board, const Options& options, Node* first)
    : plan_(plan), board_(board), node_(first != nullptr ? Node(*first, options) : Node(options)) {
  node_.paused = true;
  for (PoolBuffer& buffer : pool_) post_pooled(buffer);
}

Owned<fid_mr> Server::open_region(void* memory, size_t bytes, uint64_t key) const {
  fid_mr* region = nullptr;
  const uint64_t access = kRemoteAccess | (plan_.grants_chains && key != kCommonsKey ? FI_RDMO_CHAIN : 0);
  check(plan_.has_device_arenas && key != kCommonsKey
            ? register_on_device(node_.domain, memory, bytes, access, key, &region)
            : fi_mr_reg(node_.domain, memory, bytes, access, 0, key, 0, &region, nullptr));
  return Owned<fid_mr>(region);
}

void Server::start(Watcher& watcher) {
  thread_ = start_vital_thread([this, &watcher] {
    for (unsigned misses = 0; !ending_;) {
      if (board_.orders.target_paused) {
        nap();
      } else if (poll(watcher)) {
        misses = 0;
      } else {
        ++empty_polls_;
        if (++misses % 16 == 0) plan_.target_sleeps ? sleep_until_work(node_) : nap();
      }
    }
  });
}

void Server::stop() {
  ending_ = true;
  if (thread_.joinable()) thread_.join();
}

const Operation& Server::operation_named(uint64_t id) const {
  if (id == kNoOperation || id >= plan_.operations.size())
    fail("an entry has the CQ data or tag " + std::to_string(id));
  return *plan_.operations[id];
}

bool Server::poll(Watcher& watcher) {
  const std::optional<Completion> entry = poll_cq(node_.rx_cq);
  if (!entry) return false;
  for (PoolBuffer& buffer : pool_) {
    if (entry->op_context != &buffer) continue;
    on_pooled(buffer, *entry);
    return true;
  }
  const bool is_receive = entry->op_context != nullptr;
  if (entry->err == 0) {
    const Operation& operation = operation_named(is_receive ? entry->tag : entry->data);
    if (is_receive ? entry->op_context != &operation || entry->len != operation.input_bytes
                   : (operation.flags & FI_REMOTE_CQ_DATA) == 0)
      fail("the target has a wrong entry for " + operation.describe());
    watcher.on_announced(operation);
    ++board_.outcomes[operation.id].arrivals;
  }
  const std::scoped_lock lock(mutex_);
  if (is_receive ? expected_.erase(entry->op_context) == 0 : entry->err != 0)
    fail("the target has an entry that is not due: " + entry->text);
  return true;
}

void Server::post_pooled(PoolBuffer& buffer) {
  buffer.serial = pooled_receives_++;
  check(fi_recv(node_.ep, buffer.bytes.data(), buffer.bytes.size(), nullptr, FI_ADDR_UNSPEC, &buffer));
}

// A receive fails if its sender dies. The judge knows whether the message was due.
void Server::on_pooled(PoolBuffer& buffer, const Completion& entry) {
  if (entry.err == 0 && entry.data != kNoOperation) {
    const Operation& send = operation_named(entry.data);
    if (entry.len != send.input_bytes || !has_pattern(buffer.bytes.data(), entry.len, send.id))
      fail("wrong data arrived for " + send.describe());
    board_.outcomes[send.id].receive = buffer.serial;
    ++board_.outcomes[send.id].arrivals;
  }
  post_pooled(buffer);
}

void Server::expect(const Operation& send, uint8_t* arena) {
  const std::scoped_lock lock(mutex_);
  expected_.insert(&send);
  check(fi_trecv(node_.ep, arena + send.extents[0].offset, send.input_bytes, nullptr, FI_ADDR_UNSPEC, send.id,
                 0, const_cast<Operation*>(&send)));
}

void Server::end_round() {
  std::unique_lock lock(mutex_);
  for (const void* context : expected_) fi_cancel(&node_.ep->fid, const_cast<void*>(context));
  note_wait();
  for (const uint64_t before = empty_polls_; !expected_.empty() || empty_polls_ < before + 2; lock.lock()) {
    lock.unlock();
    nap();
  }
}

}  // namespace rdmo::test::model
