// A whole copy of a symmetric tensor, as tasks of moves and recouplings.
#pragma once

#include <cstring>
#include <utility>
#include <vector>

#include "block_sparse/recoupling.hpp"
#include "threads/team.hpp"

// In memory it is followed by where each task's steps begin and the last one's end, in words from
// the first step; by the steps; and by the coefficients of the recouplings.
struct BlockCopy {
    Index tasks;

    template <class Real>
    bool run(bool is_backwards, const Real *from, Real *to, const Team &team, Index vector_bytes) const {
        const Index *const bounds = &tasks + 1, *const steps = bounds + tasks + 1;
        const auto coefficients = reinterpret_cast<const double *>(steps + bounds[tasks]);
        return !tasks || team.share(tasks, [&](Index task) {
            const auto at = [&](Index i) { return reinterpret_cast<const Move *>(steps + bounds[i]); };
            for (const Move *move = at(task), *end = at(task + 1); move != end;) {
                if (move->axis_count) {
                    move->run(is_backwards, from, to), move = move->next();
                } else {
                    const auto step = reinterpret_cast<const Recoupling *>(move);
                    if (!(move = step->run(is_backwards, coefficients, from, to, vector_bytes))) return false;
                }
            }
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

    std::vector<double> coefficients;

    // An entry is `parts` real numbers.
    explicit CopyCompiler(Index parts) : parts(parts) { moves.reserve(1 << 13); }

    // Its starts and strides count entries.
    void add_block(Index from, Index to, double coefficient, const CopyAxis *given, Index rank) {
        CopyAxis axes[MOST_AXES];
        add({in_reals(given, rank, axes), {from * parts, to * parts}, coefficient}, axes);
    }

    // The blocks of some trees, with the two starts and the axes of each. They are mixed by the
    // square matrix at `matrix` among the coefficients. Large ones are halved until they fit a cache.
    void add_recoupled(Index trees, Index matrix, double sign, Index *starts, CopyAxis *given, Index rank) {
        Index length = parts, longest = 0;
        const auto cost_to_keep = [&](const CopyAxis &axis) {
            const bool is_innermost = axis.size > 1 && (axis.stride[0] == 1 || axis.stride[1] == 1);
            return (axis.size - 1) * (is_innermost ? 1 : Recoupling::SHORTEST);
        };
        for (Index i = 0; i < rank; i++) {
            length *= given[i].size;
            if (cost_to_keep(given[i]) > cost_to_keep(given[longest])) longest = i;
        }
        if (length > Recoupling::SHORTEST && length * trees > Recoupling::ENTRIES) {
            const Index size = given[longest].size, half = size / 2;
            const auto narrow = [&](Index shift, Index rest) {
                for (Index i = 0; i < trees; i++) {
                    CopyAxis &axis = given[i * rank + longest];
                    axis.size = rest;
                    for (int side : {0, 1}) starts[2 * i + side] += shift * axis.stride[side];
                }
            };
            narrow(0, half), add_recoupled(trees, matrix, sign, starts, given, rank);
            narrow(half, size - half), add_recoupled(trees, matrix, sign, starts, given, rank);
            return narrow(-half, size);
        }
        // In the buffers, a block lies as it does in the target.
        Index inside[MOST_AXES];
        for (Index i = 0; i < rank; i++) {
            inside[i] = 1;
            for (Index j = 0; j < rank; j++)
                if (given[j].stride[1] < given[i].stride[1]) inside[i] *= given[j].size;
        }
        const Recoupling step{0, trees, length, matrix};
        append(step);
        for (int side : {0, 1}) {
            for (Index tree = 0; tree < trees; tree++) {
                CopyAxis own[MOST_AXES], axes[MOST_AXES];
                for (Index i = 0; i < rank; i++) own[i] = given[tree * rank + i], own[i].stride[1 - side] = inside[i];
                Move move{in_reals(own, rank, axes), {}, side ? sign : 1};
                move.start[side] = starts[2 * tree + side] * parts, move.start[1 - side] = tree * step.stride();
                append(move, axes);
            }
        }
        count_work(trees * (length + MOVE_COST) * (2 + trees / 8));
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

    Index bytes() const { return (1 + bounds.size() + moves.size() + coefficients.size()) * sizeof(Index); }

    void write(Index *words) const {
        *words = bounds.size() - 1;
        words = std::copy(moves.begin(), moves.end(), std::copy(bounds.begin(), bounds.end(), words + 1));
        std::copy(coefficients.begin(), coefficients.end(), reinterpret_cast<double *>(words));
    }

private:
    // Fills in a move's axes, and returns their number.
    Index in_reals(const CopyAxis *given, Index rank, CopyAxis *axes) const {
        Index count = 0;
        if (parts > 1) axes[count++] = {parts, {1, 1}};
        for (const CopyAxis *axis = given; axis < given + rank; axis++)
            if (axis->size > 1)
                axes[count++] = {axis->size, {axis->stride[0] * parts, axis->stride[1] * parts}};
        return order(axes, count);
    }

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
        append(move, axes);
        count_work(entries + MOVE_COST);
    }

    template <class Record>
    void append(const Record &record) {
        Index words[sizeof record / sizeof(Index)];
        std::memcpy(words, &record, sizeof record);
        for (const Index word : words) moves.push_back(word);
    }

    void append(const Move &move, const CopyAxis *axes) {
        append(move);
        for (Index i = 0; i < move.axis_count; i++) append(axes[i]);
    }

    void count_work(Index more) {
        if ((work += more) >= TASK) bounds.push_back(moves.size()), work = 0;
    }
};
