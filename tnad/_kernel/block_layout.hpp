// Where the blocks of a symmetric tensor lie. It computes what _blocks/layout.py defines, but in
// the time that a sweep can spare for each new bond.
#pragma once

#include <utility>
#include <vector>

#include "block_copy.hpp"

template <class Item>
struct Items {
    const Item *items;
    Index count;

    const Item *begin() const { return items; }
    const Item *end() const { return items + count; }
    const Item &operator[](Index i) const { return items[i]; }
};

struct Sector {
    Index flow, size, is_odd;
};
using Leg = Items<Sector>;

// The digit of a code that holds a Z_n charge. `bias` keeps it and those below it positive.
struct Cycle {
    Index modulus, shift, half, bias;
};

inline Index reduced(Items<Cycle> cycles, Index code) {
    for (const Cycle &cycle : cycles) {
        const Index digit = ((code + cycle.bias) >> cycle.shift & (2 * cycle.half - 1)) - cycle.half;
        const Index proper = (digit % cycle.modulus + cycle.modulus) % cycle.modulus;
        code -= (digit - proper) * (Index(1) << cycle.shift);
    }
    return code;
}

// Numbers distinct codes in the order in which they come.
class Numbering {
    std::vector<Index> slots = std::vector<Index>(128, -1);

    Index &slot(Index code) {
        const size_t mask = slots.size() - 1;
        size_t at = size_t(code) * 0x9E3779B97F4A7C15 >> 36 & mask;
        while (slots[at] >= 0 && codes[slots[at]] != code) at = (at + 1) & mask;
        return slots[at];
    }

public:
    std::vector<Index> codes;

    Index find(Index code) { return slot(code); }

    Index add(Index code) {
        if (2 * codes.size() >= slots.size()) {
            slots.assign(4 * slots.size(), -1);
            for (size_t i = 0; i < codes.size(); i++) slot(codes[i]) = i;
        }
        Index &number = slot(code);
        if (number < 0) number = codes.size(), codes.push_back(code);
        return number;
    }
};

// Some legs, fused one after another. A state is a code that the legs so far add up to.
struct FusedLegs {
    // Of a state with a sector of the next leg: the new state, and where they begin within it.
    struct Join {
        Index state, base;
    };

    Items<Index> axes;
    Numbering states;
    std::vector<Index> sizes{1};
    std::vector<std::vector<Join>> joins;  // by leg, then by state and sector

    FusedLegs(Items<Cycle> cycles, const Leg *legs, Items<Index> axes) : axes(axes) {
        states.add(0);
        for (const Index axis : axes) {
            Numbering grown;
            std::vector<Index> totals;
            joins.emplace_back().reserve(sizes.size() * legs[axis].count);
            for (size_t i = 0; i < sizes.size(); i++) {
                for (const Sector &sector : legs[axis]) {
                    const size_t state = grown.add(reduced(cycles, states.codes[i] + sector.flow));
                    if (state == totals.size()) totals.push_back(0);
                    joins.back().push_back({Index(state), totals[state]});
                    totals[state] += sizes[i] * sector.size;
                }
            }
            states = std::move(grown), sizes = std::move(totals);
        }
    }

    // The state of a block, given its sector on each axis, and where it begins within that.
    Join place(const Leg *legs, const Index *sectors) const {
        Join at{0, 0};
        for (Index i = 0; i < axes.count; i++) {
            const Leg &leg = legs[axes[i]];
            const Index sector = sectors[axes[i]];
            const Join &join = joins[i][at.state * leg.count + sector];
            at = {join.state, join.base + at.base * leg[sector].size};
        }
        return at;
    }
};

// Lists the combinations of sectors that give a state, and no others, by walking the joins back.
class Combinations {
    const FusedLegs &fused;
    const Leg *legs;
    std::vector<std::vector<Index>> last, before;  // by leg: the joins into each state, as chains

public:
    Combinations(const FusedLegs &fused, const Leg *legs) : fused(fused), legs(legs) {
        for (const auto &joins : fused.joins) {
            auto &heads = last.emplace_back(joins.size(), -1), &links = before.emplace_back(heads);
            for (Index i = joins.size(); i--;) links[i] = std::exchange(heads[joins[i].state], i);
        }
    }

    template <class Visit>
    void each(Index state, Index *sectors, const Visit &visit, Index done = 0) const {
        const Index i = fused.axes.count - 1 - done;
        if (i < 0) return visit();
        const Index axis = fused.axes[i], count = legs[axis].count;
        for (Index join = last[i][state]; join >= 0; join = before[i][join]) {
            sectors[axis] = join % count;
            each(join / count, sectors, visit, done + 1);
        }
    }
};

struct BlockLayout {
    struct Matrix {
        Index row_state, column_state, start;
    };

    const Leg *legs;
    FusedLegs rows, columns;
    std::vector<Matrix> matrices;
    std::vector<Index> starts;  // by state of the rows

    BlockLayout(Items<Cycle> cycles, const Leg *legs, Index code, Items<Index> row_axes,
                Items<Index> column_axes)
        : legs(legs), rows(cycles, legs, row_axes), columns(cycles, legs, column_axes) {
        Index size = 0;
        for (const Index flow : rows.states.codes) {
            const Index row = starts.size(), column = columns.states.find(reduced(cycles, code - flow));
            starts.push_back(size);
            if (column < 0) continue;
            matrices.push_back({row, column, size});
            size += rows.sizes[row] * columns.sizes[column];
        }
    }

    // A block's start. Its strides go to one side of `axes`.
    Index place(const Index *sectors, CopyAxis *axes, int side) const {
        const FusedLegs::Join row = rows.place(legs, sectors), column = columns.place(legs, sectors);
        const Index width = columns.sizes[column.state];
        for (auto [group, stride] : {std::pair(rows.axes, width), std::pair(columns.axes, Index(1))}) {
            for (Index i = group.count; i--; stride *= axes[group[i]].size)
                axes[group[i]].stride[side] = stride;
        }
        return starts[row.state] + row.base * width + column.base;
    }
};

// A block's sign is −1 for each pair of odd legs that `pairs` has: a mask of partners for each leg.
inline void plan_copy(const BlockLayout &source, const BlockLayout &target, Items<Index> pairs,
                      bool is_negative, CopyCompiler &compiler) {
    const Leg *const legs = target.legs;
    const Combinations rows(target.rows, legs), columns(target.columns, legs);
    Index sectors[CopyCompiler::MOST_AXES];
    const auto add_block = [&] {
        CopyAxis axes[CopyCompiler::MOST_AXES];
        std::uint64_t odd = 0, flips = 0;
        for (Index i = 0; i < pairs.count; i++) {
            const Sector &sector = legs[i][sectors[i]];
            axes[i].size = sector.size;
            if (sector.is_odd) odd |= std::uint64_t(1) << i, flips ^= pairs[i];
        }
        const Index from = source.place(sectors, axes, 0), to = target.place(sectors, axes, 1);
        compiler.add_block(from, to, __builtin_parityll(flips & odd) != is_negative ? -1 : 1,
                           axes, pairs.count);
    };
    for (const BlockLayout::Matrix &matrix : target.matrices)
        rows.each(matrix.row_state, sectors, [&] { columns.each(matrix.column_state, sectors, add_block); });
}
