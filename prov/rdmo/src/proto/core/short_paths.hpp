// SPDX-License-Identifier: BSD-2-Clause
// The usual small operation has a short path: a function named *_small, beside the general code that it
// abbreviates. It either does exactly what that code would, or returns false and has changed nothing.
#pragma once

namespace rdmo {

// The test suite also runs on a build without them, so that the two cannot drift apart.
#ifdef RDMO_WITHOUT_SHORT_PATHS
inline constexpr bool kShortPaths = false;
#else
inline constexpr bool kShortPaths = true;
#endif

}  // namespace rdmo
