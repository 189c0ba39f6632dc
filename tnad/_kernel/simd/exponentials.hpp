// The exponential and the logarithm of each lane, to within a few units in the last place.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "axes.hpp"

template <class Real, int BYTES>
struct Exponentials {
    using Limits = std::numeric_limits<Real>;
    using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
    typedef Real Vector __attribute__((vector_size(BYTES), aligned(1), may_alias));
    typedef Word Bits __attribute__((vector_size(BYTES)));

    static constexpr int LANES = BYTES / sizeof(Real), DIGITS = Limits::digits - 1;
    static constexpr int BIAS = Limits::max_exponent - 1;
    static constexpr Real INF = Limits::infinity(), LN2 = M_LN2;
    // Added to a number, this leaves the nearest integer in the lowest bits.
    static constexpr Real ROUNDER = Word(3) << (DIGITS - 1);

    // The x below which e^x 2^power underflows.
    static constexpr Real lowest(int power) { return (2 - BIAS - power) * LN2; }

    // x becomes e^x 2^power, for x ≤ 0. It is 0 for an underflow, or for NaN.
    static void exp(Vector &x, int power = 0) {
        const Vector rounded = x * Real(M_LOG2E) + ROUNDER, rest = x - (rounded - ROUNDER) * LN2;
        Vector series{};
#pragma GCC unroll 16
        for (int i = DIGITS > 23 ? 12 : 7; i >= 0; i--) series = series * rest + INVERSE_FACTORIALS[i];
        const Bits scaled = Bits(series) + ((Bits(rounded) + power) << DIGITS);
        x = x > lowest(power) ? Vector(scaled) : Vector{};
    }

    // x becomes ln(x / 2^power), for x ≥ 0.
    static void log(Vector &x, int power = 0) {
        const Bits exponent = Bits(x * Real(M_SQRT2)) >> DIGITS;
        const Vector near_one = Vector(Bits(x) - ((exponent - BIAS) << DIGITS));
        const Vector whole = Vector(Bits(Vector{} + ROUNDER) + exponent) - (ROUNDER + BIAS + power);
        const Vector s = (near_one - 1) / (near_one + 1), square = s * s;
        Vector series{};  // of 2 artanh s
#pragma GCC unroll 16
        for (int i = DIGITS > 23 ? 19 : 9; i > 0; i -= 2) series = series * square + Real(2) / i;
        x = x > 0 ? whole * LN2 + series * s : Vector{} - INF;
    }

    // Calls `change(vector)` along an array. Spare lanes repeat the last entry.
    template <class Entry, class Change>
    static void along(Entry *x, Index count, const Change &change) {
        // A copy, as clang takes any Vector that is passed by reference to be aligned.
        const auto changed = [&](Entry *at) {
            alignas(BYTES) Vector vector = *reinterpret_cast<const Vector *>(at);
            change(vector);
            if constexpr (!std::is_const_v<Entry>) *reinterpret_cast<Vector *>(at) = vector;
        };
        Index i = 0;
        for (; i + LANES <= count; i += LANES) changed(x + i);
        if (i >= count) return;
        Real rest[LANES];
        for (int lane = 0; lane < LANES; lane++) rest[lane] = x[min(i + lane, count - 1)];
        changed(rest);
        if constexpr (!std::is_const_v<Entry>) std::memcpy(x + i, rest, (count - i) * sizeof(Real));
    }

private:
    static constexpr Real INVERSE_FACTORIALS[] = {
        1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
        1. / 3628800, 1. / 39916800, 1. / 479001600};
};
