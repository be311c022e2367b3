// One end of a fake channel whose frames cross the shm link's own rings.
#pragma once

#include "link/shm/ring.hpp"
#include "os/shared_memory.hpp"

namespace rdmo::test {

// It calls the rings as ShmChannel does, without that class's socket and clock, so that a seed replays.
class ShmRings : Immovable {
 public:
  static Fd make_memory() { return create_shared_memory(sizeof(shm::Layout)); }

  ShmRings(const Fd& memory, size_t side)
      : mapping_(memory, sizeof(shm::Layout)),
        writer(layout(), side),
        reader(layout(), side),
        peer_(layout().sides[1 - side]) {}

  // Empty if the ring has no frame, or an unsound one.
  Bytes take() {
    const uint64_t length = reader.peek();
    return length != 0 ? reader.take(length) : Bytes();
  }

  // What the link does on a timer.
  void sweep() {
    if (reader.owes_bulk()) reader.report_now();
    if (peer_.bulk_read == writer.bulk_position()) discard_pages(writer.shrink_bulk());
  }

 private:
  [[nodiscard]] shm::Layout& layout() const { return *reinterpret_cast<shm::Layout*>(mapping_.data()); }

  SharedMapping mapping_;

 public:
  shm::RingWriter writer;
  shm::RingReader reader;

 private:
  const shm::Side& peer_;
};

}  // namespace rdmo::test
