// SPDX-License-Identifier: BSD-2-Clause
// Holds a fenced request, and all behind it on its connection, until the earlier ones have ended.
//
// Each is kept as its frame, and is served as if it arrived at that moment. So it uses no region meanwhile.
#pragma once

#include "proto/core/context.hpp"
#include "proto/serve/target_connection.hpp"

namespace rdmo {

class Fences : Immovable {
 public:
  using Frame = std::vector<std::byte>;

  explicit Fences(Context& context) noexcept : context_(context) {}

  [[nodiscard]] RDMO_INLINE static bool holds(const TargetConnection& from,
                                              const RequestHeader& header) noexcept {
    return from.is_fenced() || (header.has(kFenced) && running(from) != 0);
  }
  // `access` is of this frame. False if the initiator has passed kFenceWindowBytes.
  [[nodiscard]] bool hold(TargetConnection& from, const Access& access, Frame frame);
  // The connection's next frame, if its turn has come, and otherwise an empty one.
  [[nodiscard]] static Frame release(TargetConnection& from) noexcept;

  // One of the requests of a connection that is_fenced has ended.
  static void on_ended(TargetConnection& from) noexcept;
  [[nodiscard]] bool busy() const noexcept { return !stirred_.empty(); }
  // While it is busy: a connection on which that has happened.
  [[nodiscard]] TargetConnection& take_stirred() noexcept;

  // Keeps only the injects that have nothing but injects before them, since all else is lost.
  static void on_lost(TargetConnection& from) noexcept;
  static void drop_all(TargetConnection& from) noexcept;

 private:
  friend struct FenceQueue;

  struct Held;
  // Puts a FenceQueue into stirred_.
  struct Stirred {
    TargetConnection& from;
    ListHook hook;
  };

  // The connection's requests that have begun, and have not ended.
  [[nodiscard]] static size_t running(const TargetConnection& from) noexcept;

  Context& context_;
  List<Stirred, &Stirred::hook> stirred_;
};

}  // namespace rdmo
