// SPDX-License-Identifier: BSD-2-Clause
// The driver's calls on streams and events, and its copies.
#include <algorithm>

#include "process.hpp"

namespace rdmo::test::cuda {
namespace {

constexpr int kReadDuringTheCall = 2;

void wait_for(const std::function<Result()>& poll) {
  Result result = poll();
  if (result == kNotReady) block_until([&] { return (result = poll()) != kNotReady; });
  require(result == kSuccess, result);
}

Handle resolve(Process& self, Handle stream) { return self.streams.resolve(stream, self.devices.current()); }

// Pageable memory is read before the call returns, and a copy to it is waited for. So is a copy without a
// stream, unless both ends are on a device.
Result copy_one(Address to, Address from, size_t bytes, Handle stream, bool is_async) {
  return enter(Needs::kContext, [&](Process& self) {
    if (bytes == 0) return;
    const End target = self.memory.end_at(to, bytes);
    const End source = self.memory.end_at(from, bytes);
    const Handle queue = resolve(self, stream);
    self.streams.start(queue, {{to, from, bytes}}, source.allocation == nullptr);
    if (target.allocation == nullptr || (!is_async && (target.is_on_host() || source.is_on_host())))
      wait_for([&] { return self.streams.poll_stream(queue); });
  });
}

Result copy_batch(const Address* to, const Address* from, const size_t* bytes, size_t count,
                  const CopyAttributes* attributes, const size_t* firsts, size_t attribute_count,
                  Handle stream) {
  return enter(Needs::kContext, [&](Process& self) {
    require(!lacks("batch-call"));
    require(stream > 1 && attribute_count >= 1 && attribute_count <= count && attributes != nullptr &&
            firsts != nullptr && firsts[0] == 0 && firsts[attribute_count - 1] < count);
    for (size_t i = 0; i < attribute_count; ++i) {
      require(attributes[i].source_order >= 1 && attributes[i].source_order <= 3 && attributes[i].flags <= 1);
      require(i == 0 || firsts[i] > firsts[i - 1]);
    }
    std::vector<Copy> batch;
    for (size_t i = 0; i < count; ++i) {
      require(bytes[i] != 0);
      batch.push_back({to[i], from[i], bytes[i]});
    }
    const bool reads_at_once =
        std::any_of(attributes, attributes + attribute_count,
                    [](const CopyAttributes& each) { return each.source_order == kReadDuringTheCall; });
    self.streams.start(resolve(self, stream), batch, reads_at_once);
  });
}

Result copy_batch_of_12_8(const Address* to, const Address* from, const size_t* bytes, size_t count,
                          const CopyAttributes* attributes, const size_t* firsts, size_t attribute_count,
                          size_t* failed, Handle stream) {
  if (failed != nullptr) *failed = SIZE_MAX;
  return copy_batch(to, from, bytes, count, attributes, firsts, attribute_count, stream);
}

Address row_at(const StridedCopy::End& end, size_t row, size_t row_bytes) {
  require(end.memory_type == 1 || end.memory_type == 2 || end.memory_type == 4);
  require(end.pitch >= end.column + row_bytes && end.pitch <= INT32_MAX);
  return (end.memory_type == 1 ? end.host : end.device) + (end.row + row) * end.pitch + end.column;
}

}  // namespace

// dlsym calls these, and gives null if they do.
extern "C" auto find_batch() -> decltype(&copy_batch_of_12_8) {
  return lacks("batch") ? nullptr : copy_batch_of_12_8;
}
extern "C" auto find_batch_v2() -> decltype(&copy_batch) {
  return lacks("batch") || lacks("batch-v2") ? nullptr : copy_batch;
}

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

[[gnu::ifunc("find_batch")]] decltype(copy_batch_of_12_8) cuMemcpyBatchAsync;
[[gnu::ifunc("find_batch_v2")]] decltype(copy_batch) cuMemcpyBatchAsync_v2;

Result cuMemcpy(Address to, Address from, size_t bytes) { return copy_one(to, from, bytes, 0, false); }
Result cuMemcpyHtoD_v2(Address to, Address from, size_t bytes) { return cuMemcpy(to, from, bytes); }
Result cuMemcpyDtoH_v2(Address to, Address from, size_t bytes) { return cuMemcpy(to, from, bytes); }
Result cuMemcpyDtoD_v2(Address to, Address from, size_t bytes) { return cuMemcpy(to, from, bytes); }

Result cuMemcpyAsync(Address to, Address from, size_t bytes, Handle stream) {
  return copy_one(to, from, bytes, stream, true);
}

Result cuMemcpy2DAsync_v2(const StridedCopy* copy, Handle stream) {
  return enter(Needs::kContext, [&](Process& self) {
    std::vector<Copy> rows;
    for (size_t row = 0; row < copy->rows; ++row)
      rows.push_back({row_at(copy->to, row, copy->row_bytes), row_at(copy->from, row, copy->row_bytes),
                      copy->row_bytes});
    self.streams.start(resolve(self, stream), rows, false);
  });
}

Result cuMemsetD8_v2(Address to, unsigned char value, size_t bytes) {
  const std::vector<unsigned char> source(bytes, value);
  return cuMemcpy(to, reinterpret_cast<Address>(source.data()), bytes);
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int current = 0;
  return enter(Needs::kInit, [&](Process&) {
    require(*mode >= 0 && *mode <= 2);
    std::swap(*mode, current);
  });
}

Result cuStreamCreate(Handle* stream, unsigned flags) {
  return enter(Needs::kContext,
               [&](Process& self) { *stream = self.streams.create_stream(self.devices.current(), flags); });
}

Result cuStreamDestroy_v2(Handle stream) {
  return enter(Needs::kContext, [&](Process& self) { self.streams.destroy_stream(stream); });
}

Result cuStreamQuery(Handle stream) {
  return enter(Needs::kContext, [&](Process& self) {
    const Result result = self.streams.poll_stream(resolve(self, stream));
    require(result == kSuccess, result);
  });
}

Result cuStreamSynchronize(Handle stream) {
  return enter(Needs::kContext, [&](Process& self) {
    wait_for([&] { return self.streams.poll_stream(resolve(self, stream)); });
  });
}

Result cuEventCreate(Handle* event, unsigned flags) {
  return enter(Needs::kContext, [&](Process& self) {
    require(flags < 8);
    *event = self.streams.create_event(self.devices.current());
  });
}

Result cuEventDestroy_v2(Handle event) {
  return enter(Needs::kContext, [&](Process& self) { self.streams.destroy_event(event); });
}

Result cuEventRecord(Handle event, Handle stream) {
  return enter(Needs::kContext, [&](Process& self) { self.streams.record(event, resolve(self, stream)); });
}

Result cuEventQuery(Handle event) {
  Result state = kSuccess;
  const Result result = enter(Needs::kInit, [&](Process& self) { state = self.streams.poll_event(event); });
  return result != kSuccess ? result : state;
}

Result cuEventSynchronize(Handle event) {
  return enter(Needs::kContext,
               [&](Process& self) { wait_for([&] { return self.streams.poll_event(event); }); });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace rdmo::test::cuda
