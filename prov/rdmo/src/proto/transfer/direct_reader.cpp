// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/direct_reader.hpp"

namespace rdmo {
namespace {

// So much keeps the sender busy, and is wasted if the log turns out to be full.
constexpr size_t kAheadBytes = 2 * kMiB;
// Other frames, and the rest of streams that CMA has overtaken.
constexpr size_t kSpareFrames = 512;

}  // namespace

// Outside a round, as when a region closes, no frame may be delivered.
bool DirectReader::wants_more(const FetchTable& table) const noexcept {
  return context_.pending().in_round() && (table.asked_bytes_ <= kAheadBytes / 2 || table.asked_.empty() ||
                                           &table.asked_.front() == &table.asked_.back());
}

bool DirectReader::ask_ahead(Fetch& fetch, size_t bytes) {
  FetchTable& table = fetch.table_;
  if (fetch.asked_hook_.is_linked()) return true;
  fetch.plan_ = table.meter_.plan(context_.settings, bytes, fetch.sources_);
  if (fetch.plan_.method == CopyMethod::kCma) return false;
  if (!table.asked_hook_.is_linked()) {
    tables_.push_back(table);
    table.watch_.restart();
  }
  table.asked_.push_back(fetch);
  table.asked_bytes_ += fetch.asked_bytes_ = bytes;
  table.connection_.outbox().send(PullFrame{.id = fetch.id_, .offset = 0, .end = bytes});
  return table.asked_bytes_ < kAheadBytes || &table.asked_.front() == &fetch;
}

void DirectReader::end_round() {
  while (!tables_.empty()) {
    FetchTable& table = tables_.front();
    tables_.pop_front();
    table.asked_.clear();
    table.asked_bytes_ = 0;
    table.connection_.channel().deliver_deferred();
  }
}

DirectReader::Runs::Runs(DirectReader& reader, Fetch& fetch, size_t bytes) noexcept
    : reader_(reader),
      fetch_(fetch),
      table_(fetch.table_),
      channel_(table_.connection_.channel()),
      streams_(fetch.asked_hook_.is_linked()),
      frames_left_(bytes / kSegmentBytes + kSpareFrames) {
  if (streams_) {
    plan_ = fetch.plan_;
    fetch.asked_hook_.unlink();
    table_.asked_bytes_ -= fetch.asked_bytes_;
  } else {
    plan_ = {table_.meter_.plan(reader.context_.settings, bytes, fetch.sources_).choice, CopyMethod::kCma};
    if (plan_.choice != nullptr) plan_.choice->on_source(fetch.sources_.at(0).address);
  }
}

DirectReader::Runs::~Runs() {
  if (!segment_.empty()) channel_.drop_frame();
}

// False if none of ours has come.
bool DirectReader::Runs::next_segment() {
  while (streams_) {
    Bytes frame = channel_.peek_frame();
    if (frame.empty()) return false;
    streams_ = --frames_left_ != 0;
    if (!streams_) return false;
    DataHeader header{};
    // Data that nobody asked for may belong to a message whose beginning we have deferred.
    const bool asked_for =
        take(frame, header) && header.type == FrameType::kData && header.flags == kAskedFor;
    if (!asked_for || table_.by_id_.find(header.id) != nullptr) {
      streams_ = channel_.defer_frame();
      continue;
    }
    ++table_.arrivals_;
    table_.watch_.restart();
    if (header.id == fetch_.id_ && !frame.empty() && header.offset <= kMaxTransferBytes) {
      segment_ = frame;
      segment_offset_ = header.offset;
      return true;
    }
    streams_ =
        std::ranges::none_of(table_.asked_, [&](const Fetch& later) { return later.id_ == header.id; });
    if (streams_) channel_.drop_frame();
  }
  return false;
}

bool DirectReader::Runs::copy(size_t from, size_t to, std::byte* at) {
  return table_.meter_.measure(plan_, to - from, [&] {
    return reader_.fetcher_.copy(fetch_, from, {at, to - from});
  });
}

bool DirectReader::Runs::operator()(std::byte* at, size_t bytes) {
  const size_t start = std::exchange(offset_, offset_ + bytes);
  const auto place = [&](size_t offset) { return at + (offset - start); };
  // [front, back) is missing.
  for (size_t front = start, back = offset_; front != back;) {
    if (segment_.empty() && !next_segment()) {
      if (streams_ && !table_.watch_.is_overdue()) continue;
      const size_t from = streams_ ? back - table_.watch_.take_bytes(back - front) : front;
      if (!copy(from, back, place(from))) return false;
      back = from;
    } else if (segment_offset_ > front) {
      const size_t to = std::min(segment_offset_, back);
      if (!copy(front, to, place(front))) return false;
      front = to;
    } else {
      const size_t end = segment_offset_ + segment_.size();
      if (const size_t to = std::min(end, back); to > front) {
        table_.meter_.measure(plan_, to - front, [&] {
          table_.connection_.copier().copy(place(front),
                                           segment_.subspan(front - segment_offset_, to - front));
          return true;
        });
        reader_.context_.stats().add(Stat::kStreamBytes, to - front);
        front = to;
      }
      if (end > front) continue;
      segment_ = {};
      channel_.drop_frame();
    }
  }
  return true;
}

}  // namespace rdmo
