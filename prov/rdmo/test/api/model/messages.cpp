// SPDX-License-Identifier: BSD-2-Clause
// Sends. The target checks their data, and the judge that they arrive.
#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

// Untagged, to whichever of the target's few buffers is next, so it is often unexpected.
class PooledSend : public Operation {
 public:
  PooledSend() : Operation("send", Family::kMessage) {}

  [[nodiscard]] ssize_t post(const Call& call) const override {
    if (silent) return fi_injectdata(call.ep, call.input, input_bytes, id, call.peer);
    if (is_plain())
      return fi_senddata(call.ep, call.input, input_bytes, nullptr, id, call.peer, call.context);
    const std::vector<iovec> local = split(call.input, input_bytes);
    const fi_msg msg{local.data(), nullptr, local.size(), call.peer, call.context, id};
    return fi_sendmsg(call.ep, &msg, flags | FI_REMOTE_CQ_DATA | FI_COMPLETION);
  }
};

// Tagged, to a receive that the target has posted in the arena before the round.
class PlacedSend : public Operation {
 public:
  PlacedSend() : Operation("tagged send", Family::kMessage) {}

  [[nodiscard]] ssize_t post(const Call& call) const override {
    if (silent) return fi_tinject(call.ep, call.input, input_bytes, call.peer, id);
    if (is_plain()) return fi_tsend(call.ep, call.input, input_bytes, nullptr, call.peer, id, call.context);
    const std::vector<iovec> local = split(call.input, input_bytes);
    const fi_msg_tagged msg{local.data(), nullptr, local.size(), call.peer, id, 0, call.context, 0};
    return fi_tsendmsg(call.ep, &msg, flags | FI_COMPLETION);
  }

  void apply(Reference& reference, const uint8_t* /*result*/) const override {
    reference.arena(stream).write(extents[0].offset, input().data(), input_bytes);
  }
};

}  // namespace

void draw_pooled_send(Burst& burst) {
  auto send = std::make_unique<PooledSend>();
  send->writes = true;
  send->input_bytes = burst.draw_bytes(0, kLongestPooledMessage);
  burst.add(std::move(send), {.inject = true});
}

void draw_placed_send(Burst& burst) {
  // A posted receive outlives its region.
  if (burst.arena_closes()) return draw_pooled_send(burst);
  auto send = std::make_unique<PlacedSend>();
  send->writes = true;
  send->input_bytes = burst.draw_bytes(0, SIZE_MAX);
  send->extents = burst.draw_extents(send->input_bytes, 1);
  burst.add(std::move(send), {.inject = true});
}

}  // namespace rdmo::test::model
