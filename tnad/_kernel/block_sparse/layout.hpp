// Where the blocks of a symmetric tensor lie. It computes what _blocks/layout.py defines, but in
// the time that a sweep can spare for each new bond.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "block_sparse/moves.hpp"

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

// The digit of a code that holds a Z_n charge, or with the modulus 0 twice a spin. Spins come last.
struct Cycle {
    Index modulus, shift, half, bias;  // `bias` keeps it and the digits below it positive

    Index digit(Index code) const { return ((code + bias) >> shift & (2 * half - 1)) - half; }
};

inline Index reduced(Items<Cycle> cycles, Index code) {
    for (const Cycle &cycle : cycles) {
        const Index digit = cycle.digit(code), n = cycle.modulus;
        const Index proper = n ? (digit % n + n) % n : std::abs(digit);
        code -= (digit - proper) * (Index(1) << cycle.shift);
    }
    return code;
}

inline bool has_spins(Items<Cycle> cycles) { return cycles.count && !cycles[cycles.count - 1].modulus; }

// Visits the charges in the product of a and b, in rising order. `highest` is their sum.
template <class Visit>
void each_coupled(Items<Cycle> cycles, Index a, Index b, Index highest, const Visit &visit) {
    if (!has_spins(cycles)) return visit(highest);
    const Cycle &first = cycles[0];
    for (Index step = first.modulus ? 0 : 2 * min(first.digit(a), first.digit(b)); step >= 0; step -= 2)
        each_coupled({cycles.items + 1, cycles.count - 1}, a, b, highest - (step << first.shift), visit);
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
        Index branch;            // with spins, a key has a join for each charge that it couples to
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
        if (has_spins(cycles) || axes.count < 2 || FEW * Index(other.sizes.size()) > most) return {};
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
                const Index a = states.codes[i], b = leg[sector].flow;
                Index branch = 0;
                each_coupled(cycles, a, b, reduced(cycles, a + b), [&](Index code) {
                    const size_t state = grown.add(code);
                    if (state == totals.size()) totals.push_back(0);
                    joins.back().push_back({i * leg.count + sector, Index(state), totals[state], branch++});
                    totals[state] += sizes[i] * leg[sector].size;
                });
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

    // The state of a block, given its sector and branch on each axis, and where it begins within that.
    Join place(const Leg *legs, const Index *sectors, const Index *branches) const {
        Join at{};
        for (Index i = 0; i < axes.count; i++) {
            const Leg &leg = legs[axes[i]];
            const Index sector = sectors[axes[i]];
            const Join &join = first_of(joins[i], at.state * leg.count + sector)[branches[axes[i]]];
            at.state = join.state, at.base = join.base + at.base * leg[sector].size;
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

    static const Join *first_of(const std::vector<Join> &joins, Index key) {
        if (key < Index(joins.size()) && joins[key].key == key) return &joins[key - joins[key].branch];
        return &*std::partition_point(joins.begin(), joins.end(), [&](const Join &x) { return x.key < key; });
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
    void each(Index state, Index *sectors, Index *branches, const Visit &visit, Index done = 0) const {
        const Index i = fused.axes.count - 1 - done;
        if (i < 0) return visit();
        const Index axis = fused.axes[i], count = legs[axis].count;
        for (Index join = last[i][state]; join >= 0; join = before[i][join]) {
            const Index key = fused.joins[i][join].key;
            sectors[axis] = key % count, branches[axis] = fused.joins[i][join].branch;
            each(key / count, sectors, branches, visit, done + 1);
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
    Index place(const Index *sectors, const Index *branches, CopyAxis *axes, int side) const {
        const auto row = rows.place(legs, sectors, branches), column = columns.place(legs, sectors, branches);
        const Index width = columns.sizes[column.state];
        for (auto [group, stride] : {std::pair(rows.axes, width), std::pair(columns.axes, Index(1))}) {
            for (Index i = group.count; i--; stride *= axes[group[i]].size)
                axes[group[i]].stride[side] = stride;
        }
        return starts[row.state] + row.base * width + column.base;
    }
};
