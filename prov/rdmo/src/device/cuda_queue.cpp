// SPDX-License-Identifier: BSD-2-Clause
#include "device/cuda_queue.hpp"

#include <algorithm>
#include <vector>

#include "device/staging_pages.hpp"
#include "os/log.hpp"

namespace rdmo::device::cuda {
namespace {

Context context_for(const Copy& copy) noexcept {
  const auto* to = static_cast<const GpuMemory*>(copy.to.memory);
  const auto* from = static_cast<const GpuMemory*>(copy.from.memory);
  return (to == nullptr || (from != nullptr && from->is_mapped()) ? from : to)->context();
}

// One context's share of a batch, in the driver's form, with adjacent copies joined.
class CopyList {
 public:
  void assign(std::span<const Copy> batch, Context context) {
    copies_.clear();
    for (const Copy& copy : batch) {
      if (context_for(copy) != context) continue;
      Copy* last = copies_.empty() ? nullptr : &copies_.back();
      if (last != nullptr && last->to + last->bytes == copy.to && last->from + last->bytes == copy.from) {
        last->bytes += copy.bytes;
      } else {
        copies_.push_back(copy);
      }
    }
    to_.resize(copies_.size());
    from_.resize(copies_.size());
    bytes_.resize(copies_.size());
  }

  Result submit(const Driver& driver, Stream stream) noexcept {
    if (copies_.size() > 1 && driver_batches_) {
      const Result result = submit_batch(driver, stream);
      driver_batches_ = result != Result::kNotSupported && result != Result::kNeedsNewerDriver;
      // A batch's only documented refusal does not say why, so single copies get their chance.
      if (driver_batches_ && result != Result::kInvalidValue) return result;
    }
    for (std::span<const Copy> rest = copies_; !rest.empty();) {
      const std::span<const Copy> run = rest.first(strided_run(rest));
      if (const Result result = submit_run(driver, stream, run); result != Result::kSuccess) return result;
      rest = rest.subspan(run.size());
    }
    return Result::kSuccess;
  }

 private:
  Result submit_batch(const Driver& driver, Stream stream) noexcept {
    if (driver.copy_batch == nullptr && driver.copy_batch_12 == nullptr) return Result::kNotSupported;
    for (size_t i = 0; i < copies_.size(); ++i) {
      to_[i] = copies_[i].to.address;
      from_[i] = copies_[i].from.address;
      bytes_[i] = copies_[i].bytes;
    }
    BatchAttributes attributes;
    size_t first = 0;
    size_t failed = 0;
    if (driver.copy_batch != nullptr)
      return driver.copy_batch(to_.data(), from_.data(), bytes_.data(), to_.size(), &attributes, &first, 1,
                               stream);
    return driver.copy_batch_12(to_.data(), from_.data(), bytes_.data(), to_.size(), &attributes, &first, 1,
                                &failed, stream);
  }

  // How many of the first copies are of one size, and evenly spaced at each end. At least 1.
  static size_t strided_run(std::span<const Copy> copies) noexcept {
    constexpr uint64_t kMaxPitch = INT32_MAX;
    if (copies.size() < 2) return 1;
    const Copy& first = copies[0];
    const uint64_t to_pitch = copies[1].to.address - first.to.address;
    const uint64_t from_pitch = copies[1].from.address - first.from.address;
    if (std::min(to_pitch, from_pitch) < first.bytes || std::max(to_pitch, from_pitch) > kMaxPitch) return 1;
    size_t rows = 1;
    while (rows < copies.size() && copies[rows].bytes == first.bytes &&
           copies[rows].to == first.to + rows * to_pitch &&
           copies[rows].from == first.from + rows * from_pitch)
      ++rows;
    return rows;
  }

  static Result submit_run(const Driver& driver, Stream stream, std::span<const Copy> run) noexcept {
    if (run.size() > 1 && driver.copy_strided != nullptr) {
      const StridedCopy strided{
          .from = {.address = run[0].from.address, .pitch = run[1].from.address - run[0].from.address},
          .to = {.address = run[0].to.address, .pitch = run[1].to.address - run[0].to.address},
          .row_bytes = run[0].bytes,
          .rows = run.size()};
      // The driver may refuse a pitch that it has not chosen itself.
      if (driver.copy_strided(&strided, stream) == Result::kSuccess) return Result::kSuccess;
    }
    for (const Copy& copy : run) {
      const Result result = driver.copy(copy.to.address, copy.from.address, copy.bytes, stream);
      if (result != Result::kSuccess) return result;
    }
    return Result::kSuccess;
  }

  std::vector<Copy> copies_;
  std::vector<uint64_t> to_;
  std::vector<uint64_t> from_;
  std::vector<size_t> bytes_;
  bool driver_batches_ = true;
};

class StreamQueue final : public CopyQueue {
 public:
  StreamQueue(std::shared_ptr<Backend> backend, const Driver& driver, size_t staging_bytes)
      : backend_(std::move(backend)), driver_(driver), staging_(staging_bytes) {}

