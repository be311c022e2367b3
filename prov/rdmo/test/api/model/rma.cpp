// SPDX-License-Identifier: BSD-2-Clause
// Writes and reads, of one piece or many.
#include "model/kinds.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {
namespace {

class Transfer : public Operation {
 public:
  explicit Transfer(bool is_write) : Operation(is_write ? "write" : "read", Family::kRma) {
    writes = is_write;
  }

  [[nodiscard]] ssize_t post(const Call& call) const override {
    std::vector<fi_rma_iov> remote;
    remote.reserve(extents.size());
    for (const Extent& extent : extents) remote.push_back({extent.offset, extent.len, extent.key});
    remote.back().key = key_to_use(remote.back().key);
    const auto [address, len, key] = remote[0];
    if (silent) return fi_inject_write(call.ep, call.input, len, call.peer, address, key);
    if (is_plain()) {
      return writes ? fi_write(call.ep, call.input, len, nullptr, call.peer, address, key, call.context)
                    : fi_read(call.ep, call.result, len, nullptr, call.peer, address, key, call.context);
    }
    const std::vector<iovec> local =
        writes ? split(call.input, input_bytes) : split(call.result, result_bytes);
    const fi_msg_rma msg{local.data(),  nullptr,       local.size(), call.peer,
                         remote.data(), remote.size(), call.context, id};
    return (writes ? fi_writemsg : fi_readmsg)(call.ep, &msg, flags | FI_COMPLETION);
  }

  void apply(Reference& reference, const uint8_t* result) const override {
    Image& arena = reference.arena(stream);
    const Bytes data = input();
    size_t at = 0;
    for (const Extent& extent : extents) {
      writes ? arena.write(extent.offset, data.data() + at, extent.len)
             : arena.expect(extent.offset, result + at, extent.len);
      at += extent.len;
    }
  }
};

void draw_transfer(Burst& burst, bool writes, bool in_pieces) {
  auto transfer = std::make_unique<Transfer>(writes);
  const size_t bytes = burst.draw_bytes(0, SIZE_MAX);
  (writes ? transfer->input_bytes : transfer->result_bytes) = bytes;
  transfer->extents = burst.draw_extents(bytes, in_pieces ? burst.draw_piece_count(bytes) : 1);
  burst.add(std::move(transfer), {.inject = true, .cq_data = writes, .wrong_key = bytes != 0});
}

}  // namespace

void draw_write(Burst& burst) { draw_transfer(burst, true, false); }
void draw_read(Burst& burst) { draw_transfer(burst, false, false); }
void draw_scatter(Burst& burst) { draw_transfer(burst, true, true); }
void draw_gather(Burst& burst) { draw_transfer(burst, false, true); }

}  // namespace rdmo::test::model
