// SPDX-License-Identifier: BSD-2-Clause
#include "streams.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "process.hpp"

namespace rdmo::test::cuda {
namespace {

constexpr Handle kPerThreadStream = 2;
constexpr Handle kFirstDefaultStream = 0x100;
// No word is torn.
constexpr size_t kCopyUnit = 64;

void check_independence(std::vector<Copy> batch) {
  std::ranges::sort(batch, {}, &Copy::to);
  for (size_t i = 1; i < batch.size(); ++i) {
    if (batch[i - 1].to + batch[i - 1].bytes > batch[i].to)
      return report_misuse("two copies of a batch write the same bytes");
  }
  for (const Copy& reader : batch) {
    const auto above = std::ranges::lower_bound(batch, reader.from + reader.bytes, {}, &Copy::to);
    if (above != batch.begin() && above[-1].to + above[-1].bytes > reader.from)
      return report_misuse("a batch reads bytes that it also writes");
  }
}

// The second half lands first.
bool copy_backwards(const End& to, const End& from, size_t bytes) {
  const size_t half = bytes < 4 * kCopyUnit ? 0 : bytes / 2 - (to.address + bytes / 2) % kCopyUnit;
  return AddressSpace::copy({to.allocation, to.address + half}, {from.allocation, from.address + half},
                            bytes - half) &&
         (half == 0 || AddressSpace::copy(to, from, half));
}

void count_under_way(const End& end, int change) {
  if (end.allocation != nullptr) end.allocation->copies_under_way += change;
}

}  // namespace

uint64_t Streams::draw(uint64_t limit) {
  dice_ = dice_ * 6364136223846793005 + 1442695040888963407;
  return (dice_ >> 33) % limit;
}

Streams::Stream& Streams::stream_at(Handle stream) {
  const auto found = streams_.find(stream);
  require(found != streams_.end() && !found->second.is_destroyed, kInvalidHandle);
  return found->second;
}

Streams::Event& Streams::event_at(Handle event) {
  require(events_.contains(event), kInvalidHandle);
  return events_.at(event);
}

Handle Streams::create_stream(int ordinal, unsigned flags) {
  require(flags <= kNonBlocking);
  require(!strikes(board().stream_creation), kOutOfMemory);
  streams_.emplace(next_handle_, Stream{ordinal, flags != kNonBlocking});
  ++board().streams;
  return next_handle_++;
}

// Its work goes on.
void Streams::destroy_stream(Handle stream) {
  stream_at(stream).is_destroyed = true;
  if (streams_.at(stream).work.empty()) streams_.erase(stream);
  --board().streams;
}

Handle Streams::create_event(int ordinal) {
  require(!strikes(board().event_creation), kOutOfMemory);
  events_.emplace(next_handle_, Event{ordinal});
  ++board().events;
  return next_handle_++;
}

void Streams::destroy_event(Handle event) {
  require(events_.erase(event) != 0, kInvalidHandle);
  --board().events;
}

void Streams::destroy_context(int ordinal) {
  std::erase_if(streams_, [&](const auto& entry) {
    if (entry.second.ordinal != ordinal) return false;
    if (entry.first > kFirstDefaultStream + 1 && !entry.second.is_destroyed) --board().streams;
    return true;
  });
  board().events -=
      std::erase_if(events_, [&](const auto& entry) { return entry.second.ordinal == ordinal; });
  kernels_.erase(ordinal);
}

Handle Streams::resolve(Handle stream, int ordinal) {
  if (stream > kPerThreadStream) return stream;
  return streams_.emplace(kFirstDefaultStream + ordinal, Stream{ordinal, true}).first->first;
}

void Streams::start(Handle stream, const std::vector<Copy>& batch, bool reads_at_once) {
  Stream& queue = stream_at(stream);
  ++board().copy_calls;
  while (board().holds_copies) std::this_thread::yield();
  require(!strikes(board().copy_start), kUnknown);
  Work work{.fails = strikes(board().copy_end)};
  for (const auto& [to, from, bytes] : batch) {
    Piece& piece =
        work.pieces.emplace_back(Piece{memory_.end_at(to, bytes), memory_.end_at(from, bytes), bytes});
    if (piece.to.allocation == nullptr || piece.from.allocation == nullptr) ++board().pageable_copies;
    if (!reads_at_once || !piece.from.is_on_host()) continue;
    const End kept{nullptr, reinterpret_cast<Address>(work.sources.emplace_back(bytes).data())};
    require(AddressSpace::copy(kept, std::exchange(piece.from, kept), bytes));
  }
  check_independence(batch);
  for (const Piece& piece : queue.work.emplace_back(std::move(work)).pieces) {
    count_under_way(piece.to, 1);
    count_under_way(piece.from, 1);
  }
}

void Streams::record(Handle event, Handle stream) {
  Event& marker = event_at(event);
  Stream& queue = stream_at(stream);
  require(marker.ordinal == queue.ordinal, kInvalidHandle);
  require(!strikes(board().event_record), kUnknown);
  marker.result = queue.work.emplace_back(Work{.event = std::make_shared<Result>(kNotReady)}).event;
  marker.stream = stream;
}

void Streams::launch_waiting_kernel(int ordinal, Address address) {
  kernels_[ordinal] = memory_.end_at(address, 1);
}

bool Streams::kernel_waits(int ordinal) {
  if (!kernels_.contains(ordinal)) return false;
  char flag = 0;
  if (AddressSpace::copy({nullptr, reinterpret_cast<Address>(&flag)}, kernels_.at(ordinal), 1) && flag == 0)
    return true;
  kernels_.erase(ordinal);
  return false;
}

void Streams::run(Stream& stream, Work& work) {
  if (work.event != nullptr) *work.event = std::exchange(stream.unreported, kSuccess);
  for (size_t left = work.pieces.size(); left != 0; --left) {
    Piece& piece = work.pieces[left - 1];
    std::swap(piece, work.pieces[draw(left)]);
    count_under_way(piece.to, -1);
    count_under_way(piece.from, -1);
    if (work.fails || !copy_backwards(piece.to, piece.from, piece.bytes)) {
      stream.unreported = kIllegalAddress;
    } else {
      ++(piece.to.is_on_host()     ? board().to_host
         : piece.from.is_on_host() ? board().to_device
                                   : board().on_device);
    }
  }
}

bool Streams::step(Stream& stream) {
  if (stream.work.empty() || (stream.waits_for_default && kernel_waits(stream.ordinal))) return false;
  run(stream, stream.work.front());
  stream.work.pop_front();
  return true;
}

// The first question about new work always comes too early. After that, the stream does what was asked about
// and no more, and at times another stream does a little too.
void Streams::pass_time(Handle stream, const Result* awaited) {
  ++board().polls;
  const auto found = streams_.find(stream);
  if (found == streams_.end() || found->second.work.empty()) return;
  Stream& asked = found->second;
  if (!std::exchange(asked.work.front().was_polled, true)) return;
  if (draw(4) == 0) step(std::next(streams_.begin(), static_cast<long>(draw(streams_.size())))->second);
  while ((awaited == nullptr || *awaited == kNotReady) && step(asked)) {
  }
}

Result Streams::poll_event(Handle event) {
  const Event& marker = event_at(event);
  pass_time(*marker.result == kNotReady ? marker.stream : 0, marker.result.get());
  return *marker.result;
}

Result Streams::poll_stream(Handle stream) {
  Stream& queue = stream_at(stream);
  pass_time(stream, nullptr);
  if (!queue.work.empty() || (stream <= kFirstDefaultStream + 1 && kernel_waits(queue.ordinal)))
    return kNotReady;
  return std::exchange(queue.unreported, kSuccess);
}

bool Streams::drain(int ordinal) {
  for (bool stepped = true; stepped;) {
    stepped = false;
    for (auto& [handle, stream] : streams_) stepped |= stream.ordinal == ordinal && step(stream);
  }
  return !kernel_waits(ordinal);
}

}  // namespace rdmo::test::cuda
