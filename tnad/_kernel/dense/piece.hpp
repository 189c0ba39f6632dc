// Cuts a block of a product into pieces: as much of the right operand as is packed at once.
#pragma once

#include <cmath>

#include "simd/lanes.hpp"

// With LOG, tiles multiply the exponentials of the operands. With LOG_BY_TERMS, each term has its own.
enum Semiring { ORDINARY, LOG, MAX_PLUS, LOG_BY_TERMS };

// Of two entries that tiles have made.
template <class Real>
Real sum_of(Real a, Real b, Semiring semiring) {
    if (semiring < MAX_PLUS) return a + b;
    const Real top = max(a, b), other = min(a, b);
    return semiring == MAX_PLUS || other == -INFINITY ? top : top + std::log1p(std::exp(other - top));
}

// Logarithms become weights of up to 2 to this power, which leaves more range below them.
template <class Real>
constexpr int HEADROOM = sizeof(Real) == 8 ? 480 : 44;

// For each position of the batch, result[row, column] = Σ left[row, summed] right[summed, column].
//
// In a complex product, the innermost column axis is (real, imaginary), and so is the innermost
// summed axis, which the right operand lacks: its two values meet the right operand times 1 and i.
struct Product {
    Axes batch, rows, columns, summed;
    bool is_complex, conj_left, conj_right;
    bool left_is_far, right_is_far, result_is_far;  // too large to be in any cache
    Semiring semiring = ORDINARY;
    double top[2] = {};  // of logarithms, by Array: the largest in each operand
};

constexpr Index MOST_COLUMNS = 512, MOST_SUMMED = 256;
// A piece may take a quarter more than usual, if the columns then need no cut.
constexpr Index USUAL_PIECE_BYTES = 128 << 10, MOST_PIECE_BYTES = 160 << 10;

// Where one array has a piece's columns. Spare lanes repeat the last column.
struct Columns {
    Index offset[MOST_COLUMNS];
    Index length, run;  // so many columns at a time are neighbours
    unsigned char first_run[MOST_COLUMNS];  // by vector: how many lanes follow on from its first

    // Calls `move(offset that lane 0 would have, mask)` for each run of lanes in a vector.
    template <int LANES, class Move>
    void for_runs(Index vector, const Move &move) const {
        const Index lanes = min<Index>(LANES, length - vector * LANES);
        for (Index lane = 0, end = first_run[vector]; lane < lanes; lane = end, end += run)
            move(offset[vector * LANES + lane] - lane, lane_mask(lane, min(end, lanes)));
    }
};

struct Piece {
    Span columns, summed;  // within the block; past its end, both are empty
    Columns in_right, in_result;
    Index left_summed[MOST_SUMMED], right_summed[MOST_SUMMED];
    Index right_run;  // along the sum
};

template <class Real, int LANES, int PANEL>
class Pieces {
    static constexpr Index LONG_RUN = 48;

    const Product &product;
    const Span columns, summed;
    Index width, depth;

public:
    // The length of the left operand's runs along the sum, if pieces keep within them, or else 0.
    static Index left_run(const Product &product) {
        const Axis &inner = product.summed.axis[0];
        return inner.stride[LEFT] == 1 && inner.size >= LONG_RUN ? inner.size : 0;
    }

    // A deeper piece adds to the result less often. A wider one reads the left operand less often,
    // and the right one in longer runs. The weights are what each costs, roughly, in cycles.
    Pieces(const Product &product, Index rows, Span columns, Span summed, bool left_is_dear)
        : product(product), columns(columns), summed(summed) {
        const Index room = USUAL_PIECE_BYTES / sizeof(Real), run = left_run(product);
        const double adding = 5;
        const double reading = (left_is_dear ? 8 : 3) + product.right_is_far * 400. / rows;
        const Index best = std::sqrt(room * reading / adding);
        const Index deepest = room * 4 / 3 / min({best, columns.length, MOST_COLUMNS});
        const Index along = run ? min(run, summed.length) : summed.length;
        depth = Blocks(along, min(deepest, MOST_SUMMED), 2).length;
        const bool all_fit = (columns.length + PANEL) * depth * sizeof(Real) <= MOST_PIECE_BYTES;
        const Index widest = all_fit ? MOST_COLUMNS : min(room / depth, MOST_COLUMNS);
        width = Blocks(columns.length, widest / PANEL * PANEL, PANEL).length;
    }

    void list_first(Piece &piece) const { list(0, 0, piece); }

    void list_after(const Piece &piece, Piece &next) const {
        const Index from = piece.summed.start + piece.summed.length, column = piece.columns.start;
        if (from < summed.length) list(column, from, next);
        else if (column + width < columns.length) list(column + width, 0, next);
        else next.columns = next.summed = {};
    }

private:
    void list(Index column, Index from, Piece &piece) const {
        const Index start = summed.start + from, run = left_run(product);
        const Index length = min({depth, summed.length - from, run ? run - start % run : depth});
        piece.columns = {column, min(width, columns.length - column)};
        piece.summed = {from, length};
        list_columns(RIGHT, piece.columns, piece.in_right);
        list_columns(RESULT, piece.columns, piece.in_result);
        product.summed.list(LEFT, start, length, piece.left_summed);
        product.summed.list(RIGHT, start, length, piece.right_summed);
        piece.right_run = product.summed.run(RIGHT);
    }

    void list_columns(Array array, Span span, Columns &into) const {
        const Index length = span.length, vectors = ceil_div(length, LANES);
        Index *offset = into.offset;
        product.columns.list(array, columns.start + span.start, length, offset);
        std::fill(offset + length, offset + vectors * LANES, offset[length - 1]);
        const Index run = into.run = product.columns.run(array), start = columns.start + span.start;
        const Index advance = run > LANES ? LANES : unsigned(LANES) % unsigned(run);
        into.length = length;
        for (Index v = 0, rest = run - (start ? start % run : 0); v < vectors; v++) {
            into.first_run[v] = min<Index>({rest, length - v * LANES, LANES});
            rest += rest > advance ? -advance : run - advance;
        }
    }
};
