// One block of a product, on one thread.
//
// The left operand is read a number at a time, and the right one is packed into panels, both
// through lists of offsets. So any strides will do, and nothing is transposed in memory.
#pragma once

#include "axes.hpp"

// For each position of the batch, result[row, column] = Σ left[row, summed] right[summed, column].
//
// In a complex product, the innermost column axis is (real, imaginary), and so is the innermost
// summed axis, which the right operand lacks: its two values meet the right operand times 1 and i.
struct Product {
    Axes batch, rows, columns, summed;
    bool is_complex, conj_left, conj_right;
};

struct Span {
    Index start, length;
};

constexpr Index MOST_ROWS = 768, MOST_COLUMNS = 512, MOST_SUMMED = 256, PACKED_BYTES = 128 << 10;

struct alignas(64) Scratch {
    char packed[PACKED_BYTES];
    Index left_row[MOST_ROWS], result_row[MOST_ROWS];
    Index right_column[MOST_COLUMNS], result_column[MOST_COLUMNS];
    Index left_summed[MOST_SUMMED], right_summed[MOST_SUMMED];
    bool whole_in_right[MOST_COLUMNS], whole_in_result[MOST_COLUMNS];  // by vector
};

// A tile of the result is held in ROWS × VECTORS registers of BYTES each.
template <class Real, int BYTES, int VECTORS>
struct Block {
    static constexpr int ROWS = 6, LANES = BYTES / sizeof(Real), PANEL = VECTORS * LANES;
    typedef Real Vector __attribute__((vector_size(BYTES), aligned(1), may_alias));

    const Product &product;
    const Real *left, *right;
    Real *result;
    Span rows, columns, summed;
    Scratch &scratch;

    void run() const {
        product.rows.list(LEFT, rows.start, rows.length, scratch.left_row);
        product.rows.list(RESULT, rows.start, rows.length, scratch.result_row);
        list_columns(RIGHT, scratch.right_column, scratch.whole_in_right);
        list_columns(RESULT, scratch.result_column, scratch.whole_in_result);
        const Blocks depths(summed.length, MOST_SUMMED, 2);
        for (Index i = 0; i < depths.count; i++) {
            const Index start = summed.start + depths.start(i), depth = depths.size(i);
            product.summed.list(LEFT, start, depth, scratch.left_summed);
            product.summed.list(RIGHT, start, depth, scratch.right_summed);
            pack(depth);
            sweep_rows(depth, i > 0);
        }
    }

private:
    Index vectors() const { return ceil_div(columns.length, LANES); }

    // Also marks the vectors whose lanes are neighbours. Spare lanes repeat the last column.
    void list_columns(Array array, Index *offset, bool *whole) const {
        product.columns.list(array, columns.start, columns.length, offset);
        std::fill(offset + columns.length, offset + vectors() * LANES, offset[columns.length - 1]);
        for (Index v = 0; v < vectors(); v++, offset += LANES) {
            Index apart = 0;
            for (int lane = 1; lane < LANES; lane++) apart |= offset[lane] - offset[0] - lane;
            whole[v] = !apart;
        }
    }

    Vector *packed(size_t vector, Index depth) const {
        const Index at = vector / VECTORS * VECTORS * depth + vector % VECTORS;
        return reinterpret_cast<Vector *>(scratch.packed) + at;
    }

    void pack(Index depth) const {
        const Index step = 1 + product.is_complex, count = vectors();
        const Index *column = scratch.right_column, *along = scratch.right_summed;
        // A few rows at a time, so that the processor sees where the reading is going.
        for (Index first = 0; first < depth; first += 8)
            for (Index v = 0; v < count; v++) {
                if (!scratch.whole_in_right[v]) continue;
                const Real *from = right + column[v * LANES];
                Vector *to = packed(v, depth);
                for (Index k = first; k < min(first + 8, depth); k += step)
                    to[k * VECTORS] = *reinterpret_cast<const Vector *>(from + along[k]);
            }
        for (Index v = 0; v < count; v++) {
            Vector *to = packed(v, depth);
            if (!scratch.whole_in_right[v]) gather(column + v * LANES, depth, to);
            if (product.conj_right) conjugate(to, depth);
            if (product.is_complex) add_times_i(to, depth);
        }
    }

    void gather(const Index *column, Index depth, Vector *to) const {
        const Real *from[LANES];
        for (int lane = 0; lane < LANES; lane++) from[lane] = right + column[lane];
        for (Index k = 0, step = 1 + product.is_complex; k < depth; k += step) {
            const Index at = scratch.right_summed[k];
            Vector lanes;
#pragma GCC unroll 16
            for (int lane = 0; lane < LANES; lane++) lanes[lane] = from[lane][at];
            to[k * VECTORS] = lanes;
        }
    }

