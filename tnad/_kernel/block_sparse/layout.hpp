// Where the blocks of a symmetric tensor lie. It computes what _blocks/layout.py defines, but in
// the time that a sweep can spare for each new bond.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "block_sparse/copy.hpp"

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
        Index key, state, base;  // the key is the old state × the leg's count + the sector
    };
    using Goals = std::vector<std::vector<Index>>;  // by leg: the useful states after it, if few

    Items<Index> axes;
    Numbering states;
    std::vector<Index> sizes{1};
    std::vector<std::vector<Join>> joins;  // by leg, then by key

    explicit FusedLegs(Items<Index> axes) : axes(axes) { states.add(0); }

    // The first leg with the most sectors: its place among the axes, and their number.
    std::pair<Index, Index> richest(const Leg *legs) const {
        std::pair<Index, Index> found{0, 0};
        for (Index i = 0; i < axes.count; i++)
            if (legs[axes[i]].count > found.second) found = {i, legs[axes[i]].count};
        return found;
    }

    // The states from which the legs can still complete the other side's to `code`.
    Goals goals(Items<Cycle> cycles, const Leg *legs, Index code, const FusedLegs &other) const {
        constexpr Index FEW = 8;
        const auto [first, most] = richest(legs);
        if (axes.count < 2 || FEW * Index(other.sizes.size()) > most) return {};
        Goals found(axes.count);
        std::vector<Index> useful;
        for (const Index flow : other.states.codes) useful.push_back(reduced(cycles, code - flow));
        for (Index i = axes.count - 1; FEW * Index(useful.size()) <= most; i--) {
            if (FEW * Index(useful.size()) <= legs[axes[i]].count) found[i] = useful;
            if (i <= std::max(first, Index(1))) break;
            Numbering before;
            for (const Index goal : useful)
                for (const Sector &sector : legs[axes[i]]) before.add(reduced(cycles, goal - sector.flow));
            useful = std::move(before.codes);
        }
        return found;
    }

    void fuse(Items<Cycle> cycles, const Leg *legs, const Goals &goals = {}) {
        for (const Index axis : axes) {
            const Leg &leg = legs[axis];
            const auto *useful = goals.empty() || goals[joins.size()].empty() ? nullptr : &goals[joins.size()];
            Numbering grown;
            std::vector<Index> totals;
            joins.emplace_back().reserve(sizes.size() * (useful ? useful->size() : leg.count));
            const auto join = [&](Index i, Index sector) {
                const size_t state = grown.add(reduced(cycles, states.codes[i] + leg[sector].flow));
                if (state == totals.size()) totals.push_back(0);
                joins.back().push_back({i * leg.count + sector, Index(state), totals[state]});
                totals[state] += sizes[i] * leg[sector].size;
            };
            if (useful) {
                each_useful(cycles, leg, *useful, join);
            } else {
                for (size_t i = 0; i < sizes.size(); i++)
                    for (Index sector = 0; sector < leg.count; sector++) join(i, sector);
            }
            states = std::move(grown), sizes = std::move(totals);
        }
    }

    // The state of a block, given its sector on each axis, and where it begins within that.
    Join place(const Leg *legs, const Index *sectors) const {
        Join at{0, 0, 0};
        for (Index i = 0; i < axes.count; i++) {
            const Leg &leg = legs[axes[i]];
            const Index sector = sectors[axes[i]];
            const Join &join = find(joins[i], at.state * leg.count + sector);
            at = {join.key, join.state, join.base + at.base * leg[sector].size};
        }
        return at;
    }

private:
    // The pairs of a state and a sector that give one of these codes, in order.
    template <class Visit>
    void each_useful(Items<Cycle> cycles, const Leg &leg, const std::vector<Index> &useful, const Visit &visit) const {
        Numbering flows;
        for (const Sector &sector : leg) flows.add(sector.flow);
        std::vector<Index> sectors;
        for (size_t i = 0; i < sizes.size(); i++) {
            sectors.clear();
            for (const Index goal : useful) sectors.push_back(flows.find(reduced(cycles, goal - states.codes[i])));
            std::sort(sectors.begin(), sectors.end());
            for (const Index sector : sectors)
                if (sector >= 0) visit(i, sector);
        }
    }

    static const Join &find(const std::vector<Join> &joins, Index key) {
        if (key < Index(joins.size()) && joins[key].key == key) return joins[key];
        return *std::partition_point(joins.begin(), joins.end(), [&](const Join &x) { return x.key < key; });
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
            const Index key = fused.joins[i][join].key;
            sectors[axis] = key % count;
            each(key / count, sectors, visit, done + 1);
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
        : legs(legs), rows(row_axes), columns(column_axes) {
        const bool are_rows_richer = rows.richest(legs).second >= columns.richest(legs).second;
        FusedLegs &rich = are_rows_richer ? rows : columns, &poor = are_rows_richer ? columns : rows;
        poor.fuse(cycles, legs);
        rich.fuse(cycles, legs, rich.goals(cycles, legs, code, poor));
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
