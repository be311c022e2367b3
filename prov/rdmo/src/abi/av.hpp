#pragma once

#include "abi/domain.hpp"
#include "proto/core/address_book.hpp"

namespace rdmo {

struct Av : fid_av, Shared {
  using Handle = fid_av;

  Use<Domain> domain;
  AddressBook book;
};

int open_av(fid_domain* domain, fi_av_attr* attributes, fid_av** av, void* context) noexcept;

}  // namespace rdmo
