// SPDX-License-Identifier: BSD-2-Clause
// Medians and ratios, as a table or as CSV.
#pragma once

#include <vector>

#include "plan.hpp"

namespace bench {

// One quantity in several runs. Reading needs at least one.
class Samples {
 public:
  void add(double value) { sorted_.insert(std::upper_bound(sorted_.begin(), sorted_.end(), value), value); }

  [[nodiscard]] size_t runs() const { return sorted_.size(); }
  [[nodiscard]] double least() const { return sorted_.front(); }
  [[nodiscard]] double most() const { return sorted_.back(); }
  [[nodiscard]] double median() const { return (sorted_[(runs() - 1) / 2] + sorted_[runs() / 2]) / 2; }

 private:
  std::vector<double> sorted_;
};

// The runs of one contender in one trial. Its own samples are the test's figure.
class Cell : public Samples {
 public:
  void add(const Trial& trial, const Report& report);

  // Whether every run so far gave a figure. The figures below need that, and at least one run.
  [[nodiscard]] bool ok() const { return last_.status == Status::kOk; }
  [[nodiscard]] const Report& last() const { return last_; }
  [[nodiscard]] double setup_seconds() const { return setup_seconds_.median(); }
  [[nodiscard]] double memory_bytes(Role role) const {
    return memory_bytes_.at(static_cast<size_t>(role)).median();
  }

 private:
  Samples setup_seconds_;
  std::array<Samples, 2> memory_bytes_;
  Report last_;
};

// By trial, then by contender.
using Cells = std::vector<std::vector<Cell>>;

// One sentence on how the figures were taken.
std::string conditions_of(const Plan& plan, const Options& options);

void print_heading(const Plan& plan, const Options& options);
void print_series(const Series& series, const std::vector<Contender>& group, const Cells& cells, bool csv);

}  // namespace bench
