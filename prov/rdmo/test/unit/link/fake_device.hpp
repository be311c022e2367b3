// SPDX-License-Identifier: BSD-2-Clause
// The fake verbs device's keys, windows, events and queues.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <deque>

#include "fake_verbs.hpp"
#include "os/error.hpp"

namespace rdmo::test {

using namespace verbs;

// Readable once for each time that it was rung.
class FakeBell {
 public:
  FakeBell() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) throw_errno("pipe2");
    in_ = Fd::adopt([&] { return ends[0]; });
    out_ = Fd::adopt([&] { return ends[1]; });
  }

  void ring() const { [[maybe_unused]] const ssize_t count = write(out_.get(), "", 1); }
  [[nodiscard]] int fd() const { return in_.get(); }
  void answer() const {
    char byte = 0;
    [[maybe_unused]] const ssize_t count = read(in_.get(), &byte, 1);
  }
  void break_for_good() { out_ = {}; }

 private:
  Fd in_;
  Fd out_;
};

class FakeQueues;

class FakeDevice final : public Device {
 public:
  struct Key final : Registration {
    Key(FakeDevice& of, Zone where, MutableBytes bytes, unsigned bits)
        : device(of), zone(where), memory(bytes), flags(bits) {
      handle.lkey = handle.rkey = device.fabric.next_number++ << 8;
      device.keys_[handle.lkey] = this;
      device.locked_bytes_ += memory.size();
      device.fabric.pinned_bytes += memory.size();
      ++device.fabric.regions;
    }
    ~Key() override {
      EXPECT_EQ(windows, 0) << "a region is deregistered under its window";
      device.keys_.erase(handle.lkey);
      device.locked_bytes_ -= memory.size();
      device.fabric.pinned_bytes -= memory.size();
      --device.fabric.regions;
    }
    [[nodiscard]] ibv_mr& mr() const noexcept override { return handle; }

    FakeDevice& device;
    Zone zone;
    MutableBytes memory;
    unsigned flags;
    std::byte* device_contents = nullptr;  // Of a dmabuf.
    int windows = 0;
    mutable ibv_mr handle{};
  };

  struct Window final : MemoryWindow {
    explicit Window(FakeDevice& of) : device(of), key(of.fabric.next_number++ << 8) {
      handle.rkey = key;
      device.windows_[key >> 8] = this;
    }
    ~Window() override {
      unbind();
      device.windows_.erase(key >> 8);
    }
    [[nodiscard]] ibv_mw& mw() const noexcept override { return handle; }

    void unbind() {
      if (region == nullptr) return;
      --std::exchange(region, nullptr)->windows;
      --device.fabric.bound_windows;
    }

    FakeDevice& device;
    uint32_t key;
    Key* region = nullptr;
    uint32_t pair = 0;
    ibv_mw_bind_info binding{};
    mutable ibv_mw handle{};
  };

  explicit FakeDevice(FakeFabric& of)
      : fabric(of), facts_{of.max_completions, of.max_receives, of.max_buffers, 4, true, true, of.windows} {
    fabric.devices.insert(this);
  }
  ~FakeDevice() override {
    EXPECT_TRUE(keys_.empty() && windows_.empty()) << "a region or a window outlives its device";
    EXPECT_TRUE(queues.empty()) << "queues outlive their device";
    fabric.devices.erase(this);
  }

  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  PortState query_port() override { return fabric.port; }
  std::unique_ptr<DeviceQueues> create_queues(uint32_t completions, uint32_t receives) override;
  [[nodiscard]] int event_fd() const noexcept override { return bell.fd(); }

  std::unique_ptr<Registration> register_memory(Zone zone, MutableBytes memory, unsigned flags) override {
    errno = ENOMEM;
    if (locked_bytes_ + memory.size() > fabric.lockable_bytes) return nullptr;
    ++fabric.registrations;
    if (fabric.on_register) fabric.on_register(memory, flags);
    return std::make_unique<Key>(*this, zone, memory, flags);
  }

  std::unique_ptr<Registration> register_dmabuf(int file, uint64_t offset, MutableBytes memory,
                                                unsigned flags) override {
    errno = EOPNOTSUPP;
    if (!fabric.open_dmabuf) return nullptr;
    EXPECT_EQ((address_of(memory.data()) - offset) % getpagesize(), 0U)
        << "the kernel refuses such an offset";
    EXPECT_EQ(flags & IBV_ACCESS_RELAXED_ORDERING, 0U) << "a read could pass the writes before it";
    ++fabric.registrations;
    auto made = std::make_unique<Key>(*this, Zone::kJobs, memory, flags);
    made->device_contents = fabric.open_dmabuf(file, offset, memory);
    return made;
  }

