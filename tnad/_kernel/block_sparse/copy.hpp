// Copies strided blocks from one array to another, each times a coefficient, or back again.
#pragma once

#include <cstring>
#include <utility>
#include <vector>

#include "threads/team.hpp"

struct CopyAxis {
    Index size, stride[2];  // in the source and in the target, in real numbers
};

// In memory it is followed by its axes, innermost first. There are at least two.
struct Move {
    Index start[2];
    std::int32_t coefficient, axis_count;

    const CopyAxis *axes() const { return reinterpret_cast<const CopyAxis *>(this + 1); }
    const Move *next() const { return reinterpret_cast<const Move *>(axes() + axis_count); }

    // FROM is the side that is read: 0 forwards, and 1 backwards.
    template <int FROM, class Real>
    void run(const Real *from, Real *to) const {
        outer<FROM>(axis_count - 1, from + start[FROM], to + start[1 - FROM]);
    }

private:
    template <int FROM, class Real>
    void outer(Index depth, const Real *from, Real *to) const {
        if (depth == 1) return plane<FROM>(from, to);
        const CopyAxis axis = axes()[depth];
        for (Index i = 0; i < axis.size; i++, from += axis.stride[FROM], to += axis.stride[1 - FROM])
            depth == 2 ? plane<FROM>(from, to) : outer<FROM>(depth - 1, from, to);
    }

    template <int FROM, class Real>
    __attribute__((always_inline)) void plane(const Real *from, Real *to) const {
        typedef Real Vector __attribute__((vector_size(16), aligned(1), may_alias));
        constexpr Index LANES = 16 / sizeof(Real), TO = 1 - FROM;
        const CopyAxis run = axes()[0], rows = axes()[1];
        const Real factor = coefficient;
        const bool is_dense = run.stride[0] == 1 && run.stride[1] == 1 && run.size >= LANES;
        for (Index j = 0; j < rows.size; j++, from += rows.stride[FROM], to += rows.stride[TO]) {
            const auto vector = [&](Index i) {
                *reinterpret_cast<Vector *>(to + i) = *reinterpret_cast<const Vector *>(from + i) * factor;
            };
            if (is_dense) {  // the last vector may overlap the one before
                for (Index i = 0; i + LANES < run.size; i += LANES) vector(i);
                vector(run.size - LANES);
            } else {
                for (Index i = 0; i < run.size; i++)
                    to[i * run.stride[TO]] = from[i * run.stride[FROM]] * factor;
            }
        }
    }
};

// In memory it is followed by where each task's moves begin and the last one's end, in words from
// the first move; and by the moves.
struct BlockCopy {
    Index tasks;

    template <class Real>
    bool run(bool is_backwards, const Real *from, Real *to, const Team &team) const {
        const Index *const bounds = &tasks + 1, *const moves = bounds + tasks + 1;
        return !tasks || team.share(tasks, [&](Index task) {
            const auto at = [&](Index i) { return reinterpret_cast<const Move *>(moves + bounds[i]); };
            for (const Move *move = at(task), *end = at(task + 1); move != end; move = move->next())
                is_backwards ? move->run<1>(from, to) : move->run<0>(from, to);
            return true;
        });
    }
};

// Turns blocks into a BlockCopy, with as few and as long loops as each block allows.
class CopyCompiler {
    static constexpr Index TASK = 1 << 13;  // real numbers
    static constexpr Index LONGEST_STRIDED = 256;  // so many cache lines stay near until reused
    static constexpr Index MOVE_COST = 24, SHORT = 4, SMALL_PLANE = 32;

    std::vector<Index> bounds{0}, moves;
    Index work = 0, parts;

public:
    static constexpr int MOST_AXES = 66;

    // An entry is `parts` real numbers.
    explicit CopyCompiler(Index parts) : parts(parts) { moves.reserve(1 << 13); }

    // Its starts and strides count entries.
    void add_block(Index from, Index to, Index coefficient, const CopyAxis *given, Index rank) {
        CopyAxis axes[MOST_AXES];
        Index count = 0;
        if (parts > 1) axes[count++] = {parts, {1, 1}};
        for (const CopyAxis *axis = given; axis < given + rank; axis++)
            if (axis->size > 1)
                axes[count++] = {axis->size, {axis->stride[0] * parts, axis->stride[1] * parts}};
        count = order(axes, count);
        add({{from * parts, to * parts}, std::int32_t(coefficient), std::int32_t(count)}, axes);
    }

