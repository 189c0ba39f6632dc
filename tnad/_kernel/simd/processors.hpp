// All that depends on the kind of processor: the tiles that fit its registers, and their code.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "simd/masks.hpp"

// A block's code must be compiled anew for each set of instructions. gcc's `flatten` sees to that.
// clang's goes only one call deep, so there everything in a block is marked to be inlined.
#ifdef __clang__
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif
#include "dense/block.hpp"
#include "dense/entries.hpp"
#ifdef __clang__
#pragma clang attribute pop
#endif

#ifdef __x86_64__
template <class Real>
using Narrow = Block<Real, 32, 2>;
template <class Real>
using Wide = Block<Real, 64, 4>;

template <class Job, std::enable_if_t<Job::VECTOR_BYTES == 32, int> = 0>
__attribute__((target("avx2,fma"), flatten, noinline)) void run(Job job) {
    job.run();
}

template <class Job, std::enable_if_t<Job::VECTOR_BYTES == 64, int> = 0>
__attribute__((target("avx512f,fma"), flatten, noinline)) void run(Job job) {
    job.run();
}

// The widest vectors that the kernel can use here, in bytes, or 0.
inline Index widest_vector() {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return !has_avx2 ? 0 : __builtin_cpu_supports("avx512f") ? 64 : 32;
}

inline bool is_amd() { return __builtin_cpu_is("amd"); }
#else
// Every 64-bit Arm has NEON. A tile takes 24 of its 32 registers.
template <class Real>
using Narrow = Block<Real, 16, 4>;
template <class Real>
using Wide = Narrow<Real>;

template <class Job>
__attribute__((flatten, noinline)) void run(Job job) {
    job.run();
}

inline Index widest_vector() { return 16; }
inline bool is_amd() { return false; }
#endif
