// SPDX-License-Identifier: BSD-2-Clause
#include "test/fuzz/log_calls.hpp"

#include <deque>

#include "test/fuzz/guarded.hpp"

namespace rdmo::test::fuzz {
namespace {

// Each copy is a block of its own, so the sanitizer sees a read beyond it or after its end.
class LatestCopies final : public FarCopies {
 public:
  [[nodiscard]] const std::byte* find(const std::byte* at, size_t bytes) const noexcept override {
    for (const auto& [start, copy] : copies_) {
      if (holds({start, copy.size()}, {at, bytes})) return copy.data() + (at - start);
    }
    return nullptr;
  }

  void load(const Region& region, const std::byte* at, size_t bytes) override {
    expect(holds({region.base, region.length}, {at, bytes}), "a call loads only its region");
    expect(++loads_ <= region.length, "a call ends");
    copies_.emplace_front(at, Blob(at, at + bytes));
    if (copies_.size() > kKept) copies_.pop_back();
  }

  void forget_copies() noexcept override { copies_.clear(); }

 private:
  std::deque<std::pair<const std::byte*, Blob>> copies_;
  size_t loads_ = 0;
};

enum class MarkForm : uint8_t { kTrue, kWithoutChecksum, kAnyPosition, kAnything, kCount };

}  // namespace

Blob LogCalls::seed(size_t records) {
  return Script(MarkForm::kTrue, choice(records), uint16_t{500}, uint64_t{0}).bytes;
}

fi_rdmo_log_mark LogCalls::mark_after(size_t records) const {
  fi_rdmo_log_mark mark{FI_RDMO_LOG_AT_HEAD, 0};
  fi_rdmo_record record{};
  while (records-- != 0 && fi_rdmo_log_next(log(), &mark, &record) == 1) continue;
  return mark;
}

void LogCalls::play(Step step) {
  const auto kind = step.action<Kind>();
  if (kind == Kind::kSpoilFetched) {
    const size_t at = std::min<size_t>(step.take<uint16_t>(), fetched_.size());
    return copy_bytes(fetched_.data() + at, step.rest().data(),
                      std::min(fetched_.size() - at, step.rest().size()));
  }
  const bool was_sound = is_sound();
  const auto form = step.action<MarkForm>();
  const size_t records = step.take<uint8_t>();
  const size_t fetch_bytes = sizeof(fi_rdmo_records) + step.take<uint16_t>();
  // A fetch has its flags there.
  const uint64_t epoch =
      step.take<uint64_t>() + (kind == Kind::kFetch ? 0 : log()->epoch + (kind == Kind::kClaim ? 1 : 0));
  fi_rdmo_log_mark mark = was_sound ? mark_after(records) : fi_rdmo_log_mark{};
  if (form >= MarkForm::kAnyPosition) mark.position = step.take<uint64_t>();
  if (form != MarkForm::kTrue) mark.checksum = form == MarkForm::kAnything ? step.take<uint64_t>() : 0;

  const Verb verb = kind == Kind::kFetch   ? Verb::kLogFetch
                    : kind == Kind::kQuery ? Verb::kLogQuery
                                           : Verb::kLogCommand;
  const Bytes data = kind == Kind::kCopy ? Bytes(fetched_) : Bytes();
  const iovec extent{region_.base, 0};
  Region* const region = &region_;
  Access access{{FrameType::kRequest, verb, kFetch, static_cast<uint8_t>(kind), 0, 0, 0, 1, 0},
                0,
                data.size(),
                {},
                &extent,
                &region};
  access.operands = {epoch, mark.position, mark.checksum,
                     kind == Kind::kFetch ? fetch_bytes : sizeof(fi_rdmo_log_state)};
  if (!run(access, data)) return;
  if (kind == Kind::kFetch) {
    fetched_.assign(runner_.result().begin(), runner_.result().end());
    check_fetched(fetch_bytes, was_sound);
  }
  // A mark's checksum is taken on trust if the log has it there, and a fuzzer can read the log.
  if (was_sound && form != MarkForm::kAnything && log()->tail < 1ULL << 63)
    expect(is_sound(), "a call leaves a sound log sound");
}

bool LogCalls::run(const Access& access, Bytes data) {
  LatestCopies copies;
  CallEnd far_end{CallEnd::Kind::kLoading};
  for (runner_.begin(&copies, data); far_end.kind == CallEnd::Kind::kLoading;)
    far_end = runner_.run(access, false);
  const Blob far_result(runner_.result().begin(), runner_.result().end());
  runner_.begin(nullptr, data);
  const CallEnd end = runner_.run(access, false);
  expect(end.kind == far_end.kind && end.verdict.fault.reason == far_end.verdict.fault.reason &&
             end.verdict.value == far_end.verdict.value &&
             (!end.is_done() || same(far_result, runner_.result())),
         "a worker answers as the target does");
  LocalMemory memory;
  if (end.is_done()) runner_.commit(memory);
  return end.is_done();
}

void LogCalls::check_fetched(size_t asked_bytes, bool was_sound) const {
  const auto* records = reinterpret_cast<const fi_rdmo_records*>(fetched_.data());
  expect(fetched_.size() <= asked_bytes && records->bytes == fetched_.size(), "a fetch fits its buffer");
  const bool compares = was_sound && (log()->flags & FI_RDMO_LOG_CHECKED) != 0;
  fi_rdmo_log_mark mark = records->start;
  size_t count = 0;
  for (fi_rdmo_record record{}, local{}; fi_rdmo_records_next(records, &record); ++count) {
    expect(!compares || (fi_rdmo_log_next(log(), &mark, &local) == 1 && local.len == record.len &&
                         std::memcmp(local.data, record.data, record.len) == 0),
           "a fetch brings what the consumer reads");
  }
  expect(count == records->count, "a fetch brings whole records");
}

}  // namespace rdmo::test::fuzz
