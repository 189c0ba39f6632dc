// A group of matrix products whose operands and results lie in three arrays.
#pragma once

#include "dense/product.hpp"

// The result's matrix is row-major. Starts and strides count entries, real or complex.
struct SectorProduct {
    Index rows, columns, summed;
    Index start[3];  // by Array
    Index left_row, left_summed, right_summed, right_column;

    Index work() const { return rows * columns * (summed + 8); }

    template <class Tiling, class Real>
    bool run(Real *const *arrays, bool is_complex, const Team &team) const {
        const Index parts = 1 + is_complex;
        Real *const result = arrays[RESULT] + start[RESULT] * parts;
        if (!summed) return std::fill_n(result, rows * columns * parts, Real(0)), true;
        const bool is_dense = right_column == 1 || columns == 1;
        const Axis once{1, {}}, down{rows, {left_row * parts, 0, columns * parts}};
        const Axis across[] = {{is_dense ? columns * parts : 2, {0, 1, 1}},
                               {columns, {0, right_column * parts, parts}}};
        const Axis along[] = {{2, {1, 0, 0}}, {summed, {left_summed * parts, right_summed * parts, 0}}};
        const Axes wide = is_dense ? Axes{across, 1} : Axes{across + !is_complex, parts};
        const auto is_far = [&](Index entries) { return entries * parts * sizeof(Real) >= FAR_BYTES; };
        const Product product{{&once, 1}, {&down, 1}, wide, {along + !is_complex, parts},
                              is_complex, false, false,
                              is_far(rows * summed), is_far(summed * columns), is_far(rows * columns)};
        return multiply<Tiling>(product, arrays[LEFT] + start[LEFT] * parts,
                                arrays[RIGHT] + start[RIGHT] * parts, result, team);
    }

private:
    static constexpr size_t FAR_BYTES = 256 << 10;
};

// The products come largest first. One that would hold up the others is shared among the threads,
// and each of the rest is a task.
template <class Tiling, class Real>
bool multiply_all(const SectorProduct *products, Index count, Real *const *arrays, bool is_complex,
                  const Team &team) {
    constexpr Index WORTH_SHARING = 1 << 20;
    Index rest = 0;
    for (Index i = 0; i < count; i++) rest += products[i].work();
    for (; count && products->work() > max(rest / (2 * team.threads), WORTH_SHARING); count--) {
        rest -= products->work();
        if (!products++->run<Tiling>(arrays, is_complex, team)) return false;
    }
    // Dealt like cards, so that each thread's stretch of the tasks has some of the large ones.
    const Index hands = team.threads, each = ceil_div(count, hands);
    return !count || team.share(hands * each, [&](Index task) {
        const Index i = task % each * hands + task / each;
        return i >= count || products[i].run<Tiling>(arrays, is_complex, Team{});
    });
}
