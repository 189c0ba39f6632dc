// Moves between memory and some of a vector's lanes, and from lane to lane.
#pragma once

#include <immintrin.h>

#include <utility>

#include "axes.hpp"

// With AVX-512, lanes `first` to `end` are read from, or written to, neighbouring entries at once.
#define WIDE __attribute__((target("avx512f"))) inline

inline unsigned lane_mask(Index first, Index end) { return (1u << end) - (1u << first); }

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

// Picks lanes by their numbers, which run on from `a` to `b`.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, decltype(a < b){lanes})
#endif

// Transposes a square of vectors, by exchanging ever larger blocks across its diagonal.
template <int BLOCK = 1, class Vector, int... LANE>
void transpose(Vector *square, std::integer_sequence<int, LANE...> lanes) {
    constexpr int LANES = sizeof...(LANE);
#pragma GCC unroll 16
    for (int row = 0; row < LANES; row++) {
        if (row & BLOCK) continue;
        const Vector a = square[row], b = square[row + BLOCK];
        square[row] = SHUFFLE(a, b, (LANE & BLOCK ? LANES + LANE - BLOCK : LANE)...);
        square[row + BLOCK] = SHUFFLE(a, b, (LANE & BLOCK ? LANES + LANE : LANE + BLOCK)...);
    }
    if constexpr (2 * BLOCK < LANES) transpose<2 * BLOCK>(square, lanes);
}

// Reads a square from the vectors at `from(i)`, and writes its transpose to those at `to(i)`.
template <int LANES, class Real, class From, class To>
void turn_square(const From &from, const To &to) {
    typedef Real Vector __attribute__((vector_size(LANES * sizeof(Real)), aligned(1), may_alias));
    Vector square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) square[i] = *reinterpret_cast<const Vector *>(from(i));
    transpose(square, std::make_integer_sequence<int, LANES>{});
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) *reinterpret_cast<Vector *>(to(i)) = square[i];
}

// Whether these offsets follow on from each other. They must lie in runs no shorter than a vector,
// so that they have one jump at most.
template <int LANES>
bool are_neighbours(const Index *at) {
    return at[LANES - 1] - at[0] == LANES - 1;
}
