#pragma once

#include "abi/boundary.hpp"

namespace rdmo {

struct Fabric : fid_fabric, Shared {
  using Handle = fid_fabric;
};

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) noexcept;

}  // namespace rdmo
