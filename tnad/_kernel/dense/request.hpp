// One product, or several fused ones, as requests.py describes them.
#pragma once

#include "dense/semirings.hpp"
#include "dense/tiny.hpp"

// These two are in products.py as well.
constexpr Index MOST_ARRAYS = 33, BUFFER_BYTES = 1 << 20;

// What fused products hand to each other never leaves it.
struct alignas(64) Buffer {
    char bytes[BUFFER_BYTES];
};

// In memory it is followed by its axes: batch, rows, columns, summed.
struct Step {
    Index most_threads, semiring;
    Index is_complex, conj_left, conj_right, left_is_far, right_is_far, result_is_far;
    Index place[3];  // by Array: one of the request's arrays, or else ~(offset into the buffer)
    Index counts[4];

    const Axis *axes() const { return reinterpret_cast<const Axis *>(this + 1); }

    const Step *next() const {
        const Axis *end = axes() + counts[0] + counts[1] + counts[2] + counts[3];
        return reinterpret_cast<const Step *>(end);
    }

    template <class Tiling, class Real>
    bool run(Real *const *arrays, Real *buffer, const Team &team) const {
        const Axis *axis = axes();
        Axes groups[4];
        for (int i = 0; i < 4; axis += counts[i++]) groups[i] = {axis, counts[i]};
        const Product product{groups[0], groups[1], groups[2], groups[3],
                              bool(is_complex), bool(conj_left), bool(conj_right),
                              bool(left_is_far), bool(right_is_far), bool(result_is_far),
                              Semiring(semiring)};
        Real *at[3];
        for (int i = 0; i < 3; i++) at[i] = place[i] >= 0 ? arrays[place[i]] : buffer + ~place[i];
        // A signal's handler may itself contract, so none is run while the buffer is in use.
        const Team sharing = team.at_most(most_threads, !buffer);
        if (semiring) return multiply_in_semiring<Tiling>(product, at[LEFT], at[RIGHT], at[RESULT], sharing);
        if (is_tiny(product)) return multiply_tiny(product, at[LEFT], at[RIGHT], at[RESULT], sharing);
        return multiply<Tiling>(product, at[LEFT], at[RIGHT], at[RESULT], sharing);
    }
};

// In memory it is followed by each array's size in bytes, by its cuts, and by its steps. A cut is a
// number of slices, and the stride from one to the next in each array.
struct Request {
    Index vector_bytes, real_bytes, most_threads;
    Index array_count;  // the operands, and then the result
    Index cut_count, step_count;

    const Index *bytes() const { return reinterpret_cast<const Index *>(this + 1); }

    // Returns false if memory runs out, or it is interrupted.
    bool run(void *const *arrays, const Team &team) const {
        return real_bytes == 8 ? run_as<double>(arrays, team) : run_as<float>(arrays, team);
    }

private:
    const Index *cut(Index i) const { return bytes() + array_count + i * (1 + array_count); }

    template <class Real>
    bool run_as(void *const *arrays, const Team &team) const {
        Index slices = 1;
        for (Index i = 0; i < cut_count; i++) slices *= cut(i)[0];
        const Team sharing = team.at_most(most_threads, true);
        return sharing.share(slices, [&](Index i) { return run_slice<Real>(i, arrays, team); });
    }

    template <class Real>
    bool run_slice(Index slice, void *const *arrays, const Team &team) const {
        Real *const buffer = step_count > 1 ? reinterpret_cast<Real *>(scratch_of<Buffer>()) : nullptr;
        if (step_count > 1 && !buffer) return false;
        Real *starts[MOST_ARRAYS];
        for (Index a = 0; a < array_count; a++) starts[a] = static_cast<Real *>(arrays[a]);
        for (Index i = 0; slice; slice /= cut(i++)[0])
            for (Index a = 0; a < array_count; a++) starts[a] += slice % cut(i)[0] * cut(i)[1 + a];
        const Step *step = reinterpret_cast<const Step *>(cut(cut_count));
        for (Index i = 0; i < step_count; i++, step = step->next())
            if (!(vector_bytes == 64 ? step->run<Wide<Real>>(starts, buffer, team)
                                     : step->run<Narrow<Real>>(starts, buffer, team)))
                return false;
        return true;
    }
};
