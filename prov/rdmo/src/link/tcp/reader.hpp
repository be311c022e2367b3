// Turns a socket's bytes, cut anywhere, into frames and bodies.
#pragma once

#include "link/tcp/buffer.hpp"
#include "os/fd.hpp"

namespace rdmo::tcp {

class Reader {
 public:
  struct Outcome {
    size_t bytes = 0;
    int error = 0;  // A positive errno, if nothing more will come.
  };

  explicit Reader(BlockPool& pool) : buffer_(pool) {}

  // Delivers a bounded amount of what has arrived.
  Outcome read(const Fd& socket, Channel::Receiver& receiver);
  void clear() noexcept { buffer_.clear(); }

 private:
  [[nodiscard]] MutableBytes direct_space(Channel::Receiver& receiver) const;
  [[nodiscard]] bool deliver_buffered(Channel::Receiver& receiver);
  void deliver_body(Channel::Receiver& receiver);

  Buffer buffer_;  // Between reads: the start of a record, or nothing.
  size_t body_left_ = 0;
  unsigned short_reads_ = 0;
};

}  // namespace rdmo::tcp
