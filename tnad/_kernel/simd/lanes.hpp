// Moves from lane to lane.
#pragma once

#include <utility>

#include "simd/masks.hpp"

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
    typedef Real Vector __attribute__((vector_size(LANES * sizeof(Real))));
    typedef Real Stored __attribute__((vector_size(sizeof(Vector)), aligned(1), may_alias));
    Vector square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) square[i] = *reinterpret_cast<const Stored *>(from(i));
    transpose(square, std::make_integer_sequence<int, LANES>{});
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) *reinterpret_cast<Stored *>(to(i)) = square[i];
}

// Whether these offsets follow on from each other. They must lie in runs no shorter than a vector,
// so that they have one jump at most.
template <int LANES>
bool are_neighbours(const Index *at) {
    return at[LANES - 1] - at[0] == LANES - 1;
}
