// A product in a semiring.
//
// For max-plus, the tiles add and compare. For logarithms they multiply as usual: each operand is
// shifted by its largest entry, and exponentiated as it is gathered. Entries that may have lost
// something to underflow are summed again, term by term.
#pragma once

#include <mutex>

#include "dense/product.hpp"

constexpr Index WORTH_TILES = 64;  // terms, for each position of the batch

template <int BYTES, class Real>
bool find_range(const Entries &entries, const Real *first, Range<Real> &range, const Team &team) {
    std::mutex lock;
    return team.share(ceil_div(entries.size, ADDED_AT_ONCE), [&](Index task) {
        const Index start = task * ADDED_AT_ONCE, end = min(start + ADDED_AT_ONCE, entries.size);
        Range<Real> part;
        run(Measuring<Real, BYTES>{{}, entries, first, start, end, part});
        const std::lock_guard<std::mutex> guard(lock);
        return range.include(part), true;
    });
}

// A sum of k terms that is at least this large has lost nothing that matters to underflow.
template <class Math, class Real>
Real least_trusted(Range<Real> a, Range<Real> b, Index k) {
    const Real x = a.least - a.top, y = b.least - b.top, lowest = Math::lowest(HEADROOM<Real>);
    if (min(x, y) > lowest && x + y > Math::lowest(2 * HEADROOM<Real>)) return 0;
    return std::ldexp(Real(k), 4 - Math::BIAS + HEADROOM<Real> + Math::DIGITS);
}

// Whether, by a sample, so many are below `trusted` that tiles would sum them all more quickly.
template <class Real>
bool are_many_lost(const Entries &entries, const Real *result, Real trusted) {
    constexpr Index SAMPLES = 32, LARGE_PRIME = 2654435761;
    Index lost = 0;
    for (Index i = 0; trusted > 0 && i < SAMPLES; i++)
        lost += result[entries.axes.offset(RESULT, i * LARGE_PRIME % entries.size)] < trusted;
    return 5 * lost > SAMPLES;
}

template <class Tiling, class Real>
bool multiply_in_semiring(Product product, const Real *left, const Real *right, Real *result,
                          const Team &team) {
    constexpr int BYTES = Tiling::VECTOR_BYTES;
    using Math = Exponentials<Real, BYTES>;
    const Index k = product.summed.size();
    if (k == 1) product.semiring = MAX_PLUS;

    bool is_tiled = product.rows.size() * product.columns.size() * k >= WORTH_TILES;
    Range<Real> a, b;
    if (is_tiled && !(find_range<BYTES>({product, LEFT}, left, a, team) &&
                      find_range<BYTES>({product, RIGHT}, right, b, team)))
        return false;
    is_tiled &= a.top + b.top < Math::INF;  // the tiles would lose a NaN
    product.top[LEFT] = a.top, product.top[RIGHT] = b.top;
    if (is_tiled && !multiply<Tiling>(product, left, right, result, team)) return false;
    if (is_tiled && product.semiring == MAX_PLUS) return true;

    const Entries entries(product, RESULT);
    const Real trusted = is_tiled ? least_trusted<Math>(a, b, k) : Math::INF;
    if (is_tiled && are_many_lost(entries, result, trusted)) {
        product.semiring = LOG_BY_TERMS;
        return multiply<Tiling>(product, left, right, result, team);
    }
    return team.share(ceil_div(entries.size, MOST_COLUMNS), [&](Index task) {
        const Span span{task * MOST_COLUMNS, min(MOST_COLUMNS, entries.size - task * MOST_COLUMNS)};
        run(Finishing<Real, BYTES>{{}, product, entries, left, right, result, span, is_tiled, trusted});
        return true;
    });
}
