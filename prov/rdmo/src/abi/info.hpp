// fi_getinfo: what we offer, and what of it a caller's hints select.
#pragma once

#include <rdma/fabric.h>

#include "proto/core/context.hpp"

namespace rdmo {

inline constexpr const char* kName = "rdmo";
inline constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr uint64_t kTransmitOpFlags =
    FI_COMPLETION | FI_INJECT | kCompletionLevels | FI_COMMIT_COMPLETE;
inline constexpr uint64_t kReceiveOpFlags = FI_COMPLETION | FI_MULTI_RECV | kCompletionLevels;
// FI_MR_BASIC and FI_MR_SCALABLE, whose macros newer headers deprecate.
inline constexpr int kMrBasic = 1;
inline constexpr int kMrScalable = 2;

// Such a caller has shorter structs, and an mr_mode that is no set of bits. A program that fills in its own
// fi_fabric_attr leaves the version 0, which says nothing.
constexpr bool is_before_1_5(uint32_t api_version) noexcept {
  return api_version != 0 && api_version < FI_VERSION(1, 5);
}

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
             fi_info** info) noexcept;

// Null if we can provide all that `info` asks for; else the field that we cannot. Parts of it may be missing.
const char* unmet(const fi_info& info) noexcept;

// With the modifiers that `caps` implies. None asked for is all that are harmless.
uint64_t caps_for(uint64_t caps) noexcept;
// The local buffers that one transmit may have.
size_t transmit_buffers_for(const fi_info& info) noexcept;
size_t region_buffers_for(const fi_domain_attr& domain) noexcept;
Ordering ordering_for(const fi_info& info) noexcept;
bool uses_shared_receives(const fi_info& info) noexcept;
// As that, or by the domain's attributes alone.
bool asks_for_shared_receives(const fi_info& info) noexcept;

}  // namespace rdmo
