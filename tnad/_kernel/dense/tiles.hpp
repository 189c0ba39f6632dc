// Multiplies a few rows of the left operand by panels, with a tile of the result in registers.
#pragma once

#include "dense/panels.hpp"
#include "simd/exponentials.hpp"

// Stands for the list 0, 1, 2, ... Where threads share a core, even reading a list costs time.
struct Counting {
    Index operator[](Index k) const { return k; }
};

// Row `r` has from[r][along[k]] in the left operand, and begins at to[r] in the result.
template <class Real, int BYTES, int VECTORS, int HEIGHT, class Along, Semiring SEMIRING = ORDINARY>
struct Tiles {
    using Packed = Panels<Real, BYTES, VECTORS>;
    using Vector = typename Packed::Vector;
    static constexpr int LANES = Packed::LANES;

    const Real *from[HEIGHT];
    Real *to[HEIGHT];
    Along along;
    const Piece &piece;
    bool fetches_result;

    // As many of these vectors as make whole panels.
    void multiply_panels(const Packed panels, Index vector, Index end) const {
        const bool adds = piece.summed.start;
        const Vector *panel = panels.at(vector);
        for (; vector + VECTORS <= end; vector += VECTORS, panel += VECTORS * panels.depth) {
            if (fetches_result) fetch_result(vector + 4 * VECTORS);
            multiply<VECTORS>(panel, panels.depth, vector, adds);
        }
    }

    // The vectors after the last whole panel.
    template <int WIDTH = VECTORS - 1>
    void multiply_rest(const Packed panels) const {
        const Index vector = panels.vectors - WIDTH;
        if (panels.vectors % VECTORS == WIDTH)
            multiply<WIDTH>(panels.at(vector), panels.depth, vector, piece.summed.start);
        else if constexpr (WIDTH > 1) multiply_rest<WIDTH - 1>(panels);
    }

private:
    using Math = Exponentials<Real, BYTES>;
    static constexpr Real ZERO = SEMIRING == ORDINARY ? 0 : -INFINITY;

    static void add_to(Vector &sum, const Vector &term) {
        if constexpr (SEMIRING == ORDINARY) return void(sum += term);
        const Vector top = sum > term ? sum : term;
        Vector rest = (sum < term ? sum : term) - top;
        if constexpr (SEMIRING == LOG_BY_TERMS) Math::exp(rest), Math::log(rest += 1);
        sum = SEMIRING == MAX_PLUS ? top : top + rest;
    }

    // From the largest term to the logarithm of the sum.
    void soften(Vector &top, const Vector *column, Index depth) const {
        Vector weight{};
        for (Index k = 0; k < depth; k++) {
            Vector term = from[0][along[k]] + column[k * VECTORS] - top;
            Math::exp(term), weight += term;
        }
        Math::log(weight), top += weight;
    }

    void fetch_result(Index vector) const {
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v += 64 / BYTES) {
            const Index column = min((vector + v) * LANES, piece.columns.length) - 1;
            const Index at = piece.in_result.offset[column];
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) __builtin_prefetch(to[r] + at, 1);
        }
    }

    template <int WIDTH>
    void multiply(const Vector *panel, Index depth, Index vector, bool adds) const {
        // A Vector may lie anywhere, but clang forgets that of those in an array.
        alignas(BYTES) Vector sum[WIDTH][HEIGHT];
#pragma GCC unroll 8
        for (int r = 0; r < HEIGHT; r++)  // an initialiser can become a slow memset
#pragma GCC unroll 4
            for (int v = 0; v < WIDTH; v++) sum[v][r] = Vector{} + ZERO;
        const auto add = [&](Index k) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++)
#pragma GCC unroll 4
                for (int v = 0; v < WIDTH; v++) {
                    const Real x = from[r][along[k]];
                    const Vector &y = panel[k * VECTORS + v];
                    if constexpr (SEMIRING == ORDINARY) sum[v][r] += x * y;
                    else sum[v][r] = sum[v][r] > x + y ? sum[v][r] : x + y;
                }
        };
        if constexpr (VECTORS > 2) {  // unrolled, so wide a tile would run out of registers
            for (Index k = 0; k < depth; k++) add(k);
        } else {
#pragma GCC unroll 2
            for (Index k = 0; k < depth; k++) add(k);
        }
        if constexpr (SEMIRING == LOG_BY_TERMS)  // which has a height of 1
            for (int v = 0; v < WIDTH; v++) soften(sum[v][0], panel + v, depth);
        if (adds) store<true>(sum, vector);
        else store<false>(sum, vector);
    }

    template <bool ADD, int WIDTH>
    void store(const Vector (&sum)[WIDTH][HEIGHT], Index vector) const {
        Index at[WIDTH];
        bool is_whole = true;
#pragma GCC unroll 4
        for (int v = 0; v < WIDTH; v++) {
            at[v] = piece.in_result.offset[(vector + v) * LANES];
            is_whole &= piece.in_result.first_run[vector + v] == LANES;
        }
        if (__builtin_expect(is_whole, true)) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) {
                Real *const row = to[r];
#pragma GCC unroll 4
                for (int v = 0; v < WIDTH; v++) put<ADD>(sum[v][r], row + at[v]);
            }
            return;
        }
        alignas(BYTES) Vector spilled[WIDTH][HEIGHT];
#pragma GCC unroll 4
        for (int v = 0; v < WIDTH; v++)
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) spilled[v][r] = sum[v][r];
#pragma GCC unroll 1
        for (int v = 0; v < WIDTH; v++) store_one<ADD>(spilled[v], vector + v);
    }

    template <bool ADD>
    void store_one(const Vector (&sum)[HEIGHT], Index vector) const {
        const Index *column = piece.in_result.offset + vector * LANES;
        if (piece.in_result.first_run[vector] == LANES) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) put<ADD>(sum[r], to[r] + column[0]);
            return;
        }
        if (BYTES == 64 && piece.in_result.run > 1)
            return piece.in_result.for_runs<LANES>(vector, [&](Index at, unsigned mask) {
#pragma GCC unroll 8
                for (int r = 0; r < HEIGHT; r++) {
                    Vector entries{};
                    if (ADD) load_lanes(&entries, to[r] + at, mask);
                    put<ADD>(sum[r], reinterpret_cast<Real *>(&entries));
                    store_lanes(&entries, to[r] + at, mask);
                }
            });
        const Index lanes = min<Index>(LANES, piece.columns.length - vector * LANES);
        for (Index lane = 0; lane < lanes; lane++) {
            const Index at = column[lane];
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++)
                to[r][at] = ADD ? sum_of<Real>(to[r][at], sum[r][lane], SEMIRING) : sum[r][lane];
        }
    }

    template <bool ADD>
    static void put(const Vector &sum, Real *at) {
        Vector &entries = *reinterpret_cast<Vector *>(at);
        alignas(BYTES) Vector total = sum;  // a copy, as clang takes an argument to be aligned
        if (ADD) total = entries, add_to(total, sum);
        entries = total;
    }
};
