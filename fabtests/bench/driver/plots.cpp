// SPDX-License-Identifier: BSD-2-Clause
#include "plots.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>

#include "../channel.hpp"

namespace bench {
namespace {

// Okabe and Ito's, which the colour-blind can tell apart, each with a point shape of its own.
constexpr std::array<const char*, 7> kColours = {"0072b2", "d55e00", "009e73", "cc79a7",
                                                 "e69f00", "56b4e9", "000000"};
constexpr std::array<int, 6> kShapes = {7, 5, 9, 13, 11, 15};
constexpr size_t kMostTicks = 13;

// The file's name stays out of the script, where gnuplot could take it for a command.
bool run_gnuplot(const std::string& script, const std::string& path) {
  const Channel file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666));
  if (file.fd() < 0) throw std::system_error(errno, std::generic_category(), path);
  auto ends = Channel::pair();
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid == 0) {
    if (dup2(ends.second.fd(), STDIN_FILENO) >= 0 && dup2(file.fd(), STDOUT_FILENO) >= 0) {
      execlp("gnuplot", "gnuplot", "--default-settings", nullptr);
    }
    _exit(1);
  }
  { const Channel closed = std::move(ends.second); }
  const bool sent = send(ends.first.fd(), script.data(), script.size(), MSG_NOSIGNAL) == std::ssize(script);
  shutdown(ends.first.fd(), SHUT_WR);
  int status = 1;
  waitpid(pid, &status, 0);
  return sent && status == 0;
}

// Nothing is special between single quotes, except another.
std::string gnuplot_text(const std::string& text) {
  std::string result = "'";
  for (const char c : text) result += c == '\'' ? std::string("''") : std::string(1, c);
  return result + "'";
}

std::string ticks_of(const TestEntry& test, const std::set<uint64_t>& numbers) {
  const size_t step = (numbers.size() + kMostTicks - 1) / kMostTicks;
  std::string ticks;
  size_t index = 0;
  for (const uint64_t number : numbers) {
    if (index++ % step != 0) continue;
    ticks += fmt::format("{}'{}' place({})", ticks.empty() ? "" : ", ",
                         test.counts != nullptr ? std::to_string(number) : format_size(number), number);
  }
  return ticks;
}

}  // namespace

Plots::Plots(std::string directory, std::string caption)
    : directory_(std::move(directory)), caption_(std::move(caption)) {
  if (!run_gnuplot("set terminal svg\n", "/dev/null")) {
    throw std::runtime_error("--plot needs gnuplot (Debian package: gnuplot-nox)");
  }
  if ((mkdir(directory_.c_str(), 0777) != 0 && errno != EEXIST) ||
      access((directory_ + "/.").c_str(), W_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write plots to '" + directory_ + "'");
  }
}

void Plots::add(const Series& series, const std::vector<Contender>& group, const Cells& cells) {
  for (size_t t = 0; t < series.size(); ++t) {
    for (size_t c = 0; c < group.size(); ++c) {
      if (!cells[t][c].ok()) continue;
      std::vector<Curve>& curves = curves_[series[t].test];
      auto curve = std::find_if(curves.begin(), curves.end(),
                                [&](const Curve& each) { return each.contender == group[c].name; });
      if (curve == curves.end()) curve = curves.insert(curve, {group[c].name, {}});
      curve->points[number_of(series[t])] = cells[t][c];
    }
  }
}

void Plots::draw() const {
  for (const auto& [test, curves] : curves_) {
    const std::string path = fmt::format("{}/{}.svg", directory_, entry_of(test).name);
    if (!run_gnuplot(script_for(entry_of(test), curves), path)) {
      throw std::runtime_error("gnuplot could not draw " + path);
    }
  }
}

std::string Plots::script_for(const TestEntry& test, const std::vector<Curve>& curves) const {
  const double scale = test.is_time() ? 1e-9 : 1;
  std::string data;
  std::string plot;
  std::set<uint64_t> numbers;
  for (size_t i = 0; i < curves.size(); ++i) {
    data += fmt::format("$curve{} << END\n", i);
    for (const auto& [number, cell] : curves[i].points) {
      numbers.insert(number);
      data += fmt::format("{} {} {} {}\n", number, cell.median() * scale, cell.least() * scale,
                          cell.most() * scale);
    }
    data += "END\n";
    plot += fmt::format(
        "{0} $curve{1} using (place($1)):2:3:4 with yerrorbars linecolor rgb '#{2}' pointtype 0 notitle, "
        "$curve{1} using (place($1)):2 with linespoints linecolor rgb '#{2}' linewidth 2 pointtype {3} "
        "pointsize 0.7 title {4}",
        i == 0 ? "plot" : ",", i, kColours.at(i % kColours.size()), kShapes.at(i % kShapes.size()),
        gnuplot_text(curves[i].contender));
  }
  return fmt::format(
      R"(set terminal svg size 860,500 dynamic noenhanced font 'sans-serif,13' background 'white'
{data}place(number) = number == 0 ? 0.5 : number
set title {title}
set label {caption} at screen 0.5, 0.025 center font ',11' textcolor rgb '#555555'
set bmargin 5
set xlabel '{counts}'
set ylabel '{unit}'
set logscale x 2
set xrange [place({first}) / 1.3 : place({last}) * 1.3]
set xtics ({ticks}) nomirror
set ytics nomirror
set encoding utf8
set micro
{scale}
set pointintervalbox 0
set border 3
set grid linecolor rgb '#cccccc'
set errorbars small
set key {corner} Left reverse opaque
{plot}
)",
      fmt::arg("data", data),
      fmt::arg("title", gnuplot_text(fmt::format("{} ({} is better)", test.name,
                                                 test.is_time() ? "lower" : "higher"))),
      fmt::arg("caption", gnuplot_text(caption_ + " Bars: min to max.")),
      fmt::arg("counts", test.counts != nullptr ? test.counts : "size in bytes"),
      fmt::arg("unit", test.is_time() ? "time" : test.unit()), fmt::arg("first", *numbers.begin()),
      fmt::arg("last", *numbers.rbegin()), fmt::arg("ticks", ticks_of(test, numbers)),
      fmt::arg("scale", test.is_time() ? "set logscale y; set format y '%.0s %cs'" : "set yrange [0:*]"),
      fmt::arg("corner", test.figure == Figure::kRate ? "top right" : "top left"), fmt::arg("plot", plot));
}

}  // namespace bench
