// Working memory that each thread keeps for itself.
#pragma once

#include <cstdlib>

// This thread's T, uninitialised, or null if memory runs out. A plain thread_local would be zeroed,
// and so take up all its pages, in every thread.
template <class T>
T *scratch_of() {
    static thread_local struct Holder {
        void *memory = nullptr;

        ~Holder() { std::free(memory); }
    } holder;
    if (!holder.memory) holder.memory = std::aligned_alloc(alignof(T), sizeof(T));
    return static_cast<T *>(holder.memory);
}
