// libfabric's atomic types and operations, whose numbers are also the wire's.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <cstddef>

namespace rdmo {

enum class AtomicForm : uint8_t { kPlain, kFetch, kCompare };

// 0 for a type that we do not have.
constexpr size_t datatype_size(unsigned datatype) noexcept {
  constexpr std::array<uint8_t, 16> kSizes{1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16, 16, 32, 16, 16};
  static_assert(sizeof(long double) == 16 && FI_LONG_DOUBLE_COMPLEX == 13 && FI_UINT128 == 15);
  return datatype < kSizes.size() ? kSizes[datatype] : 0;
}

constexpr bool atomic_valid(AtomicForm form, unsigned datatype, unsigned op) noexcept {
  if (datatype_size(datatype) == 0 || op > FI_MSWAP) return false;
  if ((op >= FI_CSWAP) != (form == AtomicForm::kCompare)) return false;
  const bool integer = datatype <= FI_UINT64 || datatype >= FI_INT128;
  const bool complex =
      datatype == FI_FLOAT_COMPLEX || datatype == FI_DOUBLE_COMPLEX || datatype == FI_LONG_DOUBLE_COMPLEX;
  switch (op) {
    case FI_ATOMIC_READ:
      return form == AtomicForm::kFetch;
    case FI_BOR:
    case FI_BAND:
    case FI_BXOR:
    case FI_MSWAP:
      return integer;
    case FI_MIN:
    case FI_MAX:
    case FI_CSWAP_LE:
    case FI_CSWAP_LT:
    case FI_CSWAP_GE:
    case FI_CSWAP_GT:
      return !complex;
    default:
      return true;
  }
}

}  // namespace rdmo
