// SPDX-License-Identifier: BSD-2-Clause
// What storage may hold of one file: all that was synced, and of each other sector any version that we have
// seen. Sectors tear a small log in more ways than pages would, and in all of theirs.
#pragma once

#include <deque>

#include "harness/harness.hpp"
#include "model/dice.hpp"

namespace rdmo::test::logs {

Bytes content_of(const std::string& path);
// Overwrites the file's start, or makes the file.
void write_file(const std::string& path, const Bytes& content);

class Disk {
 public:
  // The file is on storage as it is now.
  explicit Disk(std::string path);

  // Notes the file's sectors, which the kernel could write at any time.
  void observe();
  // A sync promises what the file held when it began.
  void begin_sync();
  void end_sync();

  // The file's next reader finds it as these leave it, whatever is written to it until `restart`.
  void lose_power(model::Dice& dice);
  void kill_owner();
  [[nodiscard]] bool is_down() const { return is_down_; }
  void restart();

 private:
  struct Sector {
    std::deque<Bytes> versions;  // The oldest is known to be on storage.
    size_t syncing = 0;
  };

  const std::string path_;
  std::vector<Sector> sectors_;
  bool is_down_ = false;
};

}  // namespace rdmo::test::logs
