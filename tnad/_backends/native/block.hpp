// One block of a product, on one thread.
//
// The left operand is read a number at a time, and the right one is packed into panels, both
// through lists of offsets. So any strides will do, and nothing is transposed in memory.
#pragma once

#include <numeric>

#include "prefetch.hpp"

// For each position of the batch, result[row, column] = Σ left[row, summed] right[summed, column].
//
// In a complex product, the innermost column axis is (real, imaginary), and so is the innermost
// summed axis, which the right operand lacks: its two values meet the right operand times 1 and i.
struct Product {
    Axes batch, rows, columns, summed;
    bool is_complex, conj_left, conj_right;
    bool left_is_far, right_is_far;  // too large to be in any cache
};

struct Span {
    Index start, length;
};

constexpr Index MOST_ROWS = 768, MOST_COLUMNS = 512, MOST_SUMMED = 256, PACKED_BYTES = 128 << 10;

constexpr int TILE_ROWS = 6;

// As much of the right operand as is packed at once.
struct Piece {
    Index columns, depth;
    bool is_first;  // of those that add up to its columns of the result
    Index right_column[MOST_COLUMNS], result_column[MOST_COLUMNS];
    Index left_summed[MOST_SUMMED], right_summed[MOST_SUMMED];
    bool whole_in_right[MOST_COLUMNS], whole_in_result[MOST_COLUMNS];  // by vector
};

struct alignas(64) Scratch {
    char packed[PACKED_BYTES];
    char left_tile[sizeof(double) * TILE_ROWS * MOST_SUMMED];  // a copy, where that pays
    Index left_tile_summed[MOST_SUMMED];
    Index left_row[MOST_ROWS], result_row[MOST_ROWS];
    Piece pieces[2];
};

// A tile of the result is held in ROWS × VECTORS registers of BYTES each.
template <class Real, int BYTES, int VECTORS>
struct Block {
    static constexpr int ROWS = TILE_ROWS, LANES = BYTES / sizeof(Real), PANEL = VECTORS * LANES;
    typedef Real Vector __attribute__((vector_size(BYTES), aligned(1), may_alias));

    const Product &product;
    const Real *left, *right;
    Real *result;
    Span rows, columns, summed;
    Scratch &scratch;
    Piece *piece = &scratch.pieces[0], *next = &scratch.pieces[1];

    void run() {
        product.rows.list(LEFT, rows.start, rows.length, scratch.left_row);
        product.rows.list(RESULT, rows.start, rows.length, scratch.result_row);
        const Blocks depths(summed.length, MOST_SUMMED, 2);
        const Index fitting = PACKED_BYTES / sizeof(Real) / depths.length;
        const Blocks widths(columns.length, min(fitting, MOST_COLUMNS) / PANEL * PANEL, PANEL);
        list_next(widths, 0, depths, 0);
        for (Index j = 0; j < widths.count; j++)
            for (Index k = 0; k < depths.count; k++) {
                std::swap(piece, next);
                if (k + 1 < depths.count) list_next(widths, j, depths, k + 1);
                else if (j + 1 < widths.count) list_next(widths, j + 1, depths, 0);
                else next->columns = next->depth = 0;
                pack();
                sweep_rows();
            }
    }

private:
    enum Reading { LISTED, IN_RUNS, COPIED };  // of the left operand, along the sum

    static Index vectors(const Piece *piece) { return ceil_div(piece->columns, LANES); }

    void list_next(const Blocks &widths, Index j, const Blocks &depths, Index k) const {
        next->columns = widths.size(j), next->depth = depths.size(k), next->is_first = !k;
        const Index column = columns.start + widths.start(j), from = summed.start + depths.start(k);
        list_columns(RIGHT, column, next->right_column, next->whole_in_right);
        list_columns(RESULT, column, next->result_column, next->whole_in_result);
        product.summed.list(LEFT, from, next->depth, next->left_summed);
        product.summed.list(RIGHT, from, next->depth, next->right_summed);
    }

    // Also marks the vectors whose lanes are neighbours. Spare lanes repeat the last column.
    void list_columns(Array array, Index start, Index *offset, bool *whole) const {
        const Index length = next->columns, count = vectors(next);
        product.columns.list(array, start, length, offset);
        std::fill(offset + length, offset + count * LANES, offset[length - 1]);
        const Axis &inner = product.columns.axis[0];
        if (inner.stride[array] == 1 && (product.columns.count == 1 || inner.size % LANES == 0)) {
            std::fill(whole, whole + count, true);
            whole[count - 1] = length % LANES == 0;
            return;
        }
        for (Index v = 0; v < count; v++, offset += LANES) {
            Index apart = 0;
            for (int lane = 1; lane < LANES; lane++) apart |= offset[lane] - offset[0] - lane;
            whole[v] = !apart;
        }
    }

