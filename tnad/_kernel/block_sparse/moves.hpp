// Copies a strided block from one array to another, times a coefficient, or back again.
#pragma once

#include "axes.hpp"

struct CopyAxis {
    Index size, stride[2];  // in the source and in the target, in real numbers
};

// In memory it is followed by its axes, innermost first. There are at least two.
struct Move {
    Index axis_count, start[2];
    double coefficient;

    const CopyAxis *axes() const { return reinterpret_cast<const CopyAxis *>(this + 1); }
    const Move *next() const { return reinterpret_cast<const Move *>(axes() + axis_count); }

    template <class Real>
    void run(bool is_backwards, const Real *from, Real *to) const {
        if (is_backwards) outer<1>(axis_count - 1, from + start[1], to + start[0]);
        else outer<0>(axis_count - 1, from + start[0], to + start[1]);
    }

private:
    // FROM is the side that is read.
    template <int FROM, class Real>
    void outer(Index depth, const Real *from, Real *to) const {
        if (depth == 1) return plane<FROM>(from, to);
        const CopyAxis axis = axes()[depth];
        for (Index i = 0; i < axis.size; i++, from += axis.stride[FROM], to += axis.stride[1 - FROM])
            depth == 2 ? plane<FROM>(from, to) : outer<FROM>(depth - 1, from, to);
    }

    template <int FROM, class Real>
    __attribute__((always_inline)) void plane(const Real *from, Real *to) const {
        typedef Real Vector __attribute__((vector_size(16), aligned(1), may_alias));
        constexpr Index LANES = 16 / sizeof(Real), TO = 1 - FROM;
        const CopyAxis run = axes()[0], rows = axes()[1];
        const Real factor = coefficient;
        const bool is_dense = run.stride[0] == 1 && run.stride[1] == 1 && run.size >= LANES;
        for (Index j = 0; j < rows.size; j++, from += rows.stride[FROM], to += rows.stride[TO]) {
            const auto vector = [&](Index i) {
                *reinterpret_cast<Vector *>(to + i) = *reinterpret_cast<const Vector *>(from + i) * factor;
            };
            if (is_dense) {  // the last vector may overlap the one before
                for (Index i = 0; i + LANES < run.size; i += LANES) vector(i);
                vector(run.size - LANES);
            } else {
                for (Index i = 0; i < run.size; i++)
                    to[i * run.stride[TO]] = from[i * run.stride[FROM]] * factor;
            }
        }
    }
};
