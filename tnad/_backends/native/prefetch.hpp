// Fetches the next block of an operand a little at a time, while this block is being multiplied.
#pragma once

#include "axes.hpp"

struct Offsets {
    const Index *at;
    Index count;

    bool starts_densely() const { return count > 2 && at[2] - at[0] == 2; }
};

template <class Real>
class Prefetcher {
    static constexpr Index LINE = 64 / sizeof(Real);

    const Real *base = nullptr;
    Offsets outer{}, inner{};
    Index i = 0, j = 0, lines = 0;

public:
    Prefetcher() = default;

    // It covers base[x + y] for all the listed x and y, in so many calls to `advance`.
    Prefetcher(const Real *base, Offsets x, Offsets y, Index calls)
        : base(base), outer(x), inner(y) {
        if (!inner.starts_densely()) std::swap(outer, inner);
        if (!inner.starts_densely()) outer.count = 0;
        lines = ceil_div(outer.count * ceil_div(inner.count, LINE), calls);
    }

    bool is_done() const { return i >= outer.count; }

    void advance() {
        for (Index wanted = lines; wanted > 0 && !is_done();) {
            const Real *row = base + outer.at[i];
            const Index end = min(j + wanted * LINE, inner.count);
            for (; j < end; j += LINE, wanted--) __builtin_prefetch(row + inner.at[j], 0, 2);
            if (j >= inner.count) i++, j = 0;
        }
    }
};
