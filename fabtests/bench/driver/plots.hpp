// SPDX-License-Identifier: BSD-2-Clause
// A plot for each test, of its figure against its size, drawn by gnuplot.
#pragma once

#include <map>

#include "results.hpp"

namespace bench {

class Plots {
 public:
  // Makes the directory. Throws at once, rather than after a long run, if that or gnuplot is unusable.
  Plots(std::string directory, std::string caption);

  void add(const Series& series, const std::vector<Contender>& group, const Cells& cells);

  // Writes TEST.svg for each test that has a figure.
  void draw() const;

 private:
  struct Curve {
    std::string contender;
    std::map<uint64_t, Cell> points;
  };

  [[nodiscard]] std::string script_for(const TestEntry& test, const std::vector<Curve>& curves) const;

  std::string directory_;
  std::string caption_;
  std::map<Test, std::vector<Curve>> curves_;
};

}  // namespace bench
