// The fuzzers. Each runs a script, and makes its own seeds with the product's encoders.
#pragma once

#include "os/clock.hpp"
#include "test/fuzz/script.hpp"

namespace rdmo::test::fuzz {

using Steps = std::span<Step>;
using Seeds = std::vector<Script>;

void run_address(Step scene, Steps steps);
void run_chain(Step scene, Steps steps);
void run_control(Step scene, Steps steps);
void run_frames(Step scene, Steps steps);
void run_handshake(Step scene, Steps steps);
void run_log(Step scene, Steps steps);
void run_records(Step scene, Steps steps);

Seeds address_seeds();
Seeds chain_seeds();
Seeds control_seeds();
Seeds frames_seeds();
Seeds handshake_seeds();
Seeds log_seeds();
Seeds records_seeds();

// Otherwise the product's clock moves by a microsecond for each reading.
void pass_time(Instant time);

}  // namespace rdmo::test::fuzz
