// Several strided axes, counted through as if they were one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

// Not int64_t, which is another type on macOS than on Linux, so that min and max would not compile.
using Index = std::ptrdiff_t;
static_assert(sizeof(Index) == 8);
using std::max;
using std::min;

enum Array { LEFT, RIGHT, RESULT };

struct Axis {
    Index size;
    Index stride[3];  // by Array, in real numbers; 0 where the array lacks the axis
};

struct Axes {
    const Axis *axis;  // innermost first; there is at least one
    Index count;

    Index size() const {
        Index product = 1;
        for (Index i = 0; i < count; i++) product *= axis[i].size;
        return product;
    }

    Index offset(Array array, Index position) const {
        Index total = 0;
        for (Index i = 0; position; position /= axis[i++].size)
            total += position % axis[i].size * axis[i].stride[array];
        return total;
    }

    // So many positions at a time are neighbours in the array.
    Index run(Array array) const {
        Index length = 1;
        for (Index i = 0; i < count && axis[i].stride[array] == length; i++) length *= axis[i].size;
        return length;
    }

    // The offsets of `length` positions, from `start` on.
    void list(Array array, Index start, Index length, Index *out) const {
        const Index run = axis[0].size, stride = axis[0].stride[array];
        Index digit[64], base = 0;
        for (Index i = 0; i < count; i++) {
            digit[i] = start ? start % axis[i].size : 0;
            start = start ? start / axis[i].size : 0;
            base += i ? digit[i] * axis[i].stride[array] : 0;
        }
        for (Index first = digit[0];; first = 0) {
            const Index taken = min(run - first, length);
#pragma GCC unroll 4
            for (Index j = 0, at = base + first * stride; j < taken; j++, at += stride) out[j] = at;
            out += taken;
            if (!(length -= taken)) return;
            Index i = 1;
            for (; ++digit[i] == axis[i].size; digit[i++] = 0)
                base -= (axis[i].size - 1) * axis[i].stride[array];
            base += axis[i].stride[array];
        }
    }
};

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

struct Span {
    Index start, length;
};

// A range cut into blocks of whole units. No block has more than one unit more than another.
struct Blocks {
    Index total, unit, length, count;  // `length` is that of the longest

    Blocks(Index total, Index longest, Index unit)
        : total(total), unit(unit), length(total), count(1) {
        if (total <= longest) return;
        const Index units = ceil_div(total, unit);
        count = ceil_div(units, max<Index>(longest / unit, 1));
        length = unit * ceil_div(units, count);
    }

    Span operator[](Index block) const {
        if (count == 1) return {0, total};
        const Index units = ceil_div(total, unit), start = units * block / count * unit;
        return {start, min(units * (block + 1) / count * unit, total) - start};
    }
};
