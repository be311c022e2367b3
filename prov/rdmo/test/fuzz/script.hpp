// A fuzzer's input is a script: steps with a mark between them, so that one can grow without shifting the
// rest. The first step sets the scene. Each of the others starts with an action.
#pragma once

#include <array>
#include <vector>

#include "base/bytes.hpp"

namespace rdmo::test::fuzz {

using Blob = std::vector<std::byte>;

// Ends the program, which has libFuzzer save the input.
[[noreturn]] void broken(const char* promise);
inline void expect(bool holds, const char* promise) {
  if (!holds) broken(promise);
}

// Up to 128 KiB, always the same.
Bytes filler(size_t bytes);
bool same(Bytes left, Bytes right);

class Step {
 public:
  explicit Step(Bytes bytes) : rest_(bytes) {}

  // Zeros past the end.
  template <class T>
  T take() {
    T value{};
    const Bytes part = rest_.first(std::min(sizeof value, rest_.size()));
    copy_bytes(&value, part.data(), part.size());
    rest_ = rest_.subspan(part.size());
    return value;
  }
  size_t below(size_t limit) { return take<uint8_t>() % limit; }
  bool flag() { return below(2) != 0; }
  template <class Action>
  Action action() {
    return static_cast<Action>(below(static_cast<size_t>(Action::kCount)));
  }

  [[nodiscard]] Bytes rest() const { return rest_; }
  // A count, and then the start of some data that goes on with so many bytes of filler.
  Blob padded();

 private:
  Bytes rest_;
};

// At least one.
std::vector<Step> steps_of(Bytes input);

// Writes a seed.
class Script {
 public:
  template <class... Parts>
  explicit Script(const Parts&... scene) {
    (append(scene), ...);
  }

  template <class... Parts>
  Script& then(const Parts&... parts) {
    append(kMark);
    (append(parts), ...);
    return *this;
  }

  // For Step::padded. It keeps the headers and the length.
  static Blob padded(Bytes data);

  static constexpr std::array<uint8_t, 4> kMark{0xfe, 0xed, 0xfa, 0xce};
  Blob bytes;

 private:
  void append(Bytes part) { bytes.insert(bytes.end(), part.begin(), part.end()); }
  void append(const Blob& part) { append(Bytes(part)); }
  void append(const Plain auto& part) { append(bytes_of(part)); }
};

// The number of a choice, for Step::below.
constexpr uint8_t choice(size_t number) { return static_cast<uint8_t>(number); }

}  // namespace rdmo::test::fuzz
