// SPDX-License-Identifier: BSD-2-Clause
#include "coll/run.hpp"

#include "exec/atomics.hpp"

namespace rdmo::coll {
namespace {

// A program may give one buffer as both input and result, and null for an empty one.
void move_bytes(std::byte* to, const std::byte* from, size_t bytes) noexcept {
  if (bytes != 0 && to != from) std::memmove(to, from, bytes);
}

Run::Stage stage_after_part(Run::Stage stage, size_t left) noexcept {
  if (left == 0) return Run::Stage::kDone;
  return stage == Run::Stage::kFirst ? Run::Stage::kReady : Run::Stage::kMore;
}

}  // namespace

Run::Run(const Signature& signature, uint32_t members, uint32_t rank, const std::byte* input,
         std::byte* result)
    : signature_(signature), schedule_(signature, members, rank), result_(result), vector_(result) {
  const VectorPart own = schedule_.own_block();
  if (signature.collective == FI_ALLREDUCE) {
    move_bytes(result, input, schedule_.vector_bytes());
  } else if (signature.collective == FI_ALLGATHER) {
    move_bytes(result + own.offset, input, own.bytes);
  } else if (signature.collective == FI_SCATTER && rank == signature.root) {
    vector_ = const_cast<std::byte*>(input);
  } else if (signature.collective == FI_SCATTER) {
    origin_ = own.offset;
    if (const size_t bytes = schedule_.subtree().bytes; bytes != own.bytes) {
      if (!forwarded_.resize(bytes)) throw std::bad_alloc();
      vector_ = forwarded_.span().data();
    }
  }
  begin_step();
}

void Run::begin_step() noexcept {
  if (!is_over()) {
    step_ = schedule_.step(number_);
    sending_ = receiving_ = Stage::kFirst;
  } else if (signature_.collective == FI_SCATTER) {
    const VectorPart own = schedule_.own_block();
    move_bytes(result_, vector_ + (own.offset - origin_), own.bytes);
  }
}

bool Run::next_step() noexcept {
  if (sending_ != Stage::kDone || receiving_ != Stage::kDone) return false;
  ++number_;
  begin_step();
  return true;
}

MutableBytes Run::take_front(VectorPart& left, size_t most) const noexcept {
  const size_t whole = schedule_.vector_bytes();
  const size_t at = (left.offset + whole - origin_) % whole;
  const size_t bytes = std::min(most, whole - at);
  left = {left.offset + bytes, left.bytes - bytes};
  return {vector_ + at, bytes};
}

void Run::send(MutableBytes part) noexcept {
  while (!part.empty()) {
    const MutableBytes from = take_front(step_.sent, part.size());
    copy_bytes(part.data(), from.data(), from.size());
    part = part.subspan(from.size());
  }
  sending_ = stage_after_part(sending_, unsent());
}

bool Run::receive(Bytes part) noexcept {
  const size_t element_bytes = datatype_size(signature_.datatype);
  const bool fits = receiving_ == Stage::kFirst ? part.size() == std::min(unreceived(), kFirstPartBytes)
                                                : receiving_ == Stage::kMore && part.size() <= unreceived();
  if (!fits || part.size() % element_bytes != 0) return false;
  while (!part.empty()) {
    const MutableBytes to = take_front(step_.received, part.size());
    if (step_.reduces) {
      apply_to_copy(signature_.datatype, signature_.op, to.data(), part.data(), nullptr, nullptr,
                    to.size() / element_bytes);
    } else {
      copy_bytes(to.data(), part.data(), to.size());
    }
    part = part.subspan(to.size());
  }
  receiving_ = stage_after_part(receiving_, unreceived());
  return true;
}

}  // namespace rdmo::coll
