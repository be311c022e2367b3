// SPDX-License-Identifier: BSD-2-Clause
// The usual small operation has a short path: a function named *_small, beside the general code that it
// abbreviates. It either does exactly what that code would, or declines and has changed nothing. One named
// *_shortcut is shorter still, and serves only while the *_small one has found nothing in the way.
#pragma once

namespace rdmo {

// The test suite also runs on a build without them, so that the two cannot drift apart.
#ifdef RDMO_WITHOUT_SHORT_PATHS
inline constexpr bool kShortPaths = false;
#else
inline constexpr bool kShortPaths = true;
#endif

// How far a short path has come in a FrameRun.
enum class RunEnd : unsigned char {
  kDeclined,   // It has done nothing, and the frame is the general code's.
  kStopped,    // It has taken some frames, and the run stands at one that it has not.
  kExhausted,  // It has taken all.
};

}  // namespace rdmo
