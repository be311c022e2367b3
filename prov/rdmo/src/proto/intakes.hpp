// Fetches large data by whatever the link offers: RDMA reads, CMA, or a stream of frames.
//
// On shared memory the stream is the faster, as both sides copy, but it needs the sender's progress. So it is
// asked for, and whenever it is silent we read from the other end by CMA. An absent sender delays nothing.
#pragma once

#include "proto/port.hpp"

namespace rdmo {

class Intakes : Immovable {
 public:
  explicit Intakes(Port& port) : port_(port) {}

  // These return true if the sink is full already, and then there is no on_taken.
  [[nodiscard]] bool pull(Intake& intake);
  // The sender has sent `first`, and sends the rest unasked.
  [[nodiscard]] bool expect(Intake& intake, Bytes first);

  // On return nothing writes to the sink. Harmless if it is not under way.
  void cancel(Intake& intake) noexcept;

  // Reads part of the sender's data now, by CMA. False if that cannot be done.
  [[nodiscard]] bool copy(const Intake& intake, size_t offset, MutableBytes to);

  void on_data(Connection& connection, const DataHeader& header, Bytes data);
  void on_body_header(Connection& connection, const DataHeader& header);
  static MutableBytes body_space(Intake& intake, size_t left) noexcept;
  void on_body(Intake& intake, size_t bytes);
  void on_read(Intake& intake, RdmaJob::End end);

  [[nodiscard]] bool busy() const noexcept { return !copying_.empty(); }
  unsigned pump();

 private:
  [[nodiscard]] bool begin(Intake& intake);
  void read_next(Intake& intake);
  static void ask(Intake& intake);
  [[nodiscard]] bool copy_back(Intake& intake, size_t bytes);
  void advance(Intake& intake, size_t bytes);
  void finish(Intake& intake);

  Port& port_;
  List<Intake, &Intake::copying_hook> copying_;
};

}  // namespace rdmo
