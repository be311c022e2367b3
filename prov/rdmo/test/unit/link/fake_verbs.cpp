#include "fake_verbs.hpp"

#include <algorithm>

#include "fake_pair.hpp"

namespace rdmo::test {

std::unique_ptr<DeviceQueues> FakeDevice::create_queues(uint32_t completions, uint32_t receives) {
  return std::make_unique<FakeQueues>(*this, completions, receives);
}

std::unique_ptr<QueuePair> FakeQueues::create_pair(const PairShape& shape) {
  if (shape.inline_bytes > device.fabric.inline_bytes) throw Error(EINVAL, "too much inline space");
  if (device.pair_count >= device.fabric.max_pairs) throw Error(ENOSPC, "no more queue pairs");
  EXPECT_TRUE(!shape.shares_receives || receives.limit != 0);
  EXPECT_LE(shape.buffers, device.facts().max_buffers);
  return std::make_unique<FakePair>(*this, shape);
}

int FakeQueues::poll(std::span<ibv_wc> completions) noexcept {
  device.fabric.run();
  size_t count = 0;
  for (; count < completions.size() && !completions_.empty(); completions_.pop_front()) {
    const auto& [completion, slots] = completions_.front();
    completions[count++] = completion;
    const auto pair = device.fabric.pairs.find(completion.qp_num);
    if (pair != device.fabric.pairs.end()) pair->second->slots_used -= slots;
  }
  return static_cast<int>(count);
}

std::unique_ptr<Device> FakeFabric::make_device() {
  if (absent) throw Error(ENODEV, "the device is absent");
  return std::make_unique<FakeDevice>(*this);
}

std::shared_ptr<Adapters> FakeFabric::make_adapters() {
  RdmaPort only;
  only.device = "fake0";
  only.number = 1;
  only.kind = RdmaPort::Kind::kInfiniBand;
  only.state = "ACTIVE";
  return std::make_shared<Adapters>(Adapters::Host{[only] { return std::vector{only}; },
                                                   [this](const RdmaPort&) { return make_device(); }});
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the pairs.
void FakeFabric::run() {
  if (active.empty()) return;
  std::vector<FakePair*> due(active.begin(), active.end());
  std::ranges::sort(due, {}, [](const FakePair* pair) { return pair->address().number; });
  for (FakePair* pair : due) pair->run();
}

void FakeFabric::announce(ibv_event_type type) const {
  for (FakeDevice* device : devices) {
    if (type != IBV_EVENT_CQ_ERR) device->raise({type});
    for (const DeviceQueues* queues : device->queues) {
      if (type == IBV_EVENT_CQ_ERR) device->raise({type, queues});
    }
  }
}

QueuePair& FakeFabric::first_pair() const { return *pairs.begin()->second; }

void FakeFabric::reset_devices() const {
  for (FakeDevice* device : devices) device->bell.break_for_good();
}

}  // namespace rdmo::test
