// SPDX-License-Identifier: BSD-2-Clause
// A stream socket for set-up and results. It is all that two peers share besides the contender itself.
#pragma once

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace bench {

class Channel {
 public:
  using Progress = std::function<void()>;

  explicit Channel(int fd) : fd_(fd) {}
  Channel(Channel&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Channel& operator=(Channel&&) = delete;
  ~Channel();

  // The two ends of a new channel. They stay open across exec.
  static std::pair<Channel, Channel> pair();

  [[nodiscard]] int fd() const { return fd_; }

  template <typename Value>
  void send(const Value& value) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    write(&value, sizeof value);
  }

  // Sleeps, or calls `progress` meanwhile: the partner may be unable to answer until we make progress.
  template <typename Value>
  Value receive(const Progress& progress = {}) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    Value value{};
    read(&value, sizeof value, progress);
    return value;
  }

  // The partner knows how many to expect.
  template <typename Value>
  void send_all(const std::vector<Value>& values) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    write(values.data(), values.size() * sizeof(Value));
  }

  template <typename Value>
  [[nodiscard]] std::vector<Value> receive_all(size_t count) const {
    static_assert(std::is_trivially_copyable_v<Value>);
    std::vector<Value> values(count);
    read(values.data(), count * sizeof(Value), {});
    return values;
  }

  // Swaps endpoint addresses with the partner.
  [[nodiscard]] std::vector<std::byte> exchange(const std::vector<std::byte>& ours) const;

  // Returns once the partner has called it too.
  void meet(const Progress& progress) const;

 private:
  void write(const void* data, size_t size) const;
  void read(void* data, size_t size, const Progress& progress) const;

  int fd_;
};

}  // namespace bench
