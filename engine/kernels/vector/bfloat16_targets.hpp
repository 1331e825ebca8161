#pragma once

// As int8_targets.hpp, and with the instruction sets that multiply bfloat16 and round to it.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX10_2 | HWY_ALL_SVE)
