// SPDX-License-Identifier: BSD-2-Clause
// Medians and ratios, as a table or as CSV.
#pragma once

#include <vector>

#include "plan.hpp"
#include "trial.hpp"

namespace bench {

// The runs of one contender in one trial.
class Cell {
 public:
  void add(const Trial& trial, const Report& report);

  // Whether every run so far gave a figure. The figures below need that, and at least one run.
  [[nodiscard]] bool ok() const { return last_.status == Status::kOk; }
  [[nodiscard]] const Report& last() const { return last_; }
  [[nodiscard]] size_t runs() const { return sorted_.size(); }
  [[nodiscard]] double least() const { return sorted_.front(); }
  [[nodiscard]] double most() const { return sorted_.back(); }
  [[nodiscard]] double median() const { return (sorted_[(runs() - 1) / 2] + sorted_[runs() / 2]) / 2; }

 private:
  std::vector<double> sorted_;
  Report last_;
};

// By trial, then by contender.
using Cells = std::vector<std::vector<Cell>>;

void print_heading(const Plan& plan, const Options& options);
void print_series(const Series& series, const std::vector<Contender>& group, const Cells& cells, bool csv);

}  // namespace bench
