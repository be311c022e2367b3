// Large data on its way in, for a message or a request alike.
#pragma once

#include <memory>

#include "link/rdma.hpp"
#include "wire/sources.hpp"

namespace rdmo {

class Connection;
class Intakes;

// Its owner fills the public members, and cancels it before it destroys it.
class Intake : RdmaJob {
 public:
  // All of `sink` is filled. The intake may be destroyed in here.
  virtual void on_taken() = 0;

  [[nodiscard]] bool under_way() const noexcept { return owner_ != nullptr; }
  [[nodiscard]] size_t missing_bytes() const noexcept { return back_ - front_; }

  Connection* connection = nullptr;
  OpId id = 0;
  Buffers sink;  // Takes the first of the sender's bytes.
  const void* descriptor = nullptr;
  bool any_order = true;  // Not if the sink's buffers may overlap.
  Sources sources;
  ListHook copying_hook;

 protected:
  ~Intake() = default;

 private:
  friend class Intakes;

  void on_end(End end) final;

  Intakes* owner_ = nullptr;
  // [front_, back_) is missing. Frames and RDMA fill it from the front, and CMA from the back.
  size_t front_ = 0;
  size_t back_ = 0;
  Cursor cursor_;
  size_t copy_bytes_ = 0;
  bool reading_ = false;
  std::shared_ptr<Pin> sink_pin_;
};

}  // namespace rdmo
