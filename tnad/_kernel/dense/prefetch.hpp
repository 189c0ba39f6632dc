// Fetches the next block of an operand a little at a time, while this block is being multiplied.
#pragma once

#include "axes.hpp"

struct Offsets {
    const Index *at;
    Index count;

    bool starts_densely() const { return count > 2 && at[2] - at[0] == 2; }
    // As the rows of a complex array do, where they are neighbours.
    bool starts_in_pairs() const { return count > 2 && at[2] - at[0] == 4; }
    bool has_short_runs(Index run) const { return count > run && at[run] - at[0] != run; }
};

template <class Real>
class Prefetcher {
    static constexpr Index LINE = 64 / sizeof(Real);

    const Real *base = nullptr;
    Offsets outer{}, inner{};
    Index i = 0, j = 0, step = LINE, lines = 0;

public:
    Prefetcher() = default;

    // It covers base[x + y] for all the listed x and y, in so many calls to `advance`.
    Prefetcher(const Real *base, Offsets x, Offsets y, Index calls)
        : base(base), outer(x), inner(y) {
        if (!inner.starts_densely()) std::swap(outer, inner);
        if (inner.starts_in_pairs()) step /= 2;
        else if (!inner.starts_densely()) outer.count = 0;
        else if (inner.has_short_runs(3 * LINE)) step /= 2;  // or else their ends would be missed
        lines = ceil_div(outer.count * ceil_div(inner.count, step), calls);
    }

    bool is_done() const { return i >= outer.count; }

    void advance() {
        for (Index wanted = lines; wanted > 0 && !is_done();) {
            const Real *row = base + outer.at[i];
            const Index end = min(j + wanted * step, inner.count);
            for (; j < end; j += step, wanted--) __builtin_prefetch(row + inner.at[j], 0, 2);
            if (j >= inner.count) i++, j = 0;
        }
    }
};
