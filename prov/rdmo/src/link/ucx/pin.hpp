// Memory that peers reach by UCX. Its key stands for a packed one, which channels send ahead.
#pragma once

#include <unordered_set>

#include "link/ucx/format.hpp"
#include "link/ucx/module.hpp"

namespace rdmo::ucx {

class UcxLink;

class UcxPin final : public Pin {
 public:
  // A pin without a mapping is only for our own jobs, which copy through bounce buffers.
  UcxPin(UcxLink& link, KeyRange range, std::unique_ptr<Mapping> mapping)
      : link_(link), range_(range), mapping_(std::move(mapping)) {}
  ~UcxPin() override;

  [[nodiscard]] uint64_t remote_key() const noexcept override { return range_.key; }
  [[nodiscard]] const KeyRange& range() const noexcept { return range_; }
  [[nodiscard]] Bytes packed_key() const noexcept { return mapping_->packed_key(); }
  // True if that channel's peer has yet to be sent the packed key.
  [[nodiscard]] bool note_shared(uint32_t channel) const {
    return mapping_ && channels_.insert(channel).second;
  }

 private:
  UcxLink& link_;
  KeyRange range_;
  std::unique_ptr<Mapping> mapping_;
  mutable std::unordered_set<uint32_t> channels_;
};

}  // namespace rdmo::ucx
