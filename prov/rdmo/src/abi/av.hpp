#pragma once

#include "abi/domain.hpp"
#include "proto/core/address_book.hpp"

namespace rdmo {

struct Av : fid_av, Shared {
  using Handle = fid_av;

  Use<Domain> domain;
  bool sets_user_ids = false;  // It was opened with FI_AV_USER_ID.
  AddressBook book;
  bool is_map = false;
  std::vector<const fid_av_set*> sets;  // The open ones.
};

int open_av(fid_domain* domain, fi_av_attr* attributes, fid_av** av, void* context) noexcept;

}  // namespace rdmo
