// Mixes the blocks of SU(2)'s fusion trees: a gather, a small matrix and a scatter, within a cache.
#pragma once

#include "block_sparse/moves.hpp"
#include "simd/widest.hpp"
#include "threads/scratch.hpp"

// In memory it is followed by a move for each tree from the source to a row of a buffer, and then
// by one for each from a row of a buffer to the target.
struct Recoupling {
    // A block is cut up if it is longer than SHORTEST, and all the trees' have more than ENTRIES.
    static constexpr Index SHORTEST = 32, ENTRIES = 2048, MOST_TREES = 4096;

    Index no_axes;  // 0, which tells it from a Move
    Index trees, length, matrix;

    Index stride() const { return (length + 15) / 16 * 16; }

    // Returns the next step, or null if memory runs out.
    template <class Real>
    const Move *run(bool is_backwards, const double *coefficients, const Real *from, Real *to,
                    Index vector_bytes) const {
        struct alignas(64) Buffers {
            Real gathered[SHORTEST * MOST_TREES], apart[ENTRIES / 8], mixed[SHORTEST * MOST_TREES];
        };
        Buffers *const buffers = scratch_of<Buffers>();
        if (!buffers) return nullptr;
        const Move *const of_source = reinterpret_cast<const Move *>(this + 1), *of_target = of_source;
        for (Index i = 0; i < trees; i++) of_target = of_target->next();
        const auto each = [&](const Move *move, const Real *from, Real *to) {
            for (Index i = 0; i < trees; i++, move = move->next()) move->run(is_backwards, from, to);
            return move;
        };
        const Move *const after_gather = each(is_backwards ? of_target : of_source, from, buffers->gathered);
        with_widest_vectors(vector_bytes, [&](auto bytes) {
            mix<bytes()>(is_backwards, coefficients + matrix, buffers->gathered, buffers->mixed);
        });
        const Move *const after_scatter = each(is_backwards ? of_source : of_target, buffers->mixed, to);
        return is_backwards ? after_gather : after_scatter;
    }

private:
    template <int BYTES, class Real>
    __attribute__((always_inline)) void mix(bool is_transposed, const double *matrix, const Real *from, Real *to) const {
        constexpr Index LANES = BYTES / sizeof(Real);
        Index at = 0;
        for (; at + 4 * LANES <= length; at += 4 * LANES) mix_vectors<BYTES, 4>(is_transposed, matrix, from + at, to + at);
        for (; at < length; at += LANES) mix_vectors<BYTES, 1>(is_transposed, matrix, from + at, to + at);
    }

    template <int BYTES, int COUNT, class Real>
    __attribute__((always_inline)) void mix_vectors(bool is_transposed, const double *matrix, const Real *from, Real *to) const {
        typedef Real Vector __attribute__((vector_size(BYTES), may_alias));
        const Index count = trees, down = is_transposed ? 1 : count, across = is_transposed ? count : 1, step = stride();
        for (Index i = 0; i < count; i++) {
            Vector sums[COUNT] = {};
            for (Index j = 0; j < count; j++) {
                const Real factor = matrix[i * down + j * across];
#pragma GCC unroll 4
                for (int k = 0; k < COUNT; k++) sums[k] += factor * reinterpret_cast<const Vector *>(from + j * step)[k];
            }
#pragma GCC unroll 4
            for (int k = 0; k < COUNT; k++) reinterpret_cast<Vector *>(to + i * step)[k] = sums[k];
        }
    }
};
