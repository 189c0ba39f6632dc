// A product as kernel.py describes it.
#pragma once

#include "product.hpp"

// The widest vectors that the kernels can use on this processor, or 0.
inline Index widest_vector() {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return !has_avx2 ? 0 : __builtin_cpu_supports("avx512f") ? 64 : 32;
}

// In memory it is followed by its axes: batch, rows, columns, summed.
struct Request {
    Index vector_bytes, real_bytes, is_shared;
    Index is_swapped;  // whether the first operand is the product's right one
    Index is_complex, conj_left, conj_right;
    Index bytes[3];  // of the two operands, and of the result
    Index counts[4];

    // Returns false if memory runs out.
    bool run(void *const arrays[3], const Team &team) const {
        return real_bytes == 8 ? run_as<double>(arrays, team) : run_as<float>(arrays, team);
    }

private:
    static constexpr Index FAR_BYTES = 2 << 20;

    template <class Real>
    bool run_as(void *const arrays[3], const Team &team) const {
        const Axis *axis = reinterpret_cast<const Axis *>(this + 1);
        Axes groups[4];
        for (int i = 0; i < 4; axis += counts[i++]) groups[i] = {axis, counts[i]};
        const Product product{groups[0], groups[1], groups[2], groups[3],
                              bool(is_complex), bool(conj_left), bool(conj_right),
                              bytes[is_swapped] >= FAR_BYTES, bytes[!is_swapped] >= FAR_BYTES};
        const auto left = static_cast<const Real *>(arrays[is_swapped]);
        const auto right = static_cast<const Real *>(arrays[!is_swapped]);
        const auto result = static_cast<Real *>(arrays[RESULT]);
        if (vector_bytes == 64)
            return multiply<Block<Real, 64, 4>>(product, left, right, result, team);
        return multiply<Block<Real, 32, 2>>(product, left, right, result, team);
    }
};
