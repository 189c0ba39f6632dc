// Cuts a product into blocks, and shares them among threads.
#pragma once

#include "simd/processors.hpp"
#include "threads/scratch.hpp"
#include "threads/team.hpp"

constexpr Index PARTIAL_BYTES = 512 << 10;  // for each thread
constexpr Index TASK_WORK = 4 << 20;        // multiplications
constexpr Index LONGEST_TASK = Index(1) << 31;  // likewise; Ctrl-C is seen only between tasks
constexpr Index ADDED_AT_ONCE = 1 << 14;       // entries of the parts of a long sum

// Returns false if memory runs out, or it is interrupted.
template <class Tiling, class Real>
bool multiply(const Product &product, const Real *left, const Real *right, Real *result,
              const Team &team) {
    const Index batch = product.batch.size(), m = product.rows.size();
    const Index n = product.columns.size(), k = product.summed.size(), entries = batch * m * n;
    Blocks rows(m, MOST_ROWS, Tiling::ROWS), columns(n, n, 1), parts(k, k, 1);

    // With more tasks, no thread waits as long for the last, but each gathers its operands anew.
    const Index wanted = team.threads > 1 ? 2 * team.threads : 1;
    const auto tasks = [&] { return batch * rows.count * columns.count * parts.count; };
    if (tasks() < wanted && 8 * m * n < k * (m + n)) {
        const Index affordable = 1 + team.threads * PARTIAL_BYTES / (entries * sizeof(Real));
        const Index count = min(ceil_div(wanted, tasks()), affordable);
        parts = Blocks(k, max(2 * ceil_div(k, 2 * count), MOST_SUMMED), 2);
    }
    const auto split = [&](Index count, Index height, Index width) {
        while (tasks() < count && (rows.length > height || columns.length > width)) {
            const bool is_tall = rows.length > 2 * columns.length || columns.length <= width;
            if (rows.length > height && is_tall)
                rows = Blocks(m, rows.length / 2 + Tiling::ROWS, Tiling::ROWS);
            else
                columns = Blocks(n, columns.length / 2 + Tiling::PANEL / 2, Tiling::PANEL);
        }
    };
    split(wanted, 96, 64);
    // A large product can afford more, as long as they stay large.
    if (team.threads > 1) split(min(4 * wanted, entries * k / TASK_WORK), 256, 256);
    split(entries * k / LONGEST_TASK, 96, 256);

    // Each part of a long sum has a result of its own. They are added in one fixed order.
    Real *partial = nullptr;
    if (parts.count > 1) {
        partial = static_cast<Real *>(std::malloc((parts.count - 1) * entries * sizeof(Real)));
        if (!partial) return false;
    }
    bool is_done = team.share(tasks(), [&](Index task) {
        Scratch *const scratch = scratch_of<Scratch>();
        if (!scratch) return false;
        const auto next = [&](Index count) {
            const Index digit = count > 1 ? task % count : 0;
            task = count > 1 ? task / count : task;
            return digit;
        };
        const Index i = next(rows.count), j = next(columns.count), part = next(parts.count);
        Real *into = part ? partial + (part - 1) * entries : result;
        run(Tiling{product,
                   left + product.batch.offset(LEFT, task),
                   right + product.batch.offset(RIGHT, task),
                   into + product.batch.offset(RESULT, task),
                   rows[i], columns[j], parts[part], *scratch});
        return true;
    });
    if (is_done && partial)
        is_done = team.share(ceil_div(entries, ADDED_AT_ONCE), [&](Index task) {
            const Index first = task * ADDED_AT_ONCE, end = min(first + ADDED_AT_ONCE, entries);
            for (Index part = 0; part + 1 < parts.count; part++)
                for (Index i = first; i < end; i++)
                    result[i] = sum_of(result[i], partial[part * entries + i], product.semiring);
            return true;
        });
    std::free(partial);
    return is_done;
}
