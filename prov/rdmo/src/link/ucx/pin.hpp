// Memory that peers reach by UCX. Its key stands for a packed one, which channels send ahead.
#pragma once

#include <unordered_set>

#include "link/ucx/format.hpp"
#include "link/ucx/module.hpp"

namespace rdmo::ucx {

class UcxLink;

class UcxPin final : public Pin {
 public:
  // Without a mapping it is for our own jobs, which copy.
  UcxPin(UcxLink& link, KeyNotice notice, std::unique_ptr<Mapping> mapping)
      : link_(link), notice_(notice), mapping_(std::move(mapping)) {}
  ~UcxPin() override;

  [[nodiscard]] uint64_t remote_key() const noexcept override { return notice_.key; }
  [[nodiscard]] const KeyNotice& notice() const noexcept { return notice_; }
  [[nodiscard]] Bytes packed_key() const noexcept { return mapping_->packed_key(); }
  // True if that channel's peer has yet to be sent the packed key.
  [[nodiscard]] bool note_shared(uint32_t channel) const {
    return mapping_ && channels_.insert(channel).second;
  }

 private:
  UcxLink& link_;
  KeyNotice notice_;
  std::unique_ptr<Mapping> mapping_;
  mutable std::unordered_set<uint32_t> channels_;
};

}  // namespace rdmo::ucx
