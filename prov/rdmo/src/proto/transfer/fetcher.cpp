// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transfer/fetcher.hpp"

namespace rdmo {
namespace {

// Each buffer takes a system call or a work request, which smaller ones do not repay.
constexpr size_t kWorthwhileBufferBytes = 16 * kKiB;

}  // namespace

void Fetch::on_end(End end) { fetcher_->on_read(*this, end); }

// True if nothing is missing once the first `arrived` bytes are written.
bool Fetcher::begin(Fetch& fetch, const Fetch::Sink& sink, size_t arrived) {
  FetchTable& table = fetch.table_;
  fetch.sink_ = sink;
  fetch.plan_ = {};
  fetch.takes_handles_ = false;
  if (table.connection_.traits().cma && sink.any_order && sink.flow == nullptr)
    fetch.plan_ = table.meter_.plan(context_.settings, sink.buffers.bytes - sink.skipped, fetch.sources_);
  fetch.front_ = std::min(sink.skipped + arrived, sink.buffers.bytes);
  fetch.back_ = sink.buffers.bytes;
  fetch.cursor_ = Cursor(sink.buffers.list, sink.skipped);
  if (fetch.missing_bytes() == 0) return true;
  if (table.by_id_.find(fetch.id_) != nullptr) {
    table.connection_.reject("two transfers with one id");
  } else {
    table.by_id_.set(fetch.id_, &fetch);
    fetch.fetcher_ = this;
  }
  return false;
}

// The cursor stands at `offset`.
void Fetcher::put(Fetch& fetch, size_t offset, Bytes data) noexcept {
  if (fetch.sink_.flow != nullptr) return fetch.sink_.flow->write(offset, data);
  fetch.table_.connection_.copier().write(fetch.cursor_, data);
}

bool Fetcher::expect(Fetch& fetch, const Fetch::Sink& sink, Bytes first) {
  const bool whole = begin(fetch, sink, first.size());
  fetch.plan_.method = CopyMethod::kStream;
  first = first.first(fetch.front_ - sink.skipped);
  fetch.table_.meter_.measure(fetch.plan_, first.size(), [&] {
    put(fetch, sink.skipped, first);
    return true;
  });
  return whole;
}

bool Fetcher::take_offer(Fetch& fetch, const Fetch::Sink& sink) {
  Channel& channel = fetch.table_.connection_.channel();
  const uint64_t offer = ++fetch.table_.offers_;
  if (begin(fetch, sink, 0)) {
    (void)channel.take_offer(offer);
    return true;
  }
  // A device could land what was read of a withdrawn offer after the stream's data.
  if (fetch.is_fetching() && sink.flow == nullptr && channel.is_on_offer(offer) && copy_whole(fetch) &&
      channel.take_offer(offer)) {
    cancel(fetch);
    return true;
  }
  fetch.back_ = sink.buffers.bytes;
  fetch.plan_.method = CopyMethod::kStream;
  return false;
}

bool Fetcher::pull(Fetch& fetch, const Fetch::Sink& sink) {
  if (begin(fetch, sink, 0)) return true;
  if (!fetch.is_fetching()) return false;
  if (sink.flow != nullptr) {
    pull_to_device(fetch);
    return false;
  }
  const Channel::Traits& traits = fetch.table_.connection_.traits();
  const Buffers& buffers = sink.buffers;
  const bool readable = fetch.has_sources() && (buffers.count <= kMaxBuffers ||
                                                buffers.bytes / buffers.count >= kWorthwhileBufferBytes);
  if (readable && traits.rdma) {
    read_next(fetch);
    return false;
  }
  if (readable && traits.cma && sink.any_order) {
    const bool worth_a_pull =
        fetch.plan_.choice != nullptr || fetch.missing_bytes() > StreamWatch::kFirstBytes;
    if (fetch.plan_.method == CopyMethod::kStream && worth_a_pull) {
      start_copying(fetch);
    } else if (copy_whole(fetch)) {
      cancel(fetch);
      return true;
    }
  } else {
    fetch.plan_ = {};
  }
  ask_for_stream(fetch);
  return false;
}

void Fetcher::ask_for_stream(Fetch& fetch) {
  fetch.pieces_.reset();
  fetch.table_.connection_.outbox().send(
      PullFrame{.takes_handles = static_cast<uint8_t>(fetch.takes_handles_),
                .id = fetch.id_,
                .offset = fetch.front_,
                .end = fetch.back_});
}

void Fetcher::cancel(Fetch& fetch) noexcept {
  if (std::exchange(fetch.fetcher_, nullptr) == nullptr) return;
  FetchTable& table = fetch.table_;
  if (std::exchange(fetch.reading_, false) && table.connection_.has_channel())
    table.connection_.channel().cancel(fetch);
  if (fetch.sink_.flow != nullptr) (void)fetch.sink_.flow->finish();
  fetch.sink_pin_.reset();
  fetch.pieces_.reset();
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
  table.meter_.measure(fetch->plan_, data.size(), [&] {
    put(*fetch, fetch->front_, data);
    return true;
  });
  advance(*fetch, data.size());
}

void Fetcher::on_body_header(FetchTable& table, const DataHeader& header) {
  Fetch* fetch = table.by_id_.find(header.id);
  if (fetch != nullptr && header.offset == fetch->front_ && !fetch->reading_) table.body_owner_ = fetch;
}

MutableBytes Fetcher::body_space(FetchTable& table, size_t left) noexcept {
  Fetch* fetch = table.body_owner_;
  if (fetch == nullptr) return {};
  left = std::min(left, fetch->missing_bytes());
  return fetch->sink_.flow != nullptr ? fetch->sink_.flow->room(left) : fetch->cursor_.run(left);
}

void Fetcher::on_body(FetchTable& table, size_t bytes, bool last) {
  ++table.arrivals_;
  Fetch* fetch = last ? std::exchange(table.body_owner_, nullptr) : table.body_owner_;
  if (fetch == nullptr) return;
  bytes = std::min(bytes, fetch->missing_bytes());  // Without room, the link has dropped all that it had.
  fetch->sink_.flow != nullptr ? fetch->sink_.flow->land(fetch->front_, bytes)
                               : fetch->cursor_.advance(bytes);
  advance(*fetch, bytes);
}

void Fetcher::advance(Fetch& fetch, size_t bytes) {
  context_.stats().add(Stat::kStreamBytes, bytes);
  fetch.front_ += bytes;
  if (fetch.missing_bytes() == 0) finish(fetch);
}

// ---- By RDMA

// Empty until on_lent.
std::optional<Source> Fetcher::next_piece(Fetch& fetch) {
  if (!fetch.pieces_) fetch.pieces_ = std::make_unique<LentPieces>();
  const std::optional<Source> piece = fetch.pieces_->at(fetch.front_);
  const uint64_t wanted = fetch.front_ + (piece ? piece->length : 0);
  if (wanted < fetch.back_ && fetch.pieces_->ask(wanted)) {
    Outbox& outbox = fetch.table_.connection_.outbox();
    outbox.allow_frame();
    outbox.send(LendFrame{.type = FrameType::kLendQuery, .id = fetch.id_, .offset = wanted});
  }
  return piece;
}

void Fetcher::on_lent(FetchTable& table, const LendFrame& lent) {
  ++table.arrivals_;
  Fetch* fetch = table.by_id_.find(lent.id);
  if (fetch == nullptr || !fetch->pieces_ || !fetch->pieces_->take(lent)) return;
  if (lent.piece.length == 0) fetch->sources_ = {};
  if (!fetch->reading_) read_next(*fetch);
}

void Fetcher::read_next(Fetch& fetch) {
  if (!fetch.has_sources()) return ask_for_stream(fetch);
  Channel& channel = fetch.table_.connection_.channel();
  Source source = fetch.sources_.at(fetch.front_);
  if (source.key == kLentInPieces) {
    const std::optional<Source> piece = next_piece(fetch);
    if (!piece) return;
    source = *piece;
  }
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
  if (fetch.sink_.flow != nullptr) return copy_back_to_device(fetch, bytes);
  const size_t from = fetch.back_ - bytes;
  Cursor cursor(fetch.sink_.buffers.list, from);
  return fetch.table_.meter_.measure(fetch.plan_, bytes, [&] {
    for (size_t offset = from; offset < fetch.back_;) {
      const MutableBytes run = cursor.run(fetch.back_ - offset);
      if (!copy(fetch, offset, run)) return false;
      cursor.advance(run.size());
      offset += run.size();
    }
    fetch.back_ = from;
    return true;
  });
}

bool Fetcher::copy_whole(Fetch& fetch) {
  fetch.plan_.method = CopyMethod::kCma;
  if (fetch.plan_.choice != nullptr) fetch.plan_.choice->on_source(fetch.sources_.at(fetch.front_).address);
  return copy_back(fetch, fetch.missing_bytes());
}

void Fetcher::start_copying(Fetch& fetch) noexcept {
  FetchTable& table = fetch.table_;
  if (table.copying_.empty()) {
    table.watch_.restart();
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
      table.watch_.restart();
    } else if (silent == nullptr && table.watch_.is_overdue()) {
      silent = &table;
    }
  }
  if (silent == nullptr) return 1;
  silent->copying_hook_.unlink();
  copying_.push_back(*silent);
  Fetch& fetch = silent->copying_.front();
  if (!copy_back(fetch, silent->watch_.take_bytes(fetch.missing_bytes()))) {
    stop_copying(fetch);
  } else if (fetch.missing_bytes() == 0) {
    finish(fetch);
  }
  return 1;
}

}  // namespace rdmo
