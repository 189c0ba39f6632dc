// Shares numbered tasks among the threads of the host's own pool.
#pragma once

#include <atomic>

#include "axes.hpp"

struct Team {
    enum Pool { OPENBLAS, OPENMP };
    using Member = void (*)(void *);

    Index threads = 1;
    Pool pool = OPENBLAS;
    void *launcher = nullptr;  // gotoblas_pthread or GOMP_parallel

    // Calls `work(task)` for each task below `tasks`, and returns when all are done.
    template <class Work>
    void share(Index tasks, const Work &work) const {
        if (threads == 1 || tasks == 1) {
            for (Index task = 0; task < tasks; task++) work(task);
            return;
        }
        struct Queue {
            const Work &work;
            Index tasks, handful;
            std::atomic<Index> next{0};
        } queue{work, tasks, ceil_div(tasks, 32 * threads)};
        launch(min(threads, tasks), &queue, [](void *shared) {
            Queue &queue = *static_cast<Queue *>(shared);
            for (Index first; (first = queue.next.fetch_add(queue.handful)) < queue.tasks;)
                for (Index task = first; task < min(first + queue.handful, queue.tasks); task++)
                    queue.work(task);
        });
    }

private:
    void launch(int members, void *data, Member member) const {
        if (pool == OPENBLAS)
            reinterpret_cast<int (*)(int, Member, void *, int)>(launcher)(members, member, data, 0);
        else  // A smaller team would make OpenMP end threads, and start them again for the host.
            reinterpret_cast<void (*)(Member, void *, unsigned, unsigned)>(launcher)(
                member, data, threads, 0);
    }
};
