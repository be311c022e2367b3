#include "proto/intakes.hpp"

namespace rdmo {
namespace {

// A copy doubles for as long as the stream stays silent.
constexpr size_t kFirstCopyBytes = 32 * kKiB;
constexpr size_t kLargestCopyBytes = 8 * kMiB;
// Each buffer takes a system call or a work request, which smaller ones do not repay.
constexpr size_t kWorthwhileBufferBytes = 16 * kKiB;

}  // namespace

void Intake::on_end(End end) { owner_->on_read(*this, end); }

bool Intakes::begin(Intake& intake) {
  Connection& connection = *intake.connection;
  if (connection.intakes.find(intake.id) != nullptr) {
    port_.reject(connection, "two transfers with one id");
    return false;
  }
  connection.intakes.set(intake.id, &intake);
  intake.owner_ = this;
  return true;
}

bool Intakes::expect(Intake& intake, Bytes first) {
  intake.front_ = std::min(first.size(), intake.sink.bytes);
  intake.back_ = intake.sink.bytes;
  intake.cursor_ = Cursor(intake.sink.list);
  intake.cursor_.write(first.first(intake.front_));
  if (intake.missing_bytes() == 0) return true;
  (void)begin(intake);
  return false;
}

bool Intakes::pull(Intake& intake) {
  if (expect(intake, {})) return true;
  if (!intake.under_way()) return false;
  const Channel::Traits& traits = intake.connection->traits;
  const bool readable =
      !intake.sources.empty() &&
      (intake.sink.count <= kMaxBuffers || intake.sink.bytes / intake.sink.count >= kWorthwhileBufferBytes);
  if (readable && traits.rdma) {
    read_next(intake);
    return false;
  }
  if (readable && traits.copies && intake.any_order) {
    if (intake.sink.bytes > port_.settings.stream_above_bytes) {
      intake.copy_bytes_ = kFirstCopyBytes;
      copying_.push_back(intake);
      port_.agenda.due = true;
    } else if (copy_back(intake, intake.sink.bytes)) {
      cancel(intake);
      return true;
    }
  }
  ask(intake);
  return false;
}

void Intakes::ask(Intake& intake) {
  intake.connection->outbox.send(PullFrame{.id = intake.id, .offset = intake.front_, .end = intake.back_});
}

void Intakes::cancel(Intake& intake) noexcept {
  if (std::exchange(intake.owner_, nullptr) == nullptr) return;
  Connection& connection = *intake.connection;
  if (std::exchange(intake.reading_, false) && connection.outbox.channel() != nullptr)
    connection.channel().cancel(intake);
  intake.sink_pin_.reset();
  intake.copying_hook.unlink();
  connection.intakes.erase(intake.id);
  if (connection.intakes.empty()) connection.intakes.clear();  // An idle peer keeps no large table.
  if (connection.body_intake == &intake) connection.body_intake = nullptr;
}

void Intakes::finish(Intake& intake) {
  cancel(intake);
  intake.on_taken();
}

// ---- By frames. Data for no intake, or for another offset, is what a stream sent before it heard that it
// was over.

void Intakes::on_data(Connection& connection, const DataHeader& header, Bytes data) {
  connection.fed = true;
  Intake* intake = connection.intakes.find(header.id);
  if (intake == nullptr || header.offset != intake->front_ || intake->reading_) return;
  data = data.first(std::min(data.size(), intake->missing_bytes()));
  intake->cursor_.write(data);
  advance(*intake, data.size());
}

void Intakes::on_body_header(Connection& connection, const DataHeader& header) {
  Intake* intake = connection.intakes.find(header.id);
  if (intake != nullptr && header.offset == intake->front_ && !intake->reading_)
    connection.body_intake = intake;
}

MutableBytes Intakes::body_space(Intake& intake, size_t left) noexcept {
  return intake.cursor_.run(std::min(left, intake.missing_bytes()));
}

void Intakes::on_body(Intake& intake, size_t bytes) {
  intake.cursor_.advance(bytes);
  advance(intake, bytes);
}

void Intakes::advance(Intake& intake, size_t bytes) {
  port_.stats.add(Stat::kStreamBytes, bytes);
  intake.front_ += bytes;
  if (intake.missing_bytes() == 0) finish(intake);
}

// ---- By RDMA

void Intakes::read_next(Intake& intake) {
  Channel& channel = intake.connection->channel();
  const Source source = intake.sources.at(intake.front_);
  intake.kind = RdmaJob::Kind::kRead;
  intake.local = intake.cursor_.run(std::min<size_t>(source.length, intake.missing_bytes()));
  intake.sink_pin_ = port_.pins.for_transfer(channel.link(), intake.descriptor, intake.local);
  intake.pin = intake.sink_pin_.get();
  intake.remote_address = source.address;
  intake.remote_key = source.key;
  channel.start(intake);
  intake.reading_ = true;
}

void Intakes::on_read(Intake& intake, RdmaJob::End end) {
  intake.reading_ = false;
  if (end == RdmaJob::End::kRefused) return ask(intake);
  port_.stats.add(Stat::kRdmaBytes, intake.local.size());
  intake.cursor_.advance(intake.local.size());
  intake.front_ += intake.local.size();
  intake.missing_bytes() == 0 ? finish(intake) : read_next(intake);
}

// ---- By CMA

bool Intakes::copy(const Intake& intake, size_t offset, MutableBytes to) {
  while (!to.empty()) {
    const Source source = intake.sources.at(offset);
    const size_t bytes = std::min<size_t>(to.size(), source.length);
    if (!intake.connection->channel().copy_from_peer(to.first(bytes), source.address)) return false;
    port_.stats.add(Stat::kCmaBytes, bytes);
    to = to.subspan(bytes);
    offset += bytes;
  }
  return true;
}

bool Intakes::copy_back(Intake& intake, size_t bytes) {
  const size_t from = intake.back_ - bytes;
  Cursor cursor(intake.sink.list, from);
  for (size_t offset = from; offset < intake.back_;) {
    const MutableBytes run = cursor.run(intake.back_ - offset);
    if (!copy(intake, offset, run)) return false;
    cursor.advance(run.size());
    offset += run.size();
  }
  intake.back_ = from;
  return true;
}

unsigned Intakes::pump() {
  // One copy a round, so that frames and other peers are not kept waiting.
  Intake* chosen = nullptr;
  for (Intake& intake : copying_) {
    if (intake.connection->fed) {
      intake.copy_bytes_ = kFirstCopyBytes;
    } else if (chosen == nullptr) {
      chosen = &intake;
    }
  }
  for (Intake& intake : copying_) intake.connection->fed = false;
  if (chosen == nullptr) return 1;
  if (!copy_back(*chosen, std::min(chosen->copy_bytes_, chosen->missing_bytes()))) {
    chosen->copying_hook.unlink();
  } else if (chosen->missing_bytes() == 0) {
    finish(*chosen);
  } else {
    chosen->copy_bytes_ = std::min(2 * chosen->copy_bytes_, kLargestCopyBytes);
  }
  return 1;
}

}  // namespace rdmo