    // The table has a column for each block. Its rows are the two starts, the coefficient, and for
    // each axis in turn the size, then the strides in the source, then those in the target.
    void add_table(const Index *table, Index rank, Index blocks) {
        for (const Index *column = table; column < table + blocks; column++) {
            const auto row = [&](Index i) { return column[i * blocks]; };
            CopyAxis axes[MOST_AXES];
            for (Index i = 0; i < rank; i++)
                axes[i] = {row(3 + i), {row(3 + rank + i), row(3 + 2 * rank + i)}};
            add_block(row(0), row(1), row(2), axes, rank);
        }
    }

    void finish() {
        if (std::exchange(work, 0)) bounds.push_back(moves.size());
    }

    Index bytes() const { return (1 + bounds.size() + moves.size()) * sizeof(Index); }

    void write(Index *words) const {
        *words = bounds.size() - 1;
        std::copy(moves.begin(), moves.end(), std::copy(bounds.begin(), bounds.end(), words + 1));
    }

private:
    static Index order(CopyAxis *axes, Index count) {
        for (Index i = 1; i < count; i++)  // there are few, and most come in order
            for (Index j = i; j && axes[j].stride[1] < axes[j - 1].stride[1]; j--) std::swap(axes[j], axes[j - 1]);
        Index kept = 0;
        for (Index i = 0; i < count; i++) {
            CopyAxis *const last = kept ? axes + kept - 1 : nullptr;
            const auto follows = [&](int side) {
                return axes[i].stride[side] == last->size * last->stride[side];
            };
            if (last && follows(0) && follows(1)) last->size *= axes[i].size;
            else axes[kept++] = axes[i];
        }
        const auto bring = [&](Index place, auto is_better) {
            CopyAxis *const best = std::min_element(axes + place, axes + kept, is_better);
            std::rotate(axes + place, best, best + 1);
        };
        const auto is_longer = [](auto &a, auto &b) { return a.size > b.size; };
        const bool is_dense = kept && axes[0].stride[0] == 1 && axes[0].stride[1] == 1;
        // The first axis writes whole cache lines, and the second reads them whole.
        if (kept > 2 && !is_dense) bring(1, [](auto &a, auto &b) { return a.stride[0] < b.stride[0]; });
        if (kept > 2 && axes[0].size * axes[1].size < SMALL_PLANE) bring(1, is_longer);
        if (kept > 1 && !is_dense && axes[0].size < min(SHORT, axes[1].size)) std::swap(*axes, axes[1]);
        while (kept < 2) axes[kept++] = {1, {0, 0}};
        return kept;
    }

    // A large block is halved until it suits a task.
    void add(Move move, CopyAxis *axes) {
        Index entries = 1, outermost = 0;
        for (Index i = 0; i < move.axis_count; i++) {
            entries *= axes[i].size;
            if (axes[i].size > 1) outermost = i;
        }
        const bool is_strided = axes[0].stride[0] != 1 || axes[0].stride[1] != 1;
        const bool is_long = is_strided && axes[0].size > LONGEST_STRIDED && axes[1].size > 1;
        if (is_long || entries > 2 * TASK) {
            CopyAxis &axis = axes[is_long ? 0 : outermost];
            const Index size = axis.size, half = size / 2;
            axis.size = half;
            add(move, axes);
            for (int side : {0, 1}) move.start[side] += half * axis.stride[side];
            axis.size = size - half;
            add(move, axes);
            axis.size = size;
            return;
        }
        Index head[sizeof move / sizeof(Index)];
        std::memcpy(head, &move, sizeof move);
        for (const Index word : head) moves.push_back(word);
        for (const CopyAxis *axis = axes; axis < axes + move.axis_count; axis++)
            for (const Index word : {axis->size, axis->stride[0], axis->stride[1]}) moves.push_back(word);
        if ((work += entries + MOVE_COST) >= TASK) bounds.push_back(moves.size()), work = 0;
    }
};
