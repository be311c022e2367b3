// SPDX-License-Identifier: BSD-2-Clause
// Streams and events. Work is done only while a caller asks about it, so whoever does not wait never gets the
// data. A stream keeps its order. Different streams, the copies of a batch and the halves of a copy do not.
#pragma once

#include <deque>
#include <vector>

#include "memory.hpp"

namespace rdmo::test::cuda {

struct Copy {
  Address to;
  Address from;
  size_t bytes;
};

class Streams {
 public:
  explicit Streams(const AddressSpace& memory) : memory_(memory) {}

  Handle create_stream(int ordinal, unsigned flags);
  void destroy_stream(Handle stream);
  Handle create_event(int ordinal);
  void destroy_event(Handle event);
  void destroy_context(int ordinal);

  // `ordinal` is the current context's, and says whose default stream is meant.
  [[nodiscard]] Handle resolve(Handle stream, int ordinal);
  // With `reads_at_once`, the sources may change as soon as this returns.
  void start(Handle stream, const std::vector<Copy>& batch, bool reads_at_once);
  void record(Handle event, Handle stream);
  void launch_waiting_kernel(int ordinal, Address address);

  // kNotReady, or how the work has ended.
  [[nodiscard]] Result poll_event(Handle event);
  [[nodiscard]] Result poll_stream(Handle stream);
  // Does all of a context's work that can be done. False while a kernel waits.
  [[nodiscard]] bool drain(int ordinal);

 private:
  struct Piece {
    End to;
    End from;
    size_t bytes;
  };
  // A batch, or an event's place in the stream.
  struct Work {
    std::vector<Piece> pieces{};
    std::vector<std::vector<char>> sources{};
    std::shared_ptr<Result> event{};
    bool fails = false;
    bool was_polled = false;
  };
  struct Stream {
    int ordinal;
    bool waits_for_default;
    std::deque<Work> work{};
    Result unreported = kSuccess;
    bool is_destroyed = false;
  };
  struct Event {
    int ordinal;
    Handle stream = 0;
    std::shared_ptr<Result> result = std::make_shared<Result>(kSuccess);
  };

  Stream& stream_at(Handle stream);
  Event& event_at(Handle event);
  bool kernel_waits(int ordinal);
  bool step(Stream& stream);
  void run(Stream& stream, Work& work);
  void pass_time(Handle stream, const Result* awaited);
  uint64_t draw(uint64_t limit);

  const AddressSpace& memory_;
  std::map<Handle, Stream> streams_;
  std::map<Handle, Event> events_;
  std::map<int, End> kernels_;
  Handle next_handle_ = 0x1000;
  uint64_t dice_ = 1;
};

}  // namespace rdmo::test::cuda
