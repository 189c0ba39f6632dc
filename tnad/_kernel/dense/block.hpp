// One block of a product, on one thread.
//
// The left operand is read a number at a time, and the right one is packed into panels, both
// through lists of offsets. So any strides will do, and nothing is transposed in memory.
#pragma once

#include <numeric>

#include "dense/left_copy.hpp"
#include "dense/prefetch.hpp"
#include "dense/tiles.hpp"

constexpr Index MOST_ROWS = 768, COPIED_BYTES = 1 << 20;
constexpr Index SHALLOW = 80;  // a tile with a shorter sum is done before memory answers

struct alignas(64) Scratch {
    char packed[MOST_PIECE_BYTES];
    Index copy_summed[MOST_SUMMED];
    Index left_row[MOST_ROWS], result_row[MOST_ROWS];
    Piece pieces[2];
    alignas(64) char left_copy[COPIED_BYTES];
};

// A tile of the result is held in ROWS × VECTORS registers of BYTES each.
template <class Real, int BYTES, int VECTORS>
struct Block {
    static constexpr int ROWS = 6, LANES = BYTES / sizeof(Real), PANEL = VECTORS * LANES;
    static constexpr int VECTOR_BYTES = BYTES;

    const Product &product;
    const Real *left, *right;
    Real *result;
    Span rows, columns, summed;
    Scratch &scratch;
    Piece *piece = &scratch.pieces[0], *next = &scratch.pieces[1];

    void run() {
        product.rows.list(LEFT, rows.start, rows.length, scratch.left_row);
        product.rows.list(RESULT, rows.start, rows.length, scratch.result_row);
        const bool is_cheap = !product.left_is_far && (Cutter::left_run(product) || keeps_copy());
        const Cutter pieces(product, rows.length, columns, summed, !is_cheap);
        for (pieces.list_first(*piece); piece->columns.length; std::swap(piece, next)) {
            pieces.list_after(*piece, *next);
            const Packed panels(scratch.packed, *piece);
            panels.pack(product, *piece, right);
            if (product.semiring == LOG) exponentiate(panels);
            if (product.semiring < MAX_PLUS) sweep_rows(panels);
            else sweep_by_terms(panels);
        }
    }

private:
    using Cutter = Pieces<Real, LANES, PANEL>;
    using Packed = Panels<Real, BYTES, VECTORS>;
    using Copy = LeftCopy<Real, LANES, ROWS>;
    // Of the left operand, along the sum. KEPT is from the copy that earlier columns have made.
    enum Reading { LISTED, IN_RUNS, COPIED, KEPT };

    // Whether a copy of the left operand, made for the first columns, can serve all the others.
    bool keeps_copy() const { return rows.length * summed.length * sizeof(Real) <= COPIED_BYTES; }

    Reading reading() const {
        const Reading copying = keeps_copy() && piece->columns.start ? KEPT : COPIED;
        if (product.semiring == LOG) return copying;
        const Index *along = piece->left_summed, depth = piece->summed.length;
        if (std::adjacent_find(along, along + depth, are_apart) == along + depth) return IN_RUNS;
        const Index uses = ceil_div((keeps_copy() ? columns : piece->columns).length, PANEL);
        if (uses < 3 || (uses < 10 && !is_crowded(along, depth))) return LISTED;
        return copying;
    }

    static bool are_apart(Index offset, Index next) { return next != offset + 1; }

    // Entries a multiple of 4 KiB apart share one set of the cache, which has room for only eight.
    static bool is_crowded(const Index *offset, Index count) {
        const auto is_rival = [&](Index at) { return (at - *offset) * sizeof(Real) % 4096 == 0; };
        return std::count_if(offset, offset + count, is_rival) > 8;
    }

    // Shallow panels are so quickly done that several go between two rounds of prefetching.
    static Index stint(const Packed &panels) { return VECTORS * ceil_div(SHALLOW, panels.depth); }

    void sweep_rows(const Packed &panels) const {
        const Reading how = reading();
        if (how >= COPIED) std::iota(scratch.copy_summed, scratch.copy_summed + panels.depth, 0);
        Copy copy = copy_of_piece();
        const Index stints = ceil_div(panels.vectors, stint(panels));
        Prefetcher<Real> next_left, next_right;
        if (product.right_is_far) next_right = right_after(stints * ceil_div(rows.length, ROWS));
        // A tile of one or two rows would leave the processor waiting for its own sums.
        for (Index row = 0, height; row < rows.length; row += height) {
            const Index rest = rows.length - row;
            height = rest <= ROWS ? rest : rest < 2 * ROWS ? (rest + 1) / 2 : ROWS;
            if (product.left_is_far && how != KEPT) next_left = left_from(row + height, stints);
            const Index copied = copy.done;
            if (how == COPIED) copy.extend_to(row + height);
            if (product.semiring == LOG) exponentiate(copy, copied);
            sweep_panels<ROWS>(height, row, panels, how, copy, next_left, next_right);
        }
    }

    void exponentiate(Array array, Real *entries, Index count) const {
        using Math = Exponentials<Real, BYTES>;
        const Real top = product.top[array];
        Math::along(entries, count, [&](typename Math::Vector &x) { Math::exp(x -= top, HEADROOM<Real>); });
    }

