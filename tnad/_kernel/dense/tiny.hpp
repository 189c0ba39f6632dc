// A batch of real products so tiny that packing them would take longer than multiplying.
#pragma once

#include "dense/product.hpp"

constexpr Index TINY_WORK = 256;  // multiplications of one product; in kernel_costs.py as well
constexpr Index CACHED_WORK = 1024;  // of a block of the batch, which stays in the nearest cache

inline bool is_tiny(const Product &x) {
    const Index work = x.rows.size() * x.columns.size() * x.summed.size();
    return !x.is_complex && !x.conj_right && x.batch.size() > 1 && work < TINY_WORK;
}

// The offsets of some positions along a group of axes, by Array.
struct Listed {
    Index length, in[3][TINY_WORK];

    Listed(const Axes &axes, Span span) : length(span.length) {
        for (const Array array : {LEFT, RIGHT, RESULT}) axes.list(array, span.start, length, in[array]);
    }
    explicit Listed(const Axes &axes) : Listed(axes, {0, axes.size()}) {}
};

// So many neighbouring entries, or vectors, of each product. Only the loop over the batch is long.
template <class Entries, int COUNT, class Real>
void sum_terms(const Listed &batch, const Listed &summed, const Real *left, const Real *right, Real *result) {
    typedef Entries Stored __attribute__((aligned(1), may_alias));
    for (Index b = 0; b < batch.length; b++) {
        const Real *x = left + batch.in[LEFT][b], *y = right + batch.in[RIGHT][b];
        Entries sums[COUNT] = {};
        for (Index k = 0; k < summed.length; k++)
#pragma GCC unroll 4
            for (int i = 0; i < COUNT; i++)
                sums[i] += x[summed.in[LEFT][k]] * reinterpret_cast<const Stored *>(y + summed.in[RIGHT][k])[i];
#pragma GCC unroll 4
        for (int i = 0; i < COUNT; i++) reinterpret_cast<Stored *>(result + batch.in[RESULT][b])[i] = sums[i];
    }
}

template <class Real>
bool multiply_tiny(const Product &product, const Real *left, const Real *right, Real *result, const Team &team) {
    typedef Real Vector __attribute__((vector_size(16)));
    constexpr Index LANES = sizeof(Vector) / sizeof(Real);
    const Listed rows(product.rows), columns(product.columns), summed(product.summed);
    const Index run = min(product.columns.run(RIGHT), product.columns.run(RESULT));
    const Index work = rows.length * columns.length * summed.length;
    const Blocks blocks(product.batch.size(), min(TINY_WORK, CACHED_WORK / work), 1);
    return team.share(blocks.count, [&](Index block) {
        const Listed batch(product.batch, blocks[block]);
        for (Index i = 0; i < rows.length; i++)
            for (Index j = 0, width; j < columns.length; j += width) {
                const Index rest = run - j % run;
                width = rest >= 4 * LANES ? 4 * LANES : rest >= LANES ? LANES : 1;
                const auto sum = width > LANES ? &sum_terms<Vector, 4, Real>
                                 : width > 1   ? &sum_terms<Vector, 1, Real>
                                               : &sum_terms<Real, 1, Real>;
                sum(batch, summed, left + rows.in[LEFT][i], right + columns.in[RIGHT][j],
                    result + rows.in[RESULT][i] + columns.in[RESULT][j]);
            }
        return true;
    });
}
