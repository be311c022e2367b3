// SPDX-License-Identifier: BSD-2-Clause
// The updates that are calls. One is run whole, where another is planned and then applied.
#include "proto/serve/update_lanes.hpp"
#include "proto/serve/update_server.hpp"

namespace rdmo {
namespace {

// The large results that an initiator may leave with us, before its next call has to wait.
constexpr size_t kHeldResultBytes = 4 * kMiB;

}  // namespace

Instant UpdateServer::end_of_wait(const Access& access) noexcept {
  const auto wait_ms = static_cast<uint32_t>(access.operands.epoch);
  if (access.header.verb != Verb::kLogFetch || wait_ms == 0) return {};
  return wait_ms == UINT32_MAX ? kNever : now() + std::chrono::milliseconds(wait_ms);
}

void UpdateServer::serve_call(TargetConnection& from, const Access& access, Bytes data) {
  const bool is_delayed =
      awaits_verdicts(from) || backend_.is_far(access) || !backend_.may_call(from, access);
  if (is_delayed || !call_at_once(from, access, data)) staging_.keep(enqueue(from, access, is_delayed), data);
}

// False if the call needs an Update.
bool UpdateServer::call_at_once(TargetConnection& from, const Access& access, Bytes data) {
  if (access.fault || is_behind_others(from, access) || access.result_bytes() > kSegmentBytes ||
      data.size() > result_.size())
    return false;
  const Updating updating(context_.regions.update_gate(), access.all_regions());
  copy_bytes(result_.data(), data.data(), data.size());  // The initiator can still write to its frame.
  runner_.begin(nullptr, {result_.data(), data.size()});
  const CallEnd end = runner_.run(access, may_wait_ && end_of_wait(access) != Instant{});
  if (end.kind == CallEnd::Kind::kRefused) {
    from.refuse(access.header.id, end.verdict.fault, end.verdict.value);
  } else if (end.is_done()) {
    LocalMemory memory;
    runner_.commit(memory);
    backend_.notify(from, access);
    const iovec result{const_cast<std::byte*>(runner_.result().data()), runner_.result().size()};
    from.reply(access.header.id, {&result, 1, result.iov_len});
  }
  runner_.end();
  return end.is_done() || end.kind == CallEnd::Kind::kRefused;
}

// A call that is done has been answered, and `update` may be gone.
CallEnd UpdateServer::run_call(Update& update) {
  TargetConnection& from = update.from();
  const bool may_wait = may_wait_ && update.wait_until != Instant{} && now() < update.wait_until;
  if (backend_.is_far(update.access)) {
    const CallEnd far_end =
        backend_.offload().call(from, update.access, update.data, update.call_turn, may_wait);
    if (!far_end.is_done()) return far_end;
    if (update.pause != Instant{}) followers_.wake_beside(update, wake_);
    end(update);
    return far_end;
  }
  if (!backend_.may_call(from, update.access)) return {CallEnd::Kind::kLoading};
  runner_.begin(nullptr, update.data.span());
  CallEnd call_end = runner_.run(update.access, may_wait);
  if (call_end.is_done() && !update.result.resize(runner_.result().size()))
    call_end = CallEnd::refusal(Reason::kNoMemory);
  if (call_end.is_done()) {
    LocalMemory memory;
    runner_.commit(memory);
    copy_bytes(update.result.span().data(), runner_.result().data(), runner_.result().size());
    if (update.access.result_bytes() > kSegmentBytes) update.hold_large_result(runner_.result().size());
    acknowledge(update);
  }
  runner_.end();
  return call_end;
}

// As attempt.
bool UpdateServer::attempt_call(Update& update) {
  CallEnd call_end = CallEnd::of(Verdict::of(update.access.fault));
  if (call_end.is_done()) {
    if (!update.has_data) return fetch(update);
    if (update.access.result_bytes() > kSegmentBytes &&
        update.from().large_result_bytes() >= kHeldResultBytes) {
      update.call_turn.leave();
      update.wait_for(status::Wait::kTransmission);
      return false;
    }
    call_end = run_call(update);
  }
  switch (call_end.kind) {
    case CallEnd::Kind::kDone:
      return true;
    case CallEnd::Kind::kRefused:
      update.from().refuse(update.id(), call_end.verdict.fault, call_end.verdict.value);
      end(update);
      return true;
    case CallEnd::Kind::kLoading:
      update.wait_for(backend_.offload().cause_of_delay(update.access));
      return false;
    case CallEnd::Kind::kNeedsSync:
    case CallEnd::Kind::kNoRecords:
      break;
  }
  const bool had_held_others = update.awaits_verdict;
  if (had_held_others) join_own_lanes(update);
  if (call_end.kind == CallEnd::Kind::kNeedsSync) {
    update.wait_for(status::Wait::kStorage);
    commits_.sync_for(update.access);
  } else {
    update.wait_for(status::Wait::kRecords);
    followers_.add(update, backend_.is_far(update.access));
  }
  return had_held_others;
}

}  // namespace rdmo
