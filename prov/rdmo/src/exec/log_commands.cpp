// SPDX-License-Identifier: BSD-2-Clause
#include "exec/log_commands.hpp"

namespace rdmo {
namespace {

// A fetch takes no more, unless its first record is larger.
constexpr size_t kFetchBytes = kMiB;
constexpr size_t kWalkAheadBytes = 64 * kKiB;

// Calls `visit` with each record of a fetch's result, while it returns true. False if that is malformed.
bool for_each_fetched(Bytes data, auto visit) {
  fi_rdmo_records header{};
  const size_t bytes = data.size();
  if (!take(data, header) || header.bytes != bytes) return false;
  for (fi_rdmo_record record{}; !data.empty(); data = data.subspan(round_up(record.len, sizeof(uint64_t)))) {
    if (data.size() < FI_RDMO_RECORD_HEAD_ || data.size() % sizeof(uint64_t) != 0) return false;
    std::memcpy(&record, data.data(), FI_RDMO_RECORD_HEAD_);
    data = data.subspan(FI_RDMO_RECORD_HEAD_);
    if (record.len > data.size()) return false;
    record.data = data.data();
    if (!visit(record)) break;
  }
  return true;
}

}  // namespace

void LogCommands::begin() noexcept {
  has_mark_ = false;
  walked_ = 0;
  records_ = {};
}

CallEnd LogCommands::run(const Access& access, Bytes data, bool may_wait) {
  if (!has_mark_) {
    if (const CallEnd end = open(access); !end.is_done()) return end;
  }
  if (access.header.verb == Verb::kLogFetch) return fetch(access.operands, may_wait);
  const CallEnd end = access.header.verb == Verb::kLogCommand ? command(access, data) : CallEnd{};
  const Bytes state = bytes_of(records_.log).first(access.result_bytes());
  if (end.is_done()) result_.assign(state.begin(), state.end());
  return end;
}

// ---- Reading

// Finds the log's state. Its header and its last trailer are readable afterwards.
CallEnd LogCommands::open(const Access& access) {
  region_ = access.regions[0];
  auto* at = static_cast<std::byte*>(access.extents[0].iov_base);
  if (const CallEnd end = open_log(log_, memory_, *region_, at, access.header.writes()); !end.is_done())
    return end;
  view_ = log_.view();
  view_.bytes = bytes_at;
  view_.context = this;
  ahead_bytes_ = 0;
  rdmo_trailer last{};
  if (const int error = rdmo_log_trailer(&view_, view_.tail, &last))
    return error == -FI_EAGAIN ? unreadable_ : CallEnd::refusal(Reason::kLogDamaged);
  fi_rdmo_log_state& state = records_.log;
  state = {0, view_.head, view_.tail, 0, last.epoch, last.checksum, view_.capacity, view_.flags, 0};
  const Words words(memory_, at);
  is_in_file_ = log_.has(FI_RDMO_LOG_CHECKED) && words.is_in_file();
  if (!log_.has(FI_RDMO_LOG_CHECKED)) return {};
  state.epoch = words[Words::kEpoch];
  state.durable = is_in_file_ ? std::min(words[Words::kDurable], view_.tail) : 0;
  state.closed = words[Words::kClosed] != 0 ? 1 : 0;
  return {};
}

const void* LogCommands::bytes_at(void* self, uint64_t offset, uint64_t count) noexcept {
  auto& commands = *static_cast<LogCommands*>(self);
  const rdmo_log_view& log = commands.view_;
  const uint64_t tail = fi_rdmo_log_offset_(log.capacity, log.tail);
  const uint64_t written = offset < tail ? tail : log.capacity;
  const size_t ahead = std::min(commands.ahead_bytes_, written - std::min(written, offset + count));
  const std::byte* at = commands.log_.data() + offset;
  try {
    commands.unreadable_ = CallEnd::of(commands.memory_.reach(*commands.region_, at, count, ahead));
    return commands.unreadable_.is_done() ? commands.memory_.view(at, count) : nullptr;
  } catch (const std::bad_alloc&) {
    commands.unreadable_ = CallEnd::refusal(Reason::kNoMemory);
    return nullptr;
  }
}

// For an error of log_records.h.
CallEnd LogCommands::end_with(int error) {
  switch (-error) {
    case FI_EAGAIN:
      return unreadable_;
    case FI_RDMO_ERELEASED:
      return CallEnd::refusal(Reason::kReleased, view_.head);
    case FI_RDMO_EDIVERGED:
      return CallEnd::refusal(Reason::kDiverged, view_.tail);
    case FI_RDMO_ENORECORD:
      return CallEnd::refusal(Reason::kNoRecord, view_.tail);
    case FI_ETOOSMALL:
      return CallEnd::refusal(Reason::kResultTooSmall, needed_bytes_);
    default:
      return CallEnd::refusal(Reason::kRecordDamaged, has_mark_ ? records_.end.position : walked_);
  }
}

CallEnd LogCommands::seek(const Operands& operands) {
  records_.end = {operands.position, operands.checksum};
  if (!log_.has(FI_RDMO_LOG_CHECKED)) ahead_bytes_ = std::max(ahead_bytes_, kWalkAheadBytes);
  const int error = rdmo_log_seek(&view_, &records_.end, &walked_);
  return error != 0 ? end_with(error) : CallEnd{};
}

// Adds a record to the result, if that then has at most so many bytes. Returns as rdmo_log_step.
int LogCommands::fetch_one(const rdmo_log_view& log, size_t most_bytes) {
  const size_t start = result_.size() + FI_RDMO_RECORD_HEAD_;
  const size_t room = (most_bytes - std::min(most_bytes, start)) & ~size_t{7};
  fi_rdmo_log_mark mark = records_.end;
  fi_rdmo_record record{};
  ahead_bytes_ = std::min(room, kFetchBytes);
  const int found = rdmo_log_step(&log, &mark, room, &record);
  needed_bytes_ = start + round_up(record.len, sizeof(uint64_t));
  if (found != 1) return found;
  if (start > most_bytes) return -FI_ETOOSMALL;
  const auto* head = reinterpret_cast<const std::byte*>(&record);
  const auto* data = static_cast<const std::byte*>(record.data);
  result_.insert(result_.end(), head, head + FI_RDMO_RECORD_HEAD_);
  result_.insert(result_.end(), data, data + record.len);
  result_.resize(needed_bytes_);
  records_.end = mark;
  ++records_.count;
  return 1;
}

CallEnd LogCommands::fetch(const Operands& operands, bool may_wait) {
  const bool durable_only = (operands.epoch >> 32 & FI_RDMO_FETCH_DURABLE) != 0;
  const size_t usual_bytes = std::min<size_t>(operands.result_bytes, kFetchBytes);
  if (!has_mark_) {
    if (durable_only && !is_in_file_) return CallEnd::refusal(Reason::kNotDurable);
    ahead_bytes_ = usual_bytes;
    if (const CallEnd end = seek(operands); !end.is_done()) return end;
    has_mark_ = true;
    records_.start = records_.end;
    result_.resize(sizeof records_);
  }
  rdmo_log_view log = view_;
  if (durable_only) log.tail = records_.log.durable;
  int found = 1;
  while (found == 1) {
    const bool may_be_large = records_.count == 0 && log_.has(FI_RDMO_LOG_FRAMED);
    found = fetch_one(log, may_be_large ? operands.result_bytes : usual_bytes);
  }
  // What stops a later record is for the next fetch to report.
  const bool is_loading = found == -FI_EAGAIN && unreadable_.kind == CallEnd::Kind::kLoading;
  if (found < 0 && (records_.count == 0 || is_loading)) return end_with(found);
  const bool has_ended = records_.log.closed != 0 && records_.end.position == view_.tail;
  if (records_.count == 0 && may_wait && !has_ended) return {CallEnd::Kind::kNoRecords};
  records_.bytes = result_.size();
  store(result_.data(), records_);
  return {};
}

// ---- Changing

CallEnd LogCommands::command(const Access& access, Bytes data) {
  const auto command = static_cast<LogCommand>(access.header.op);
  if (command == LogCommand::kRelease) return release(access.operands);
  if (!log_.has(FI_RDMO_LOG_CHECKED)) return CallEnd::refusal(Reason::kNotChecked);
  if (command == LogCommand::kClaim) return claim(access.operands.epoch);
  if (command == LogCommand::kCopy) return copy(access.operands, data);
  return command == LogCommand::kClose ? close(access.operands.epoch) : truncate(access.operands);
}

// The call is answered only after a sync, so its result can speak of that.
void LogCommands::on_synced() noexcept { records_.log.durable = is_in_file_ ? records_.log.tail : 0; }

CallEnd LogCommands::claim(uint64_t epoch) {
  const Words words(memory_, log_.address());
  const uint64_t held = records_.log.epoch;
  if (epoch == FI_RDMO_NEXT_EPOCH) epoch = held + 1;
  if (epoch <= held || epoch == FI_RDMO_NEXT_EPOCH) return CallEnd::refusal(Reason::kStaleEpoch, held);
  if (const Verdict verdict = words.check_storage(*region_); !verdict.ok()) return CallEnd::of(verdict);
  if (is_in_file_) cut_unpublished();
  words.set(Words::kEpoch, epoch);
  records_.log.epoch = epoch;
  on_synced();
  return {};
}

// An executor or a sender that dies within a run of appends leaves whole records behind the tail. They are
// wiped like truncated ones, or a loss of power could bring them back in place of the new holder's.
void LogCommands::cut_unpublished() {
  const Words words(memory_, log_.address());
  rdmo_log_view room = view_;
  room.tail = log_.end_of_room();
  fi_rdmo_log_mark end{view_.tail, records_.log.checksum};
  for (fi_rdmo_record record{}; rdmo_log_step(&room, &end, UINT64_MAX, &record) == 1;) continue;
  if (end.position <= std::max(view_.tail, words[Words::kCutEnd])) return;
  words.set(Words::kTruncations, words[Words::kTruncations] + 1);
  words.set(Words::kCutEnd, end.position);
}

CallEnd LogCommands::close(uint64_t epoch) {
  const Words words(memory_, log_.address());
  if (const Verdict verdict = words.check_holder(*region_, epoch); !verdict.ok()) return CallEnd::of(verdict);
  words.set(Words::kClosed, 1);
  records_.log.closed = 1;
  on_synced();
  return {};
}

// The executor may die after any of the stores, and the log is then sound. LogKeeper does the rest in a file.
CallEnd LogCommands::truncate(const Operands& operands) {
  const Words words(memory_, log_.address());
  if (const Verdict verdict = words.check_holder(*region_, operands.epoch); !verdict.ok())
    return CallEnd::of(verdict);
  if (const Verdict verdict = words.check_open(); !verdict.ok()) return CallEnd::of(verdict);
  if (const CallEnd end = seek(operands); !end.is_done()) return end;
  const uint64_t position = records_.end.position;
  rdmo_trailer last{};
  if (const int error = rdmo_log_trailer(&view_, position, &last)) return end_with(error);
  if (position != view_.tail) {
    const uint64_t cut_end = std::max(words[Words::kCutEnd], view_.tail);
    // Outside a file nothing wipes the records. The 0 has fi_rdmo_log_open do that.
    const uint64_t durable = is_in_file_ ? std::min(words[Words::kDurable], position) : 0;
    words.set(Words::kTruncations, words[Words::kTruncations] + 1);
    words.set(Words::kDurable, durable);
    if (is_in_file_) words.set(Words::kCutEnd, cut_end);
    words.set(Words::kTail, position);
  }
  records_.log.tail = position;
  records_.log.last_epoch = last.epoch;
  records_.log.checksum = last.checksum;
  on_synced();
  return {};
}

CallEnd LogCommands::release(const Operands& operands) {
  if (operands.position <= view_.head) return {};
  if (const CallEnd end = seek(operands); !end.is_done()) return end;
  records_.log.head = records_.end.position;
  Words(memory_, log_.address()).set(Words::kHead, records_.log.head);
  return {};
}

// Each record is put afresh, and has to get the checksum that it had where it came from.
CallEnd LogCommands::copy(const Operands& operands, Bytes data) {
  if (const Verdict verdict = log_.admit(memory_, *region_, operands); !verdict.ok())
    return CallEnd::of(verdict);
  if (operands.checksum != log_.checksum()) return CallEnd::refusal(Reason::kDiverged, view_.tail);
  Reason reason = Reason::kNone;
  const bool sound = for_each_fetched(data, [&](const fi_rdmo_record& record) {
    reason = record.epoch > operands.epoch ? Reason::kStaleEpoch : log_.plan(record.len);
    return reason == Reason::kNone || reason == Reason::kLogFull;
  });
  if (!sound) return CallEnd::refusal(Reason::kRecordDamaged, view_.tail);
  if (reason == Reason::kLogFull) return CallEnd::of(log_.when_full(0));
  if (reason == Reason::kNone) reason = log_.populate(*region_);
  if (reason != Reason::kNone)
    return CallEnd::refusal(reason, reason == Reason::kStaleEpoch ? operands.epoch : 0);
  uint64_t position = 0;
  for_each_fetched(data, [&](const fi_rdmo_record& record) {
    auto fill = [&](std::byte* at, size_t bytes) {
      memory_.write(at, {static_cast<const std::byte*>(record.data), bytes});
      return true;
    };
    log_.set_epoch(record.epoch);
    (void)log_.put(memory_, record.len, fill, position);
    if (log_.checksum() != record.end.checksum) reason = Reason::kRecordDamaged;
    if (log_.tail() != record.end.position) reason = Reason::kDiverged;
    records_.log.last_epoch = record.epoch;
    return reason == Reason::kNone;
  });
  if (reason != Reason::kNone)
    return CallEnd::refusal(reason, reason == Reason::kDiverged ? view_.tail : position);
  log_.publish(memory_);
  records_.log.tail = log_.tail();
  records_.log.checksum = log_.checksum();
  return {};
}

}  // namespace rdmo
