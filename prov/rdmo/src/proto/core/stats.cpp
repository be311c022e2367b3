#include "proto/core/stats.hpp"

#include <unistd.h>

#include <cstdio>
#include <string>

namespace rdmo {

void Stats::print() const {
  std::string line = "rdmo stats: pid=" + std::to_string(getpid());
  for (size_t i = 0; i < counts_.size(); ++i)
    line += std::string(" ") + kStatNames[i] + "=" + std::to_string(counts_[i]);
  line += '\n';
  (void)std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace rdmo