    Vector *packed(size_t vector, Index depth) const {
        const Index at = vector / VECTORS * VECTORS * depth + vector % VECTORS;
        return reinterpret_cast<Vector *>(scratch.packed) + at;
    }

    void pack() const {
        const Index step = 1 + product.is_complex, count = vectors(piece), depth = piece->depth;
        const Index *column = piece->right_column, *along = piece->right_summed;
        // A few rows at a time, so that the processor sees where the reading is going.
        for (Index k = 0; k < depth; k += 4 * step) {
            const Real *from[4];
            Index into[4];
            for (int i = 0; i < 4; i++) {
                const Index row = min(k + i * step, depth - step);
                from[i] = right + along[row], into[i] = row * VECTORS;
            }
            for (Index v = 0; v < count; v++) {
                if (!piece->whole_in_right[v]) continue;
                Vector *to = packed(v, depth);
                const Index at = column[v * LANES];
#pragma GCC unroll 4
                for (int i = 0; i < 4; i++)
                    to[into[i]] = *reinterpret_cast<const Vector *>(from[i] + at);
            }
        }
        for (Index v = 0; v < count; v++) {
            Vector *to = packed(v, depth);
            if (!piece->whole_in_right[v]) gather(column + v * LANES, depth, to);
            if (product.conj_right) conjugate(to, depth);
            if (product.is_complex) add_times_i(to, depth);
        }
    }

    void gather(const Index *column, Index depth, Vector *to) const {
        const Real *from[LANES];
        for (int lane = 0; lane < LANES; lane++) from[lane] = right + column[lane];
        for (Index k = 0, step = 1 + product.is_complex; k < depth; k += step) {
            const Index at = piece->right_summed[k];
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

    void sweep_rows() const {
        const Index panels = ceil_div(piece->columns, PANEL);
        Prefetcher<Real> next_left, next_right;
        if (product.right_is_far) next_right = right_after(panels * ceil_div(rows.length, ROWS));
        const Index *along = piece->left_summed, depth = piece->depth;
        const bool is_run = std::adjacent_find(along, along + depth, are_apart) == along + depth;
        const bool copies = !is_run && panels >= 3 && (panels >= 10 || is_crowded(along, depth));
        if (copies) std::iota(scratch.left_tile_summed, scratch.left_tile_summed + depth, 0);
        const Reading reading = copies ? COPIED : is_run ? IN_RUNS : LISTED;
        // A tile of one or two rows would leave the processor waiting for its own sums.
        for (Index row = 0, height; row < rows.length; row += height) {
            const Index rest = rows.length - row;
            height = rest <= ROWS ? rest : rest < 2 * ROWS ? (rest + 1) / 2 : ROWS;
            if (product.left_is_far) next_left = left_from(row + height, panels);
            sweep_panels<ROWS>(height, row, reading, next_left, next_right);
        }
    }

    static bool are_apart(Index offset, Index next) { return next != offset + 1; }

    // Entries a multiple of 4 KiB apart share one set of the cache, which has room for only eight.
    static bool is_crowded(const Index *offset, Index count) {
        const auto is_rival = [&](Index at) { return (at - *offset) * sizeof(Real) % 4096 == 0; };
        return std::count_if(offset, offset + count, is_rival) > 8;
    }

    Prefetcher<Real> right_after(Index calls) const {
        const Offsets along{next->right_summed, next->depth};
        return {right, along, {next->right_column, next->columns}, calls};
    }

    Prefetcher<Real> left_from(Index row, Index calls) const {
        const Piece *then = row < rows.length ? piece : next;
        const Offsets along{then->left_summed, then->depth};
        if (row >= rows.length) row = 0;
        // Where rows are neighbours, the next cache line starts further on.
        else if (!along.starts_densely()) row = min(row + ROWS, rows.length - 1);
        return {left, {scratch.left_row + row, min<Index>(ROWS, rows.length - row)}, along, calls};
    }

    template <int HEIGHT>
    void sweep_panels(Index height, Index row, Reading reading, Prefetcher<Real> &a,
                      Prefetcher<Real> &b) const {
        if constexpr (HEIGHT > 1)
            if (height < HEIGHT) return sweep_panels<HEIGHT - 1>(height, row, reading, a, b);
        const Index *along = piece->left_summed, depth = piece->depth, count = vectors(piece);
        const Real *from[HEIGHT];
        Real *to[HEIGHT];
        for (int r = 0; r < HEIGHT; r++) {
            from[r] = left + scratch.left_row[row + r];
            to[r] = result + scratch.result_row[row + r];
        }
        if (reading == COPIED) {
            Real *const copy = reinterpret_cast<Real *>(scratch.left_tile);
            for (Index k = 0; k < depth; k++)
#pragma GCC unroll 8
                for (int r = 0; r < HEIGHT; r++) copy[r * MOST_SUMMED + k] = from[r][along[k]];
            for (int r = 0; r < HEIGHT; r++) from[r] = copy + r * MOST_SUMMED;
            along = scratch.left_tile_summed;
        }
        const bool prefetches = !a.is_done() || !b.is_done();
        Index v = 0;
        // Where threads share a core, each instruction costs time, even that which reads a list.
        if (HEIGHT > 3 && reading != LISTED) {
            const Real *run[HEIGHT];
            for (int r = 0; r < HEIGHT; r++) run[r] = from[r] + along[0];
            for (; v + VECTORS <= count; v += VECTORS) {
                if (prefetches) a.advance(), b.advance();
                tile<VECTORS>(VECTORS, run, Counting{}, depth, to, v);
            }
        }
        for (; v < count; v += VECTORS) {
            if (prefetches) a.advance(), b.advance();
            tile<VECTORS>(count - v, from, along, depth, to, v);
        }
    }

    struct Counting {
        Index operator[](Index k) const { return k; }
    };

    template <int WIDTH, int HEIGHT, class Along>
    void tile(Index width, const Real *const (&from)[HEIGHT], Along along, Index depth,
              Real *const *to, Index vector) const {
        if constexpr (WIDTH > 1)
            if (width < WIDTH) return tile<WIDTH - 1>(width, from, along, depth, to, vector);
        const Vector *panel = packed(vector, depth);
        Vector sum[WIDTH][HEIGHT] = {};
        const auto add = [&](Index k) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++)
#pragma GCC unroll 4
                for (int v = 0; v < WIDTH; v++)
                    sum[v][r] += from[r][along[k]] * panel[k * VECTORS + v];
        };
        if constexpr (VECTORS > 2) {  // unrolled, so wide a tile would run out of registers
            for (Index k = 0; k < depth; k++) add(k);
        } else {
#pragma GCC unroll 2
            for (Index k = 0; k < depth; k++) add(k);
        }
        if (piece->is_first) store<false>(sum, to, vector);
        else store<true>(sum, to, vector);
    }

