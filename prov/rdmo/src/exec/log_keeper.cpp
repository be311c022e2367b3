// SPDX-License-Identifier: BSD-2-Clause
#include "exec/log_keeper.hpp"

namespace rdmo {
namespace {

constexpr size_t kWipedAtOnce = kMiB;

}  // namespace

bool LogKeeper::open() noexcept {
  if (!region_.starts_file || region_.length < sizeof(fi_rdmo_log) ||
      !region_.populate({region_.base, sizeof(fi_rdmo_log)}, false))
    return false;
  return log_.open(memory_, region_.base, region_.length) == Reason::kNone && log_.has(FI_RDMO_LOG_CHECKED) &&
         Words(memory_, region_.base)[Words::kStorage] == FI_RDMO_LOG_IN_FILE_;
}

bool LogKeeper::wipe_some() noexcept {
  if (!wiping_) return false;
  const Words words(memory_, region_.base);
  if (!open() || words[Words::kTruncations] != wiping_ || words[Words::kCutEnd] == 0) {
    wiping_.reset();
    return false;
  }
  const uint64_t capacity = log_.view().capacity;
  const uint64_t end = std::min(words[Words::kCutEnd], log_.end_of_room());
  if (wiped_ >= end) return false;
  const uint64_t offset = fi_rdmo_log_offset_(capacity, wiped_);
  const MutableBytes part(log_.data() + offset, std::min({end - wiped_, capacity - offset, kWipedAtOnce}));
  if (!region_.populate(part, true)) {
    after_failure();
    return false;
  }
  std::memset(part.data(), 0, part.size());
  wiped_ += part.size();
  return wiped_ < end;
}

void LogKeeper::before_sync() noexcept {
  before_.reset();
  if (!open()) return;
  const Words words(memory_, region_.base);
  before_ = {words[Words::kTruncations], log_.tail(), std::min(log_.view().head, words[Words::kDurable]),
             words[Words::kCutEnd] != 0, wiping_.has_value()};
}

bool LogKeeper::after_sync() noexcept {
  if (!open()) return false;
  const Words words(memory_, region_.base);
  if (before_ && before_->truncations == words[Words::kTruncations]) {
    if (before_->tail > words[Words::kDurable]) words.set(Words::kDurable, before_->tail);
    if (before_->reusable > words[Words::kReusable]) words.set(Words::kReusable, before_->reusable);
    if (before_->is_wiped) {
      words.set(Words::kCutEnd, 0);
      wiping_.reset();
    } else if (before_->is_cut) {
      wiping_ = before_->truncations;
      wiped_ = before_->tail;
    }
  }
  return words[Words::kCutEnd] != 0;
}

void LogKeeper::after_failure() noexcept {
  if (open()) Words(memory_, region_.base).set(Words::kStorage, FI_RDMO_LOG_SYNC_FAILED_);
}

}  // namespace rdmo
