// Compiles a function for each width of vectors, and calls the one that suits the processor.
#pragma once

#include <type_traits>

#include "axes.hpp"

#ifdef __x86_64__
template <class Function>
__attribute__((target("avx2,fma"), flatten, noinline)) void with_avx2(const Function &function) {
    function(std::integral_constant<int, 32>{});
}

template <class Function>
__attribute__((target("avx512f,fma"), flatten, noinline)) void with_avx512(const Function &function) {
    function(std::integral_constant<int, 64>{});
}
#endif

// The function takes the number of bytes, as a constant.
template <class Function>
void with_widest_vectors(Index vector_bytes, const Function &function) {
#ifdef __x86_64__
    vector_bytes == 64 ? with_avx512(function) : with_avx2(function);
#else
    function(std::integral_constant<int, 16>{});
#endif
}
