// SPDX-License-Identifier: BSD-2-Clause
#include "harness/on_device.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include "harness/gpu.hpp"

namespace rdmo::test {
namespace {

constexpr std::array kNotOnDevice{
    // These bring their own device memory and back end.
    "Device*",
    "Hmem*",
    // These are not offered together with FI_HMEM.
    "*Collectives*",
    "*Group*",
    "*Owner*",
    "*SharedReceive*",
};

class DriverWatch : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    EXPECT_EQ(gpu::board().misuses.exchange(0), 0U) << "the driver was misused";
  }
};

class CopyCensus : public testing::Environment {
  void TearDown() override {
    const cuda::Board& board = gpu::board();
    std::cout << "copies: " << board.to_device << " to the device, " << board.to_host << " from it, "
              << board.on_device << " on it; " << board.opens << " handles opened, " << board.refused_opens
              << " refused\n";
    EXPECT_NE(board.to_device + board.to_host + board.on_device, 0U) << "nothing went through the stand-in";
  }
};

}  // namespace

bool on_device() {
  const char* setting = std::getenv("RDMO_TEST_DEVICE");
  return setting != nullptr && *setting != '\0';
}

void prepare_device_run() {
  const std::string_view setting = std::getenv("RDMO_TEST_DEVICE");
  if (setting != "all" && setting != "mixed") fail("RDMO_TEST_DEVICE must be all or mixed");
  gpu::load();
  setenv("FI_RDMO_HMEM", "cuda", 1);
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  for (const char* pattern : kNotOnDevice) filter += std::string(":") + pattern;
  GTEST_FLAG_SET(filter, filter);
  testing::UnitTest::GetInstance()->listeners().Append(new DriverWatch);
  testing::AddGlobalTestEnvironment(new CopyCensus);
}

void ask_for_device(fi_info& hints) {
  hints.caps |= FI_HMEM;
  hints.domain_attr->mr_mode |= FI_MR_HMEM;
}

int register_on_device(fid_domain* domain, void* address, size_t bytes, uint64_t access, uint64_t key,
                       fid_mr** region, uint64_t flags, fi_hmem_iface kind) {
  const iovec range{address, bytes};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = key;
  attributes.iface = kind;
  return fi_mr_regattr(domain, &attributes, flags, region);
}

}  // namespace rdmo::test
