// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/fetcher.hpp"

namespace rdmo {
namespace {

// A CMA call doubles in size for as long as the stream stays silent.
constexpr size_t kFirstCopyBytes = 32 * kKiB;
constexpr size_t kLargestCopyBytes = 8 * kMiB;
// Each buffer takes a system call or a work request, which smaller ones do not repay.
constexpr size_t kWorthwhileBufferBytes = 16 * kKiB;

}  // namespace

void Fetch::on_end(End end) { fetcher_->on_read(*this, end); }

bool Fetcher::expect(Fetch& fetch, const Fetch::Sink& sink, Bytes first) {
  fetch.sink_ = sink;
  fetch.front_ = std::min(sink.skipped + first.size(), sink.buffers.bytes);
  fetch.back_ = sink.buffers.bytes;
  fetch.cursor_ = Cursor(sink.buffers.list, sink.skipped);
  fetch.cursor_.write(first.first(fetch.front_ - sink.skipped));
  if (fetch.missing_bytes() == 0) return true;
  FetchTable& table = fetch.table_;
  if (table.by_id_.find(fetch.id_) != nullptr) {
    table.connection_.reject("two transfers with one id");
  } else {
    table.by_id_.set(fetch.id_, &fetch);
    fetch.fetcher_ = this;
  }
  return false;
}

bool Fetcher::pull(Fetch& fetch, const Fetch::Sink& sink) {
  if (expect(fetch, sink, {})) return true;
  if (!fetch.is_fetching()) return false;
  const Channel::Traits& traits = fetch.table_.connection_.traits();
  const Buffers& buffers = sink.buffers;
  const bool readable = fetch.has_sources() && (buffers.count <= kMaxBuffers ||
                                                buffers.bytes / buffers.count >= kWorthwhileBufferBytes);
  if (readable && traits.rdma) {
    read_next(fetch);
    return false;
  }
  if (readable && traits.cma && sink.any_order) {
    if (fetch.missing_bytes() > context_.settings.stream_above_bytes) {
      start_copying(fetch);
    } else if (copy_back(fetch, fetch.missing_bytes())) {
      cancel(fetch);
      return true;
    }
  }
  ask_for_stream(fetch);
  return false;
}

void Fetcher::ask_for_stream(Fetch& fetch) {
  fetch.table_.connection_.outbox().send(
      PullFrame{.id = fetch.id_, .offset = fetch.front_, .end = fetch.back_});
}

void Fetcher::cancel(Fetch& fetch) noexcept {
  if (std::exchange(fetch.fetcher_, nullptr) == nullptr) return;
  FetchTable& table = fetch.table_;
  if (std::exchange(fetch.reading_, false) && table.connection_.has_channel())
    table.connection_.channel().cancel(fetch);
  fetch.sink_pin_.reset();
  stop_copying(fetch);
  table.by_id_.erase(fetch.id_);
  if (table.by_id_.empty()) table.by_id_.clear();  // An idle peer keeps no large table.
  if (table.body_owner_ == &fetch) table.body_owner_ = nullptr;
}

void Fetcher::finish(Fetch& fetch) {
  cancel(fetch);
  fetch.on_fetched();
}

// ---- By frames. Data for no fetch, or for another offset, is what a stream sent before it heard that the
// fetch was over.

void Fetcher::on_data(FetchTable& table, const DataHeader& header, Bytes data) {
  ++table.arrivals_;
  Fetch* fetch = table.by_id_.find(header.id);
  if (fetch == nullptr || header.offset != fetch->front_ || fetch->reading_) return;
  data = data.first(std::min(data.size(), fetch->missing_bytes()));
  fetch->cursor_.write(data);
  advance(*fetch, data.size());
}

void Fetcher::on_body_header(FetchTable& table, const DataHeader& header) {
  Fetch* fetch = table.by_id_.find(header.id);
  if (fetch != nullptr && header.offset == fetch->front_ && !fetch->reading_) table.body_owner_ = fetch;
}

MutableBytes Fetcher::body_space(FetchTable& table, size_t left) noexcept {
  Fetch* fetch = table.body_owner_;
  return fetch != nullptr ? fetch->cursor_.run(std::min(left, fetch->missing_bytes())) : MutableBytes();
}

void Fetcher::on_body(FetchTable& table, size_t bytes, bool last) {
  ++table.arrivals_;
  Fetch* fetch = last ? std::exchange(table.body_owner_, nullptr) : table.body_owner_;
  if (fetch == nullptr) return;
  fetch->cursor_.advance(bytes);
  advance(*fetch, bytes);
}

void Fetcher::advance(Fetch& fetch, size_t bytes) {
  context_.stats().add(Stat::kStreamBytes, bytes);
  fetch.front_ += bytes;
  if (fetch.missing_bytes() == 0) finish(fetch);
}

// ---- By RDMA

void Fetcher::read_next(Fetch& fetch) {
  Channel& channel = fetch.table_.connection_.channel();
  const Source source = fetch.sources_.at(fetch.front_);
  fetch.kind = RdmaJob::Kind::kRead;
  fetch.local = fetch.cursor_.run(std::min<size_t>(source.length, fetch.missing_bytes()));
  fetch.sink_pin_ = pins_.for_transfer(channel.link(), fetch.sink_.descriptor, fetch.local);
  fetch.pin = fetch.sink_pin_.get();
  fetch.remote_address = source.address;
  fetch.remote_key = source.key;
  channel.start(fetch);
  fetch.reading_ = true;
}

void Fetcher::on_read(Fetch& fetch, RdmaJob::End end) {
  fetch.reading_ = false;
  if (end == RdmaJob::End::kRefused) return ask_for_stream(fetch);
  context_.stats().add(Stat::kRdmaBytes, fetch.local.size());
  fetch.cursor_.advance(fetch.local.size());
  fetch.front_ += fetch.local.size();
  fetch.missing_bytes() == 0 ? finish(fetch) : read_next(fetch);
}

// ---- By CMA

bool Fetcher::copy(const Fetch& fetch, size_t offset, MutableBytes to) {
  while (!to.empty()) {
    const Source source = fetch.sources_.at(offset);
    const size_t bytes = std::min<size_t>(to.size(), source.length);
    if (!fetch.table_.connection_.channel().copy_from_peer(to.first(bytes), source.address)) return false;
    context_.stats().add(Stat::kCmaBytes, bytes);
    to = to.subspan(bytes);
    offset += bytes;
  }
  return true;
}

bool Fetcher::copy_back(Fetch& fetch, size_t bytes) {
  const size_t from = fetch.back_ - bytes;
  Cursor cursor(fetch.sink_.buffers.list, from);
  for (size_t offset = from; offset < fetch.back_;) {
    const MutableBytes run = cursor.run(fetch.back_ - offset);
    if (!copy(fetch, offset, run)) return false;
    cursor.advance(run.size());
    offset += run.size();
  }
  fetch.back_ = from;
  return true;
}

void Fetcher::start_copying(Fetch& fetch) noexcept {
  FetchTable& table = fetch.table_;
  if (table.copying_.empty()) {
    table.copy_bytes_ = kFirstCopyBytes;
    copying_.push_back(table);
  }
  table.copying_.push_back(fetch);
  context_.pending().schedule();
}

void Fetcher::stop_copying(Fetch& fetch) noexcept {
  fetch.copying_hook_.unlink();
  if (fetch.table_.copying_.empty()) fetch.table_.copying_hook_.unlink();
}

unsigned Fetcher::pump() {
  // One copy a round, so that frames are not kept waiting. Connections take turns.
  FetchTable* silent = nullptr;
  for (FetchTable& table : copying_) {
    if (std::exchange(table.arrivals_seen_, table.arrivals_) != table.arrivals_) {
      table.copy_bytes_ = kFirstCopyBytes;
    } else if (silent == nullptr) {
      silent = &table;
    }
  }
  if (silent == nullptr) return 1;
  silent->copying_hook_.unlink();
  copying_.push_back(*silent);
  Fetch& fetch = silent->copying_.front();
  const size_t bytes = std::min(silent->copy_bytes_, fetch.missing_bytes());
  silent->copy_bytes_ = std::min(silent->copy_bytes_ + bytes, kLargestCopyBytes);
  if (!copy_back(fetch, bytes)) {
    stop_copying(fetch);
  } else if (fetch.missing_bytes() == 0) {
    finish(fetch);
  }
  return 1;
}

}  // namespace rdmo