    void conjugate(Vector *z, Index depth) const {
        Vector sign;
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) sign[lane] = lane % 2 ? -1 : 1;
        for (Index k = 0; k < depth; k += 1 + product.is_complex) z[k * VECTORS] *= sign;
    }

    // Fills the odd rows, which the left operand's imaginary parts meet.
    void add_times_i(Vector *z, Index depth) const {
        Vector sign, swapped;
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) sign[lane] = lane % 2 ? 1 : -1;
        if (product.conj_left) sign = -sign;
        for (Index k = 0; k < depth; k += 2) {
#pragma GCC unroll 16
            for (int lane = 0; lane < LANES; lane++) swapped[lane] = z[k * VECTORS][lane ^ 1];
            z[(k + 1) * VECTORS] = swapped * sign;
        }
    }

    void sweep_rows(Index depth, bool add) const {
        // A tile of one or two rows would leave the processor waiting for its own sums.
        for (Index row = 0, height; row < rows.length; row += height) {
            const Index rest = rows.length - row;
            height = rest <= ROWS ? rest : rest < 2 * ROWS ? (rest + 1) / 2 : ROWS;
            sweep_panels<ROWS>(height, row, depth, add);
        }
    }

    template <int HEIGHT>
    void sweep_panels(Index height, Index row, Index depth, bool add) const {
        if constexpr (HEIGHT > 1)
            if (height < HEIGHT) return sweep_panels<HEIGHT - 1>(height, row, depth, add);
        const Real *from[HEIGHT];
        for (int r = 0; r < HEIGHT; r++) from[r] = left + scratch.left_row[row + r];
        const Index *along = scratch.left_summed, count = vectors();
        if (along[depth - 1] - along[0] > 8 * depth) {  // the processor would not foresee these
            const Real *soon = left + scratch.left_row[min(row + 2 * ROWS, rows.length - 1)];
            for (Index k = 0; k < depth; k++) __builtin_prefetch(soon + along[k], 0, 2);
        }
        for (Index v = 0; v < count; v += VECTORS)
            tile<HEIGHT, VECTORS>(count - v, from, along, depth, row, v, add);
    }

    template <int HEIGHT, int WIDTH>
    void tile(Index width, const Real *const *from, const Index *along, Index depth, Index row,
              Index vector, bool add) const {
        if constexpr (WIDTH > 1)
            if (width < WIDTH)
                return tile<HEIGHT, WIDTH - 1>(width, from, along, depth, row, vector, add);
        const Vector *panel = packed(vector, depth);
        if (row + 2 * HEIGHT <= rows.length)  // the tile below this one
#pragma GCC unroll 8
            for (int r = HEIGHT; r < 2 * HEIGHT; r++)
                for (int lane = 0; lane < WIDTH * LANES; lane += 64 / sizeof(Real))
                    __builtin_prefetch(result + scratch.result_column[vector * LANES + lane] +
                                       scratch.result_row[row + r]);
        Vector sum[WIDTH][HEIGHT] = {};
#pragma GCC unroll 2
        for (Index k = 0; k < depth; k++, panel += VECTORS)
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++)
#pragma GCC unroll 4
                for (int v = 0; v < WIDTH; v++) sum[v][r] += from[r][along[k]] * panel[v];
#pragma GCC unroll 4
        for (int v = 0; v < WIDTH; v++) store(sum[v], row, vector + v, add);
    }

    template <int HEIGHT>
    void store(const Vector (&sum)[HEIGHT], Index row, Index vector, bool add) const {
        const Index *column = scratch.result_column + vector * LANES;
        const Index *below = scratch.result_row + row;
        if (scratch.whole_in_result[vector]) {
            Real *top = result + column[0];
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) {
                Vector &to = *reinterpret_cast<Vector *>(top + below[r]);
                to = add ? to + sum[r] : sum[r];
            }
            return;
        }
        Real spilled[HEIGHT][LANES];
#pragma GCC unroll 8
        for (int r = 0; r < HEIGHT; r++) *reinterpret_cast<Vector *>(spilled[r]) = sum[r];
        for (Index lane = 0; lane < min<Index>(LANES, columns.length - vector * LANES); lane++)
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) {
                Real &to = result[column[lane] + below[r]];
                to = add ? to + spilled[r][lane] : spilled[r][lane];
            }
    }
};
