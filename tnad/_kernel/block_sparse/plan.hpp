// Lists the blocks of a copy from one layout to another.
#pragma once

#include "block_sparse/copy.hpp"
#include "block_sparse/layout.hpp"

// The matrix for one choice of spins, as _blocks/recoupling.py packs it: groups of trees that mix.
struct PackedRecoupling {
    Index trees, group_count, coefficient_count;

    // Of the source's trees or the target's, group after group.
    const Index *branches(int side, Index rank) const { return &coefficient_count + 1 + side * trees * rank; }
    Items<Index> group_sizes(Index rank) const { return {branches(2, rank), group_count}; }
    const double *coefficients(Index rank) const { return reinterpret_cast<const double *>(group_sizes(rank).end()); }
};

class CopyPlan {
    struct Known {
        const PackedRecoupling *recoupling;
        Index matrix;  // its place among the compiler's coefficients
        double sign;
    };

    const BlockLayout &source, &target;
    const Leg *const legs = target.legs;
    const Items<Index> pairs;
    const Index rank = pairs.count;
    const bool is_negative;
    CopyCompiler &compiler;
    Index sectors[CopyCompiler::MOST_AXES], branches[CopyCompiler::MOST_AXES];  // of the block at hand
    std::vector<Index> starts;
    std::vector<CopyAxis> axes;

public:
    // A block's sign is −1 for each pair of odd legs that `pairs` has: a mask of partners for each leg.
    CopyPlan(const BlockLayout &source, const BlockLayout &target, Items<Index> pairs, bool is_negative,
             CopyCompiler &compiler)
        : source(source), target(target), pairs(pairs), is_negative(is_negative), compiler(compiler) {}

    void without_spins() {
        each_block([&] {
            CopyAxis axes[CopyCompiler::MOST_AXES];
            Index starts[2];
            place(branches, branches, starts, axes);
            compiler.add_block(starts[0], starts[1], sign(), axes, rank);
        });
    }

    // `look_up` takes each leg's spin, as a code, and gives their recoupling, or null if it fails.
    // Each leg in the mask `flipped` gives the sign (−1)^2j.
    template <class LookUp>
    bool with_spins(Items<Cycle> cycles, std::uint64_t flipped, const LookUp &look_up) {
        std::vector<Numbering> spins_of_leg(rank);
        Numbering choices;
        std::vector<Known> known;
        bool has_failed = false;
        each_block([&] {
            if (has_failed) return;
            Index spins[CopyCompiler::MOST_AXES], key = 0, flips = 0;
            for (Index i = 0; i < rank; i++) {
                spins[i] = 0;
                for (const Cycle &cycle : cycles) {
                    const Index spin = cycle.modulus ? 0 : cycle.digit(legs[i][sectors[i]].flow);
                    spins[i] += spin << cycle.shift, flips += spin * (flipped >> i & 1);
                }
                key = key * legs[i].count + spins_of_leg[i].add(spins[i]);
            }
            const size_t choice = choices.add(key);
            if (choice == known.size()) {
                const PackedRecoupling *const found = look_up(Items<Index>{spins, rank});
                if ((has_failed = !found)) return;
                auto &all = compiler.coefficients;
                known.push_back({found, Index(all.size()), flips % 2 ? -1.0 : 1.0});
                all.insert(all.end(), found->coefficients(rank), found->coefficients(rank) + found->coefficient_count);
            }
            // The first tree of these sectors stands for all of them.
            if (std::equal(branches, branches + rank, known[choice].recoupling->branches(1, rank)))
                add_trees(*known[choice].recoupling, known[choice].matrix, known[choice].sign * sign());
        });
        return !has_failed;
    }

private:
    template <class Visit>
    void each_block(const Visit &visit) {
        const Combinations rows(target.rows, legs), columns(target.columns, legs);
        for (const BlockLayout::Matrix &matrix : target.matrices)
            rows.each(matrix.row_state, sectors, branches,
                      [&] { columns.each(matrix.column_state, sectors, branches, visit); });
    }

    void add_trees(const PackedRecoupling &recoupling, Index matrix, double sign) {
        const Index *from = recoupling.branches(0, rank), *to = recoupling.branches(1, rank);
        for (const Index trees : recoupling.group_sizes(rank)) {
            starts.resize(2 * trees), axes.resize(trees * rank);
            for (Index i = 0; i < trees; i++, from += rank, to += rank)
                place(from, to, &starts[2 * i], axes.data() + i * rank);
            if (trees > 1) compiler.add_recoupled(trees, matrix, sign, starts.data(), axes.data(), rank);
            else compiler.add_block(starts[0], starts[1], sign * compiler.coefficients[matrix], axes.data(), rank);
            matrix += trees * trees;
        }
    }

    void place(const Index *from, const Index *to, Index *starts, CopyAxis *axes) const {
        for (Index i = 0; i < rank; i++) axes[i].size = legs[i][sectors[i]].size;
        starts[0] = source.place(sectors, from, axes, 0), starts[1] = target.place(sectors, to, axes, 1);
    }

    double sign() const {
        std::uint64_t odd = 0, flips = 0;
        for (Index i = 0; i < rank; i++)
            if (legs[i][sectors[i]].is_odd) odd |= std::uint64_t(1) << i, flips ^= pairs[i];
        return __builtin_parityll(flips & odd) != is_negative ? -1 : 1;
    }
};
