// SPDX-License-Identifier: BSD-2-Clause
#include "messaging/transfer.hpp"

// Null unless ThreadSanitizer is linked. It does not see the atomics of the log's inline functions in code
// that it did not instrument, so RingLog names them; the provider's side of each pair is still checked.
extern "C" [[gnu::weak]] void tsan_acquire(void* word) __asm__("__tsan_acquire");
extern "C" [[gnu::weak]] void tsan_release(void* word) __asm__("__tsan_release");

namespace rdmo::test::messaging {
namespace {

constexpr size_t kGuardBytes = 16;
constexpr uint8_t kUnwritten = 0xee;
// No test uses these tags for anything else.
constexpr uint64_t kProbeTag = 0x7e57'0000'0000'0001;
constexpr uint64_t kSettleTag = 0x7e57'0000'0000'0002;

}  // namespace

Buffer::Buffer(size_t len) : bytes_(len + kGuardBytes, kUnwritten) {}

Buffer::Buffer(size_t len, uint64_t seed) : Buffer(len) { fill_pattern(data(), len, seed); }

size_t Buffer::size() const { return bytes_.size() - kGuardBytes; }

testing::AssertionResult Buffer::holds(size_t len, uint64_t seed) const {
  if (len > size()) return testing::AssertionFailure() << len << " bytes do not fit in " << size();
  if (auto result = has_pattern(bytes_.data(), len, seed); !result) return result;
  return all_bytes(bytes_.data() + len, bytes_.size() - len, kUnwritten);
}

ssize_t try_send(fid_ep* ep, fi_addr_t to, Buffer& buffer, const How& how) {
  const iovec iov{buffer.data(), buffer.size()};
  const fi_msg msg{&iov, nullptr, 1, to, &buffer, how.data};
  return fi_sendmsg(ep, &msg, how.flags);
}

ssize_t try_tsend(fid_ep* ep, fi_addr_t to, Buffer& buffer, const How& how) {
  const iovec iov{buffer.data(), buffer.size()};
  const fi_msg_tagged msg{&iov, nullptr, 1, to, how.tag, 0, &buffer, how.data};
  return fi_tsendmsg(ep, &msg, how.flags);
}

ssize_t try_recv(fid_ep* ep, Buffer& buffer, const How& how) {
  const iovec iov{buffer.data(), buffer.size()};
  const fi_msg msg{&iov, nullptr, 1, how.source, &buffer, 0};
  return fi_recvmsg(ep, &msg, how.flags);
}

ssize_t try_trecv(fid_ep* ep, Buffer& buffer, const How& how) {
  const iovec iov{buffer.data(), buffer.size()};
  const fi_msg_tagged msg{&iov, nullptr, 1, how.source, how.tag, how.ignore, &buffer, 0};
  return fi_trecvmsg(ep, &msg, how.flags);
}

void post_send(Node& node, fi_addr_t to, Buffer& buffer, const How& how, Where where) {
  post([&] { return try_send(node.ep, to, buffer, how); }, where);
}

void post_tsend(Node& node, fi_addr_t to, Buffer& buffer, const How& how, Where where) {
  post([&] { return try_tsend(node.ep, to, buffer, how); }, where);
}

void post_recv(Node& node, Buffer& buffer, const How& how, Where where) {
  post([&] { return try_recv(node.ep, buffer, how); }, where);
}

void post_trecv(Node& node, Buffer& buffer, const How& how, Where where) {
  post([&] { return try_trecv(node.ep, buffer, how); }, where);
}

std::map<const void*, Completion> collect(fid_cq* cq, size_t count, Where where) {
  std::map<const void*, Completion> entries;
  while (entries.size() < count) {
    const Completion entry = wait_cq(cq, where);
    if (!entries.emplace(entry.op_context, entry).second) fail("an operation completed twice", where);
  }
  return entries;
}

void send_one(Node& sender, fi_addr_t to, Where where) {
  Buffer out(kTinyBytes, kProbeTag);
  post_tsend(sender, to, out, {.tag = kProbeTag, .flags = FI_COMPLETION}, where);
  if (sender.tx_ok(1, where).op_context != &out) fail("another operation completed first", where);
}

Completion receive_one(Node& receiver, Where where) {
  Buffer in(kTinyBytes);
  post_trecv(receiver, in, {.tag = kProbeTag, .flags = FI_COMPLETION}, where);
  Completion entry = receiver.rx_ok(1, where);
  if (entry.op_context != &in) fail("another receive completed first", where);
  if (!in.holds(kTinyBytes, kProbeTag)) fail("the message is damaged", where);
  return entry;
}

Completion deliver(Node& sender, fi_addr_t to, Node& receiver, Where where) {
  send_one(sender, to, where);
  return receive_one(receiver, where);
}

void settle(Node& sender, fi_addr_t to, Node& receiver, Where where) {
  Buffer marker(0);
  post_trecv(receiver, marker, {.tag = kSettleTag, .flags = FI_COMPLETION}, where);
  post([&] { return fi_tinject(sender.ep, nullptr, 0, to, kSettleTag); }, where);
  if (receiver.wait_rx(where).op_context != &marker) fail("a receive completed that should not have", where);
}

Owned<fid_cq> open_cq(fid_domain* domain, fi_wait_obj wait) {
  fi_cq_attr attr{};
  attr.format = FI_CQ_FORMAT_TAGGED;
  attr.wait_obj = wait;
  fid_cq* cq = nullptr;
  check(fi_cq_open(domain, &attr, &cq, nullptr));
  return Owned<fid_cq>(cq);
}

Owned<fid_cntr> open_counter(fid_domain* domain, fi_wait_obj wait) {
  fi_cntr_attr attr{};
  attr.events = FI_CNTR_EVENTS_COMP;
  attr.wait_obj = wait;
  fid_cntr* counter = nullptr;
  check(fi_cntr_open(domain, &attr, &counter, nullptr));
  return Owned<fid_cntr>(counter);
}

Owned<fid_av> open_av(fid_domain* domain) {
  fi_av_attr attr{};
  attr.type = FI_AV_TABLE;
  fid_av* av = nullptr;
  check(fi_av_open(domain, &attr, &av, nullptr));
  return Owned<fid_av>(av);
}

Owned<fid_ep> open_bare_endpoint(fid_domain* domain, fi_info* info) {
  fid_ep* ep = nullptr;
  check(fi_endpoint(domain, info, &ep, nullptr));
  return Owned<fid_ep>(ep);
}

Info query(const fi_info* hints, uint32_t version, Where where) {
  fi_info* found = nullptr;
  const int result = fi_getinfo(version, nullptr, nullptr, 0, hints, &found);
  if (result != -FI_ENODATA) check(result, where);
  return Info(found);
}

Address name_of(fid_ep* ep) {
  Address name;
  name.size = name.bytes.size();
  check(fi_getname(&ep->fid, name.bytes.data(), &name.size));
  return name;
}

RingLog::RingLog(Node& node, size_t capacity, uint32_t more_flags)
    : Region(node, fi_rdmo_log_size(capacity), kRemoteAccess, RegionsOnHost()) {
  check(fi_rdmo_log_init(as<fi_rdmo_log>(), size(), FI_RDMO_LOG_RING | FI_RDMO_LOG_FRAMED | more_flags));
  if (tsan_release != nullptr) tsan_release(&as<fi_rdmo_log>()->magic);
}

bool RingLog::empty() const {
  return fi_rdmo_log_head(as<fi_rdmo_log>()) == fi_rdmo_log_tail(as<fi_rdmo_log>());
}

Bytes RingLog::take(Where where) {
  size_t len = 0;
  const auto* record = static_cast<const uint8_t*>(fi_rdmo_log_peek(as<fi_rdmo_log>(), &len));
  if (record == nullptr) fail("the log is empty", where);
  if (tsan_acquire != nullptr) tsan_acquire(&as<fi_rdmo_log>()->tail);
  Bytes copy(record, record + len);
  if (tsan_release != nullptr) tsan_release(&as<fi_rdmo_log>()->head);
  fi_rdmo_log_release(as<fi_rdmo_log>(), len);
  return copy;
}

}  // namespace rdmo::test::messaging
