#pragma once

// Include this before Highway, in a file that needs the dot product of bytes. It adds AVX3_DL, which has
// that, and which other files leave out to compile sooner.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
