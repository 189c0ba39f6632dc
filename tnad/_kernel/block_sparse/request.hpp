// One instruction on block-sparse arrays, as _blocks/requests.py describes it.
#pragma once

#include "block_sparse/copy.hpp"
#include "block_sparse/products.hpp"

struct BlockRequest {
    Index vector_bytes, real_bytes, most_threads;
    Index array_count;  // two for a copy, and three for products
    Index sizes[3];     // of the arrays, in bytes
    Index is_complex;
    Index is_reversed;  // a copy runs backwards; the operands of products come right first
    Index product_count;

    const Index *bytes() const { return sizes; }

    bool run(const void *table, void *const *arrays, const Team &team) const {
        const Team sharing = team.at_most(most_threads, true);
        return real_bytes == 8 ? run_as<double>(table, arrays, sharing)
                               : run_as<float>(table, arrays, sharing);
    }

private:
    template <class Real>
    bool run_as(const void *table, void *const *arrays, const Team &team) const {
        const auto at = [&](Index i) { return static_cast<Real *>(arrays[i]); };
        if (array_count == 2)
            return static_cast<const BlockCopy *>(table)->run(is_reversed, at(0), at(1), team, vector_bytes);
        Real *const three[] = {at(is_reversed), at(!is_reversed), at(2)};
        const auto all = vector_bytes == 64 ? multiply_all<Wide<Real>, Real> : multiply_all<Narrow<Real>, Real>;
        return all(static_cast<const SectorProduct *>(table), product_count, three, is_complex, team);
    }
};