    template <bool ADD, int WIDTH, int HEIGHT>
    void store(const Vector (&sum)[WIDTH][HEIGHT], Real *const *to, Index vector) const {
        const Index *column = piece->result_column + vector * LANES;
        Index at[WIDTH];
        bool is_whole = true;
#pragma GCC unroll 4
        for (int v = 0; v < WIDTH; v++)
            at[v] = column[v * LANES], is_whole &= piece->whole_in_result[vector + v];
        if (__builtin_expect(is_whole, true)) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) {
                Real *const row = to[r];
#pragma GCC unroll 4
                for (int v = 0; v < WIDTH; v++) put<ADD>(sum[v][r], row + at[v]);
            }
            return;
        }
        Vector spilled[WIDTH][HEIGHT];
#pragma GCC unroll 4
        for (int v = 0; v < WIDTH; v++)
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) spilled[v][r] = sum[v][r];
#pragma GCC unroll 1
        for (int v = 0; v < WIDTH; v++) store_one<ADD>(spilled[v], to, vector + v);
    }

    template <bool ADD, int HEIGHT>
    void store_one(const Vector (&sum)[HEIGHT], Real *const *to, Index vector) const {
        const Index *column = piece->result_column + vector * LANES;
        if (piece->whole_in_result[vector]) {
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++) put<ADD>(sum[r], to[r] + column[0]);
            return;
        }
        for (Index lane = 0; lane < min<Index>(LANES, piece->columns - vector * LANES); lane++) {
            const Index at = column[lane];
#pragma GCC unroll 8
            for (int r = 0; r < HEIGHT; r++)
                to[r][at] = ADD ? to[r][at] + sum[r][lane] : sum[r][lane];
        }
    }

    template <bool ADD>
    static void put(const Vector &sum, Real *at) {
        Vector &entries = *reinterpret_cast<Vector *>(at);
        entries = ADD ? entries + sum : sum;
    }
};