    void exponentiate(const Packed &panels) const {
        const Index whole = panels.vectors / VECTORS * VECTORS, rest = panels.vectors - whole;
        Real *const entries = static_cast<Real *>(panels.memory);
        exponentiate(RIGHT, entries, whole * panels.depth * LANES);
        for (Index k = 0; rest && k < panels.depth; k++)
            exponentiate(RIGHT, entries + (whole * panels.depth + k * VECTORS) * LANES, rest * LANES);
    }

    // The rows that have been copied since this one.
    void exponentiate(const Copy &copy, Index row) const {
        for (Index end; row < copy.done; row = end) {
            end = min<Index>(copy.done, (row / Copy::RING + 1) * Copy::RING);
            exponentiate(LEFT, copy.at(row), (end - row) * copy.depth);
        }
    }

    // Taking a row twice changes no maximum, so two heights of tile serve all.
    void sweep_by_terms(const Packed &panels) const {
        Index row = 0;
        if (product.semiring == LOG_BY_TERMS)
            for (; row < rows.length; row++) sweep_tiles<1, LOG_BY_TERMS>(row, panels);
        for (; rows.length - row > 4; row += ROWS) sweep_tiles<ROWS, MAX_PLUS>(row, panels);
        for (; row < rows.length; row += 2) sweep_tiles<2, MAX_PLUS>(row, panels);
    }

    template <int HEIGHT, Semiring SEMIRING>
    void sweep_tiles(Index row, const Packed &panels) const {
        Tiles<Real, BYTES, VECTORS, HEIGHT, const Index *, SEMIRING> tiles{
            {}, {}, piece->left_summed, *piece, product.result_is_far && panels.depth < SHALLOW};
        for (int r = 0; r < HEIGHT; r++) {
            const Index at = min(row + r, rows.length - 1);
            tiles.from[r] = left + scratch.left_row[at], tiles.to[r] = result + scratch.result_row[at];
        }
        tiles.multiply_panels(panels, 0, panels.vectors);
        tiles.multiply_rest(panels);
    }

    Copy copy_of_piece() const {
        Real *memory = reinterpret_cast<Real *>(scratch.left_copy);
        if (keeps_copy()) memory += piece->summed.start * rows.length;
        return {left, scratch.left_row, piece->left_summed, rows.length, piece->summed.length,
                product.rows.run(LEFT) >= LANES, memory, keeps_copy(), 0};
    }

    Prefetcher<Real> right_after(Index calls) const {
        const Offsets along{next->right_summed, next->summed.length};
        return {right, along, {next->in_right.offset, next->columns.length}, calls};
    }

    Prefetcher<Real> left_from(Index row, Index calls) const {
        const Piece *then = row < rows.length ? piece : next;
        const Offsets along{then->left_summed, then->summed.length};
        if (row >= rows.length) row = 0;
        // Where rows are neighbours, the next cache line starts further on.
        else if (!along.starts_densely()) row = min(row + ROWS, rows.length - 1);
        return {left, {scratch.left_row + row, min<Index>(ROWS, rows.length - row)}, along, calls};
    }

    template <int HEIGHT, class Along = const Index *>
    using Rows = Tiles<Real, BYTES, VECTORS, HEIGHT, Along>;

    template <int HEIGHT>
    Rows<HEIGHT> rows_from(Index row, Reading how, const Copy &copy) const {
        const bool outruns_memory = product.result_is_far && piece->summed.length < SHALLOW;
        Rows<HEIGHT> tiles{{}, {}, piece->left_summed, *piece, outruns_memory};
        for (int r = 0; r < HEIGHT; r++) {
            tiles.from[r] = left + scratch.left_row[row + r];
            tiles.to[r] = result + scratch.result_row[row + r];
        }
        if (how < COPIED) return tiles;
        for (int r = 0; r < HEIGHT; r++) tiles.from[r] = copy.at(row + r);
        tiles.along = scratch.copy_summed;
        return tiles;
    }

    template <int HEIGHT>
    void sweep_panels(Index height, Index row, const Packed panels, Reading how, const Copy &copy,
                      Prefetcher<Real> &a, Prefetcher<Real> &b) const {
        if constexpr (HEIGHT > 1)
            if (height < HEIGHT)
                return sweep_panels<HEIGHT - 1>(height, row, panels, how, copy, a, b);
        const Rows<HEIGHT> listed = rows_from<HEIGHT>(row, how, copy);
        const Index each = a.is_done() && b.is_done() ? panels.vectors : stint(panels);
        const auto sweep = [&](const auto &tiles) {
            for (Index v = 0; v < panels.vectors; v += each) {
                a.advance(), b.advance();
                tiles.multiply_panels(panels, v, min(v + each, panels.vectors));
            }
        };
        if (HEIGHT > 3 && how != LISTED) {
            Rows<HEIGHT, Counting> runs{{}, {}, {}, *piece, listed.fetches_result};
            for (int r = 0; r < HEIGHT; r++)
                runs.from[r] = listed.from[r] + listed.along[0], runs.to[r] = listed.to[r];
            sweep(runs);
        } else {
            sweep(listed);
        }
        listed.multiply_rest(panels);
    }
};
