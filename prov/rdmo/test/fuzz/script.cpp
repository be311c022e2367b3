#include "test/fuzz/script.hpp"

#include <cstdio>
#include <cstdlib>

#include "wire/control.hpp"

namespace rdmo::test::fuzz {

void broken(const char* promise) {
  (void)std::fprintf(stderr, "error: it is not so that %s\n", promise);
  std::abort();
}

Bytes filler(size_t bytes) {
  static const std::vector<uint64_t> table = [] {
    std::vector<uint64_t> words(128 * kKiB / sizeof(uint64_t));
    for (size_t i = 0; i < words.size(); ++i) words[i] = mix(i + 1);
    return words;
  }();
  return std::as_bytes(std::span(table)).first(bytes);
}

bool same(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

Blob Step::padded() {
  const Bytes padding = filler(take<uint16_t>());
  Blob data(rest_.size() + padding.size());
  copy_bytes(data.data(), rest_.data(), rest_.size());
  copy_bytes(data.data() + rest_.size(), padding.data(), padding.size());
  return data;
}

Blob Script::padded(Bytes data) {
  constexpr size_t kKeptBytes = 192;
  static_assert(sizeof(control::OpenEndpoint) <= kKeptBytes, "filler would spoil the largest command");
  const size_t kept = std::min(data.size(), kKeptBytes);
  return Script(static_cast<uint16_t>(data.size() - kept), data.first(kept)).bytes;
}

std::vector<Step> steps_of(Bytes input) {
  constexpr size_t kMaxSteps = 100;
  std::vector<Step> steps;
  while (steps.size() < kMaxSteps && !input.empty()) {
    const void* mark = memmem(input.data(), input.size(), Script::kMark.data(), Script::kMark.size());
    if (mark == nullptr) break;
    const size_t length = address_of(mark) - address_of(input.data());
    steps.emplace_back(input.first(length));
    input = input.subspan(length + Script::kMark.size());
  }
  steps.emplace_back(input);
  return steps;
}

}  // namespace rdmo::test::fuzz
