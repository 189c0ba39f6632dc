// The passes over single entries that come before and after a product in a semiring.
#pragma once

#include "dense/piece.hpp"
#include "simd/exponentials.hpp"

// Those that a product has of one array, in the order of memory. They may be a slice of it.
struct Entries {
    Array array;
    Axis sorted[64];
    Axes axes{sorted, 0};
    Index size, run;

    Entries(const Product &product, Array array) : array(array) {
        sorted[0] = {1, {}};
        for (const Axes &group : {product.columns, product.summed, product.rows, product.batch})
            for (const Axis *x = group.axis; x < group.axis + group.count; x++) {
                if (x->size == 1 || !x->stride[array]) continue;
                Axis *place = sorted + axes.count++;
                for (; place > sorted && place[-1].stride[array] > x->stride[array]; place--) *place = place[-1];
                *place = *x;
            }
        axes.count = max<Index>(axes.count, 1), size = axes.size(), run = axes.run(array);
    }

    // Calls `visit(entries)` with up to MOST_COLUMNS of them side by side: a copy, if need be.
    template <class Real, class Visit>
    void side_by_side(Real *first, Span span, const Visit &visit) const {
        Real *start = first + span.start;
        std::remove_const_t<Real> copy[MOST_COLUMNS];
        Index at[MOST_COLUMNS];
        if (run < size && span.start % run + span.length > run) {
            axes.list(array, span.start, span.length, at), start = copy;
            for (Index i = 0; i < span.length; i++) copy[i] = first[at[i]];
        } else if (run < size) {
            start = first + axes.offset(array, span.start);
        }
        visit(start);
        if constexpr (!std::is_const_v<Real>)
            for (Index i = 0; start == copy && i < span.length; i++) first[at[i]] = copy[i];
    }
};

// The largest entry, which is infinite if any is NaN, and the least that is above -inf.
template <class Real>
struct Range {
    Real top = std::numeric_limits<Real>::lowest(), least = std::numeric_limits<Real>::max();

    void include(Range other) { top = max(top, other.top), least = min(least, other.least); }
};

template <class Real, int BYTES>
struct Measuring : Exponentials<Real, BYTES> {
    using typename Exponentials<Real, BYTES>::Vector;
    static constexpr int VECTOR_BYTES = BYTES;

    const Entries &entries;
    const Real *first;
    Index start, end;
    Range<Real> &range;

    void run() const {
        const Vector inf = Vector{} + this->INF;
        Vector top = -inf, least = inf;
        const auto include = [&](const Vector &x) {
            const Vector high = x < inf ? x : inf, low = x > -inf ? x : inf;
            top = top > high ? top : high, least = least < low ? least : low;
        };
        for (Index i = start; i < end; i += MOST_COLUMNS) {
            const Span span{i, min(MOST_COLUMNS, end - i)};
            entries.side_by_side(first, span, [&](const Real *x) { this->along(x, span.length, include); });
        }
        for (int lane = 0; lane < this->LANES; lane++) range.include({top[lane], least[lane]});
    }
};

// Finishes a stretch of the result. Without tiles, every entry is summed here, term by term.
// After them, it takes logarithms, and sums again only the entries that are below `trusted`.
template <class Real, int BYTES>
struct Finishing : Exponentials<Real, BYTES> {
    using typename Exponentials<Real, BYTES>::Vector;
    static constexpr int VECTOR_BYTES = BYTES, LANES = BYTES / sizeof(Real);

    const Product &product;
    const Entries &entries;
    const Real *left, *right;
    Real *result;
    Span span;
    bool is_tiled;
    Real trusted;

    void run() const {
        entries.side_by_side(result, span, [&](Real *out) { finish(out); });
    }

private:
    void finish(Real *out) const {
        Index chosen[MOST_COLUMNS], count = 0;
        for (Index i = 0; trusted > 0 && i < span.length; i++)
            chosen[count] = i, count += !is_tiled || out[i] < trusted;
        const Real shift = product.top[LEFT] + product.top[RIGHT];
        if (is_tiled)
            this->along(out, span.length, [&](Vector &x) { this->log(x, 2 * HEADROOM<Real>), x += shift; });
        if (count) sum_terms(chosen, count, out);
    }

    // Worth top + ln(weight) in each lane.
    struct alignas(BYTES) Sum {
        Vector top, weight;
    };

    void add(Sum &sum, const Sum &term) const {
        if (product.semiring == LOG) {
            const Vector gap = term.top - sum.top;
            Vector ratio = gap < -gap ? gap : -gap;
            this->exp(ratio);
            sum.weight = gap > 0 ? sum.weight * ratio + term.weight : sum.weight + term.weight * ratio;
        }
        const Vector larger = term.top > sum.top ? term.top : sum.top;
        sum.top = term.top == term.top ? larger : term.top;  // NaN stays
    }

    void sum_terms(const Index *chosen, Index count, Real *out) const {
        Index first[2][MOST_COLUMNS], along[2][MOST_SUMMED];
        Sum sums[MOST_COLUMNS / LANES];
        for (Array x : {LEFT, RIGHT}) entries.axes.list(x, span.start, span.length, first[x]);
        for (Index start = 0, k = product.summed.size(); start < k; start += MOST_SUMMED) {
            const Index depth = min(MOST_SUMMED, k - start);
            for (Array x : {LEFT, RIGHT}) product.summed.list(x, start, depth, along[x]);
            for (Index v = 0; v * LANES < count; v++) {
                Sum part{}, term{{}, Vector{} + 1};
                for (Index j = 0; j < depth; j++) {
                    const Real *const a = left + along[LEFT][j], *const b = right + along[RIGHT][j];
#pragma GCC unroll 16
                    for (int lane = 0; lane < LANES; lane++) {
                        const Index i = chosen[min(v * LANES + lane, count - 1)];
                        term.top[lane] = a[first[LEFT][i]] + b[first[RIGHT][i]];
                    }
                    if (j) add(part, term);
                    else part = term;
                }
                if (start) add(sums[v], part);
                else sums[v] = part;
            }
        }
        for (Index v = 0; v * LANES < count && product.semiring == LOG; v++)
            this->log(sums[v].weight), sums[v].top += sums[v].weight;
        for (Index i = 0; i < count; i++) out[chosen[i]] = sums[i / LANES].top[i % LANES];
    }
};
