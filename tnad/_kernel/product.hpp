// Cuts a product into blocks, and shares them among threads.
#pragma once

#include "block.hpp"
#include "own.hpp"
#include "team.hpp"

constexpr Index PARTIAL_BYTES = 512 << 10;  // for each thread
constexpr Index TASK_WORK = 4 << 20;        // multiplications

// `flatten` compiles all of a block's code anew for these instructions.
template <class Real>
__attribute__((target("avx2,fma"), flatten, noinline)) void run(Block<Real, 32, 2> block) {
    block.run();
}

template <class Real>
__attribute__((target("avx512f,fma"), flatten, noinline)) void run(Block<Real, 64, 4> block) {
    block.run();
}

// Returns false if memory runs out.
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

    // Each part of a long sum has a result of its own. They are added in one fixed order.
    Real *partial = nullptr;
    if (parts.count > 1) {
        partial = static_cast<Real *>(std::malloc((parts.count - 1) * entries * sizeof(Real)));
        if (!partial) return false;
    }
    const bool is_done = team.share(tasks(), [&](Index task) {
        Scratch *const scratch = own<Scratch>();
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
    for (Index part = 1; is_done && part < parts.count; part++)
        for (Index i = 0; i < entries; i++) result[i] += partial[(part - 1) * entries + i];
    std::free(partial);
    return is_done;
}
