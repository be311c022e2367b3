// SPDX-License-Identifier: BSD-2-Clause
// Lookups that follow remote pointers, one at a time: by a chain, or by a read for each link.
#pragma once

#include "fabric_port.hpp"
#include "rounds.hpp"

namespace bench {

// Lists whose nodes lie in random places. A node is a link and a value, which counts only in the last node.
class LinkedLists {
 public:
  static constexpr size_t kLists = 64;
  static constexpr uint64_t kEnd = UINT64_MAX;

  // In `get`, a list is a bucket and the entry that it points to.
  explicit LinkedLists(const Trial& trial)
      : has_buckets_(trial.test == Test::kGet),
        length_(has_buckets_ ? 2 : trial.depth),
        value_bytes_(trial.size),
        places_(shuffled(kLists * length_)) {}

  [[nodiscard]] size_t bytes() const { return places_.size() * whole_lines(node_bytes()); }
  [[nodiscard]] size_t length() const { return length_; }
  [[nodiscard]] size_t value_bytes() const { return value_bytes_; }
  [[nodiscard]] size_t node_bytes() const { return sizeof kEnd + value_bytes_; }
  [[nodiscard]] size_t first_node_bytes() const { return has_buckets_ ? sizeof kEnd : node_bytes(); }
  [[nodiscard]] size_t offset_of(size_t list, size_t node) const {
    return places_[list * length_ + node] * whole_lines(node_bytes());
  }

  // Numbers the values anew for a round. `address` is the initiator's name for `memory`.
  void fill(std::byte* memory, uint64_t address, const Round& round) const {
    for (size_t list = 0; list < kLists; ++list) {
      for (size_t node = 0; node < length_; ++node) {
        const uint64_t link = node + 1 < length_ ? address + offset_of(list, node + 1) : kEnd;
        std::memcpy(memory + offset_of(list, node), &link, sizeof link);
      }
      Payload(value_bytes_, round.whole)
          .write(memory + offset_of(list, length_ - 1) + sizeof kEnd, round.first + list);
    }
  }

 private:
  bool has_buckets_;
  size_t length_;
  size_t value_bytes_;
  std::vector<uint32_t> places_;
};

class ListReader {
 public:
  ListReader(FabricPort& port, const LinkedLists& lists, Remote memory, bool by_chain)
      : port_(port),
        lists_(lists),
        memory_(memory),
        by_chain_(by_chain),
        buffer_(port.allocate(sizeof(fi_rdmo_chain_result) + lists.node_bytes())) {
    fi_rdmo_chain_init(&chain_);
    fi_rdmo_chain_label(&chain_, 0);
    fi_rdmo_chain_set(&chain_, kNode, fi_rdmo_reg(kLink));
    fi_rdmo_chain_load(&chain_, kLink, fi_rdmo_at(0, kNode, 0), sizeof(uint64_t));
    fi_rdmo_chain_branch_if(&chain_, fi_rdmo_reg(kLink), FI_RDMO_CHAIN_NE, fi_rdmo_const(LinkedLists::kEnd),
                            0);
    fi_rdmo_chain_read(&chain_, fi_rdmo_at(0, kNode, sizeof(uint64_t)), fi_rdmo_const(lists.value_bytes()));
    if (fi_rdmo_chain_end(&chain_) != 0) throw std::logic_error("the lookup's chain is malformed");
  }

  [[nodiscard]] std::string method() const {
    return by_chain_ ? "chain" : std::to_string(lists_.length()) + " dependent reads";
  }

  void run(const Round& round) {
    const Payload payload(lists_.value_bytes(), round.whole);
    for (uint64_t i = 0; i < round.count; ++i) {
      const size_t list = i % LinkedLists::kLists;
      const uint64_t first = memory_.address + lists_.offset_of(list, 0);
      payload.check(by_chain_ ? run_chain(first) : read_each(first), round.first + list);
    }
  }

 private:
  enum Register : unsigned { kLink, kNode };

  // Both return the last node's value.
  const std::byte* run_chain(uint64_t first) {
    auto* result = reinterpret_cast<fi_rdmo_chain_result*>(buffer_);
    port_.run_chain(data_id(0), chain_,
                    {{memory_.key}, {first}, nullptr, 0, result, sizeof *result + lists_.value_bytes(), 0});
    port_.wait(data_id(0));
    return buffer_ + sizeof *result;
  }

  const std::byte* read_each(uint64_t link) {
    for (size_t bytes = lists_.first_node_bytes(); link != LinkedLists::kEnd; bytes = lists_.node_bytes()) {
      port_.read(data_id(0), buffer_, bytes, {link, memory_.key});
      port_.wait(data_id(0));
      std::memcpy(&link, buffer_, sizeof link);
    }
    return buffer_ + sizeof link;
  }

  FabricPort& port_;
  const LinkedLists& lists_;
  Remote memory_;
  bool by_chain_;
  std::byte* buffer_;
  fi_rdmo_chain chain_{};
};

}  // namespace bench
