// A list of products and copies of real arrays that carry exponents, as tape.py describes it.
#pragma once

#include <cmath>
#include <cstring>

#include "dense/request.hpp"

// These are as in exponents.py.
constexpr double EXPONENT_OF_ZEROS = -0x1p40;
struct Scale {
    double exponent, least;
};
struct Powers {
    double largest, lowest, slack;
};

// The smallest magnitude apart from zeros, and the largest, which is NaN if any entry is.
// Magnitudes are ordered as their bits are, and 0 - 1 wraps to the top.
template <class Real>
__attribute__((always_inline)) inline void measure(const Real *x, Index count, Real *found) {
    using Bits = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
    typedef Bits Vector __attribute__((vector_size(32)));
    constexpr Index LANES = sizeof(Vector) / sizeof(Bits);
    Vector high{}, low = ~high;
    for (Index i = 0; i < count; i += LANES) {
        Vector bits{};
        if (i + LANES <= count) std::memcpy(&bits, x + i, sizeof bits);
        else std::memcpy(&bits, x + i, (count - i) * sizeof(Real));
        bits &= Bits(-1) >> 1, high = bits > high ? bits : high;
        bits -= 1, low = bits < low ? bits : low;
    }
    Bits ends[2] = {low[0], high[0]};
    for (Index i = 1; i < LANES; i++) ends[0] = min<Bits>(ends[0], low[i]), ends[1] = max<Bits>(ends[1], high[i]);
    ends[0]++, std::memcpy(found, ends, sizeof ends);
}

// HostExponents.stripped, for an array whose factors have these scales.
template <class Real>
#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
Scale stripped(Real *x, Index count, Scale a, Scale b, Powers powers) {
    typedef Real Vector __attribute__((vector_size(32), aligned(1), may_alias));
    constexpr Index LANES = sizeof(Vector) / sizeof(Real);
    Vector *const vectors = reinterpret_cast<Vector *>(x);
    Real sizes[2];
    measure(x, count, sizes);
    double exponent = a.exponent + b.exponent;
    const bool is_lost = a.least + b.least - exponent < powers.lowest || !std::isfinite(sizes[1]);
    if (is_lost) return {0, -INFINITY};  // the pass will run again
    if (!sizes[1]) return {EXPONENT_OF_ZEROS, -EXPONENT_OF_ZEROS};
    const double least = exponent + std::log10(double(sizes[0]));
    double power = std::floor(std::log10(double(sizes[1])));
    for (power *= std::abs(power) > powers.slack; power;) {
        const double step = std::clamp(power, -powers.largest, powers.largest);
        // Small powers of ten are exact, and their inverses are not.
        const Real up = std::pow(10, max(-step, 0.0)), down = std::pow(10, max(step, 0.0));
        for (Index i = 0; i < count / LANES; i++) vectors[i] = vectors[i] * up / down;
        for (Index i = count - count % LANES; i < count; i++) x[i] = x[i] * up / down;
        power -= step, exponent += step;
    }
    return {exponent, least - exponent < powers.lowest ? -INFINITY : least};
}

struct Line {
    enum : Index { COPY = -1, RESCALE = -2 };
    Index what;  // one of those, or where a product's request starts
    Index entries, target, a, b, scale;  // the last four are registers

    template <class Real>
    bool run(const char *requests, void *const *arrays, Scale *scales, Powers powers, const Team &team) const {
        Real *const x = static_cast<Real *>(arrays[target]);
        if (what == COPY) std::memcpy(x, arrays[a], entries * sizeof(Real));
        if (what == RESCALE) scales[scale] = stripped(x, entries, scales[a], scales[b], powers);
        if (what < 0) return true;
        void *const own[] = {arrays[a], arrays[b], x};
        return reinterpret_cast<const Request *>(requests + what)->run(own, team);
    }
};
