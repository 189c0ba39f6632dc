// Moves between memory and some of a vector's lanes.
#pragma once

#include "axes.hpp"

inline unsigned lane_mask(Index first, Index end) { return (1u << end) - (1u << first); }

#ifdef __x86_64__
#include <immintrin.h>

// With AVX-512, lanes `first` to `end` are read from, or written to, neighbouring entries at once.
#define WIDE __attribute__((target("avx512f"))) inline

// `at` is where lane 0 would be. No entry outside the mask is touched.
WIDE void load_lanes(void *vector, const double *at, unsigned mask) {
    _mm512_storeu_pd(vector, _mm512_mask_loadu_pd(_mm512_loadu_pd(vector), mask, at));
}

WIDE void load_lanes(void *vector, const float *at, unsigned mask) {
    _mm512_storeu_ps(vector, _mm512_mask_loadu_ps(_mm512_loadu_ps(vector), mask, at));
}

WIDE void store_lanes(const void *vector, double *at, unsigned mask) {
    _mm512_mask_storeu_pd(at, mask, _mm512_loadu_pd(vector));
}

WIDE void store_lanes(const void *vector, float *at, unsigned mask) {
    _mm512_mask_storeu_ps(at, mask, _mm512_loadu_ps(vector));
}

#undef WIDE
#else
// Only tiles of 64 bytes call these.
void load_lanes(void *, const void *, unsigned);
void store_lanes(const void *, void *, unsigned);
#endif