  ~StreamQueue() override {
    for (const Lane& lane : lanes_) {
      const InContext inside(driver_, lane.context);
      if (lane.event != nullptr) driver_.destroy_event(lane.event);
      if (lane.stream != nullptr) driver_.destroy_stream(lane.stream);
    }
    if (pinned_in_ == nullptr) return;
    const InContext inside(driver_, pinned_in_);
    driver_.unpin_host(staging_.bytes().data());
  }

  MutableBytes staging() noexcept override { return staging_.bytes(); }

  void prepare(const Memory& memory) noexcept override {
    if (tried_to_pin_) return;
    Context context = static_cast<const GpuMemory&>(memory).context();
    if (const InContext inside(driver_, context); inside) pin_staging(context);
  }

  Ticket start(std::span<const Copy> batch) noexcept override {
    Ticket ticket = kNoLane;
    try {
      list_contexts(batch);
      // A batch that spans devices takes a lane on each, and they form a chain.
      for (Context context : contexts_) {
        copies_.assign(batch, context);
        ticket = take_lane(context, ticket);
        submit(lanes_[ticket]);
      }
    } catch (const std::bad_alloc&) {
      static_cast<void>(wait(ticket));
      return kOutOfMemory;
    }
    return ticket;
  }

  bool wait(Ticket ticket) noexcept override {
    if (ticket == kOutOfMemory) return false;
    bool copied = true;
    for (; ticket != kNoLane; ticket = lanes_[ticket].next) copied = finish(lanes_[ticket]) && copied;
    return copied;
  }

 private:
  static constexpr Ticket kNoLane = UINT64_MAX;
  static constexpr Ticket kOutOfMemory = kNoLane - 1;

  // A stream that carries one batch at a time, so that batches overlap and a failure is that batch's alone.
  // It does not block, since the default stream may hold a kernel that waits for this very data.
  struct Lane {
    Context context;
    Stream stream = nullptr;
    Event event = nullptr;
    bool is_busy = false;
    bool has_started = false;  // All of its batch, and then its event.
    Ticket next = kNoLane;
  };

  void list_contexts(std::span<const Copy> batch) {
    contexts_.clear();
    for (const Copy& copy : batch) {
      Context context = context_for(copy);
      if (std::ranges::find(contexts_, context) == contexts_.end()) contexts_.push_back(context);
    }
  }

  Ticket take_lane(Context context, Ticket next) {
    auto lane = std::ranges::find_if(
        lanes_, [&](const Lane& each) { return !each.is_busy && each.context == context; });
    if (lane == lanes_.end()) lane = lanes_.insert(lane, Lane{context});
    lane->is_busy = true;
    lane->has_started = false;
    lane->next = next;
    return static_cast<Ticket>(lane - lanes_.begin());
  }

  void submit(Lane& lane) noexcept {
    const InContext inside(driver_, lane.context);
    if (!inside || !equip(lane)) return;
    pin_staging(lane.context);
    lane.has_started = succeeded("a copy", copies_.submit(driver_, lane.stream)) &&
                       succeeded("cuEventRecord", driver_.record_event(lane.event, lane.stream));
  }

  bool equip(Lane& lane) noexcept {
    Stream stream = lane.stream;
    if (stream == nullptr && !succeeded("cuStreamCreate", driver_.create_stream(&stream, kStreamNonBlocking)))
      return false;
    lane.stream = stream;
    Event event = lane.event;
    if (event == nullptr && !succeeded("cuEventCreate", driver_.create_event(&event, kEventWithoutTiming)))
      return false;
    lane.event = event;
    return true;
  }

  // Pinning needs a context, and one on a device that the program does not use would take its memory. So it
  // waits for the first region or copy. Staging that cannot be pinned still works, through the driver's own.
  void pin_staging(Context context) noexcept {
    const MutableBytes pages = staging_.bytes();
    if (std::exchange(tried_to_pin_, true) || pages.empty()) return;
    if (succeeded("cuMemHostRegister", driver_.pin_host(pages.data(), pages.size(), kPinForAllContexts)))
      pinned_in_ = context;
  }

  bool finish(Lane& lane) noexcept {
    lane.is_busy = false;
    if (lane.stream == nullptr) return false;
    const InContext inside(driver_, lane.context);
    if (lane.has_started && succeeded("a copy", driver_.await_event(lane.event))) return true;
    // What did start must not touch memory later.
    driver_.await_stream(lane.stream);
    return false;
  }

  bool succeeded(const char* what, Result result) const noexcept {
    if (result == Result::kSuccess) return true;
    log_warn("%s failed with %s", what, driver_.name_of(result));
    return false;
  }

  const std::shared_ptr<Backend> backend_;
  const Driver& driver_;
  StagingPages staging_;
  bool tried_to_pin_ = false;
  Context pinned_in_ = nullptr;
  std::vector<Lane> lanes_;
  std::vector<Context> contexts_;
  CopyList copies_;
};

}  // namespace

std::unique_ptr<CopyQueue> open_stream_queue(std::shared_ptr<Backend> backend, const Driver& driver,
                                             size_t staging_bytes) {
  return std::make_unique<StreamQueue>(std::move(backend), driver, staging_bytes);
}

}  // namespace rdmo::device::cuda