  std::unique_ptr<MemoryWindow> create_window() override {
    EXPECT_TRUE(facts_.windows);
    return std::make_unique<Window>(*this);
  }

  std::optional<DeviceEvent> next_event() noexcept override {
    if (events_.empty()) return std::nullopt;
    bell.answer();
    const DeviceEvent event = events_.front();
    events_.pop_front();
    return event;
  }

  void raise(DeviceEvent event) {
    events_.push_back(event);
    bell.ring();
  }

  [[nodiscard]] Key* key(uint32_t number) const {
    const auto found = keys_.find(number);
    return found != keys_.end() ? found->second : nullptr;
  }
  [[nodiscard]] Window* window(uint32_t number) const {
    const auto found = windows_.find(number >> 8);
    return found != windows_.end() && found->second->key == number ? found->second : nullptr;
  }

  // The dmabuf that this key names, or null.
  [[nodiscard]] std::byte* dmabuf_of(uint32_t number) const {
    const Key* found = key(number);
    return found != nullptr ? found->device_contents : nullptr;
  }
  // What the NIC reaches by this key and address.
  [[nodiscard]] std::byte* reach(uint32_t number, uint64_t address) const {
    std::byte* contents = dmabuf_of(number);
    return contents != nullptr ? contents + (address - address_of(key(number)->memory.data()))
                               : pointer_at(address);
  }

  [[nodiscard]] bool covers(Zone zone, uint32_t number, uint64_t address, size_t length,
                            unsigned flags) const {
    const Key* found = key(number);
    if (found == nullptr || found->zone != zone || (found->flags & flags) != flags) return false;
    const uint64_t start = address_of(found->memory.data());
    return address >= start && address + length <= start + found->memory.size();
  }

  FakeFabric& fabric;
  std::set<const DeviceQueues*> queues;
  size_t pair_count = 0;
  FakeBell bell;

 private:
  Facts facts_;
  std::map<uint32_t, Key*> keys_;
  std::map<uint32_t, Window*> windows_;
  size_t locked_bytes_ = 0;
  std::deque<DeviceEvent> events_;
};

// A receive queue, shared or a pair's own.
struct FakeReceives {
  FakeReceives(FakeDevice& of, size_t most) : device(of), limit(most) {}
  ~FakeReceives() {
    for (const auto& [id, piece] : posted) {
      EXPECT_TRUE(device.covers(Zone::kFrames, piece.lkey, piece.addr, piece.length, IBV_ACCESS_LOCAL_WRITE))
          << "a posted buffer is gone";
    }
  }

  size_t post(std::span<ibv_recv_wr> chain) {
    for (const ibv_recv_wr* it = chain.data(); it != nullptr; it = it->next)
      posted.emplace_back(it->wr_id, *it->sg_list);
    EXPECT_LE(posted.size(), limit) << "the receive queue overflows";
    ++device.fabric.receive_batches;
    return chain.size();
  }

  FakeDevice& device;
  size_t limit;
  std::deque<std::pair<uint64_t, ibv_sge>> posted;
};

class FakeQueues final : public DeviceQueues {
 public:
  FakeQueues(FakeDevice& of, uint32_t completions, uint32_t max_receives)
      : device(of), receives(of, max_receives), max_completions_(completions) {
    EXPECT_LE(completions, of.facts().max_completions);
    EXPECT_LE(max_receives, of.facts().max_shared_receives);
    device.queues.insert(this);
  }
  ~FakeQueues() override {
    EXPECT_EQ(pair_count, 0) << "a pair outlives its queues";
    device.queues.erase(this);
  }

  std::unique_ptr<QueuePair> create_pair(const PairShape& shape) override;
  int poll(std::span<ibv_wc> completions) noexcept override;
  void request_event() noexcept override { wants_event_ = true; }
  void acknowledge_events() noexcept override { bell_.answer(); }
  [[nodiscard]] int event_fd() const noexcept override { return bell_.fd(); }
  size_t post_receives(std::span<ibv_recv_wr> chain) noexcept override { return receives.post(chain); }

  // Polling it frees `slots` of its pair's send queue.
  void complete(const ibv_wc& completion, size_t slots) {
    completions_.emplace_back(completion, slots);
    EXPECT_LE(completions_.size(), max_completions_) << "the completion queue overflows";
    if (std::exchange(wants_event_, false)) bell_.ring();
  }

  FakeDevice& device;
  FakeReceives receives;
  int pair_count = 0;

 private:
  size_t max_completions_;
  std::deque<std::pair<ibv_wc, size_t>> completions_;
  bool wants_event_ = false;
  FakeBell bell_;
};

}  // namespace rdmo::test
