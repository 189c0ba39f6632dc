// Copies a piece of the left operand, so that each row lies in one run along the sum.
#pragma once

#include "dense/piece.hpp"

// The piece has left[row[r] + along[k]]. It is copied a few rows ahead of the tiles that read it.
template <class Real, int LANES, int ROWS>
struct LeftCopy {
    static constexpr size_t STRIP = 16, RING = 2 * STRIP;  // rows

    const Real *left;
    const Index *row, *along;
    Index rows, depth;
    bool rows_are_dense;  // whether a vector's worth at a time are neighbours
    Real *memory;
    bool is_kept;  // or else the rows go round a ring
    Index done;

    Real *at(size_t r) const { return memory + (is_kept ? r : r % RING) * depth; }

    // `end` is at most ROWS beyond the rows that are done.
    void extend_to(Index end) {
        if (end <= done) return;
        if (rows_are_dense && depth >= LANES) turn_rows(end = min<Index>(done + STRIP, rows));
        else gather_rows(end);
        done = end;
    }

private:
    // The last square along the sum may overlap the one before it.
    void turn_rows(Index end) const {
        for (Index next = 0; next < depth; next += LANES) {
            const Index k = min(next, depth - LANES);
            for (Index r = done; r < end; r += LANES) {
                Real *const to = at(r) + k;
                if (r + LANES <= end && are_neighbours<LANES>(row + r)) {
                    const Real *const from = left + row[r];
                    turn_square<LANES, Real>([&](int i) { return from + along[k + i]; },
                                             [&, step = depth](int i) { return to + i * step; });
                    continue;
                }
                for (Index i = 0; i < min<Index>(LANES, end - r); i++)
#pragma GCC unroll 16
                    for (int j = 0; j < LANES; j++)
                        to[i * depth + j] = left[row[r + i] + along[k + j]];
            }
        }
    }

    // With fewer than ROWS rows, the last is copied several times.
    void gather_rows(Index end) const {
        const Real *from[ROWS];
        Real *to[ROWS];
        for (int i = 0; i < ROWS; i++) {
            const Index r = min(done + i, end - 1);
            from[i] = left + row[r], to[i] = at(r);
        }
        for (Index k = 0; k < depth; k++)
#pragma GCC unroll 8
            for (int i = 0; i < ROWS; i++) to[i][k] = from[i][along[k]];
    }
};
