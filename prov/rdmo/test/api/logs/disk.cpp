// SPDX-License-Identifier: BSD-2-Clause
#include "logs/disk.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

namespace rdmo::test::logs {
namespace {

constexpr size_t kSectorBytes = 512;

}  // namespace

Bytes content_of(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("cannot open " + path);
  Bytes content(static_cast<size_t>(lseek(descriptor, 0, SEEK_END)));
  const bool is_whole = pread(descriptor, content.data(), content.size(), 0) == std::ssize(content);
  close(descriptor);
  if (!is_whole) fail("cannot read " + path);
  return content;
}

void write_file(const std::string& path, const Bytes& content) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  const bool is_whole = write(descriptor, content.data(), content.size()) == std::ssize(content);
  close(descriptor);
  if (!is_whole) fail("cannot write " + path);
}

Disk::Disk(std::string path) : path_(std::move(path)) { observe(); }

void Disk::observe() {
  if (is_down_) return;
  const Bytes content = content_of(path_);
  sectors_.resize((content.size() + kSectorBytes - 1) / kSectorBytes);
  for (size_t at = 0; at < content.size(); at += kSectorBytes) {
    std::deque<Bytes>& versions = sectors_[at / kSectorBytes].versions;
    const uint8_t* now = &content[at];
    const size_t bytes = std::min(kSectorBytes, content.size() - at);
    if (versions.empty() || std::memcmp(versions.back().data(), now, bytes) != 0)
      versions.emplace_back(now, now + bytes);
  }
}

void Disk::begin_sync() {
  observe();
  for (Sector& sector : sectors_) sector.syncing = sector.versions.size() - 1;
}

void Disk::end_sync() {
  for (Sector& sector : sectors_) {
    for (; sector.syncing != 0; --sector.syncing) sector.versions.pop_front();
  }
}

void Disk::lose_power(model::Dice& dice) {
  kill_owner();
  // Most sectors are their oldest version, their newest, or any. The header has a draw of its own.
  enum class Usual { kOldest, kNewest, kAny };
  const auto usual = static_cast<Usual>(dice.below(3));
  for (Sector& sector : sectors_) {
    const size_t newest = sector.versions.size() - 1;
    size_t kept = dice.between(0, newest);
    if (&sector == sectors_.data()) {
      kept = dice.pick<size_t>({0, kept, newest, newest});
    } else if (usual != Usual::kAny && !dice.one_in(4)) {
      kept = usual == Usual::kOldest ? 0 : newest;
    }
    sector = {{sector.versions[kept]}};
  }
}

void Disk::kill_owner() {
  observe();
  is_down_ = true;
}

void Disk::restart() {
  Bytes content;
  for (const Sector& sector : sectors_)
    content.insert(content.end(), sector.versions.back().begin(), sector.versions.back().end());
  write_file(path_, content);
  is_down_ = false;
}

}  // namespace rdmo::test::logs
