// A piece of the right operand, packed into panels that a tile reads from end to end.
#pragma once

#include "dense/piece.hpp"

// A panel has VECTORS vectors of BYTES each for every position of the sum.
template <class Real, int BYTES, int VECTORS>
struct Panels {
    static constexpr int LANES = BYTES / sizeof(Real);
    typedef Real Vector __attribute__((vector_size(BYTES), aligned(1), may_alias));

    void *memory;
    Index depth, vectors;

    Panels(void *memory, const Piece &piece)
        : memory(memory), depth(piece.summed.length),
          vectors(ceil_div(piece.columns.length, LANES)) {}

    Vector *at(size_t vector) const {
        const Index within = vector % VECTORS;
        return static_cast<Vector *>(memory) + (vector - within) * depth + within;
    }

    void pack(const Product &product, const Piece &piece, const Real *right) const {
        const Index step = 1 + product.is_complex;
        copy_whole_vectors(piece, right, step);
        for (Index v = 0; v < vectors; v++) {
            if (piece.in_right.first_run[v] < LANES) {
                if (BYTES == 64 && piece.in_right.run > 2) join_runs(piece, right, step, v);
                else gather(piece, right, step, v);
            }
            if (product.conj_right) conjugate(at(v), step);
            if (product.is_complex) add_times_i(at(v), product.conj_left);
        }
    }

private:
    // A few rows at a time, so that the processor sees where the reading is going.
    void copy_whole_vectors(const Piece &piece, const Real *right, Index step) const {
        struct Move {
            Index from, to;
        } moves[MOST_COLUMNS / LANES], *end = moves;
        for (Index v = 0; v < vectors; v++)
            if (piece.in_right.first_run[v] == LANES)
                *end++ = {piece.in_right.offset[v * LANES], (at(v) - at(0)) * LANES};
        for (Index k = 0, last = depth - step; k <= last; k += 4 * step) {
            const Real *from[4];
            Real *to[4];
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                const Index row = min(k + i * step, last);
                from[i] = right + piece.right_summed[row];
                to[i] = static_cast<Real *>(memory) + row * VECTORS * LANES;
            }
            for (const Move *one = moves; one != end; one++) {
                const Move move = *one;
#pragma GCC unroll 4
                for (int i = 0; i < 4; i++)
                    *reinterpret_cast<Vector *>(to[i] + move.to) =
                        *reinterpret_cast<const Vector *>(from[i] + move.from);
            }
        }
    }

    void join_runs(const Piece &piece, const Real *right, Index step, Index vector) const {
        Vector *const to = at(vector);
        const Index end = depth, *along = piece.right_summed;
        for (Index k = 0; k < end; k += step) to[k * VECTORS] = Vector{};
        piece.in_right.for_runs<LANES>(vector, [&](Index offset, unsigned mask) {
            for (Index k = 0; k < end; k += step)
                load_lanes(to + k * VECTORS, right + offset + along[k], mask);
        });
    }

    void gather(const Piece &piece, const Real *right, Index step, Index vector) const {
        const Real *from[LANES];
        for (int lane = 0; lane < LANES; lane++)
            from[lane] = right + piece.in_right.offset[vector * LANES + lane];
        Vector *const to = at(vector);
        const Index *along = piece.right_summed, end = depth;
        for (Index k = 0; k < end;) {
            Index stop = end;
            if (piece.right_run >= LANES) {
                for (; k + LANES <= end && are_neighbours<LANES>(along + k); k += LANES)
                    turn_square<LANES, Real>([&, at = along[k]](int i) { return from[i] + at; },
                                             [&](int i) { return to + (k + i) * VECTORS; });
                stop = min(k + 1, end);
            }
            for (; k < stop; k += step) {
                Vector lanes;
#pragma GCC unroll 16
                for (int lane = 0; lane < LANES; lane++) lanes[lane] = from[lane][along[k]];
                to[k * VECTORS] = lanes;
            }
        }
    }

    void conjugate(Vector *z, Index step) const {
        Vector sign;
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) sign[lane] = lane % 2 ? -1 : 1;
        for (Index k = 0, end = depth; k < end; k += step) z[k * VECTORS] *= sign;
    }

    // Fills the odd rows, which the left operand's imaginary parts meet.
    void add_times_i(Vector *z, bool conj_left) const {
        Vector sign, swapped;
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) sign[lane] = lane % 2 ? 1 : -1;
        if (conj_left) sign = -sign;
        for (Index k = 0, end = depth; k < end; k += 2) {
#pragma GCC unroll 16
            for (int lane = 0; lane < LANES; lane++) swapped[lane] = z[k * VECTORS][lane ^ 1];
            z[(k + 1) * VECTORS] = swapped * sign;
        }
    }
};
