// Shares numbered tasks among the threads of the host's own pool.
#pragma once

#include <atomic>

#include "axes.hpp"

struct Team {
    using Member = void (*)(void *);

    Index threads = 1;
    // Runs `member(data)` on this thread, and on up to `members - 1` others, until all return.
    void (*launch)(const Team &, int members, Member member, void *data) = nullptr;
    void *host = nullptr;  // whatever `launch` needs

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
        const Member member = [](void *shared) {
            Queue &queue = *static_cast<Queue *>(shared);
            for (Index first; (first = queue.next.fetch_add(queue.handful)) < queue.tasks;)
                for (Index task = first; task < min(first + queue.handful, queue.tasks); task++)
                    queue.work(task);
        };
        launch(*this, min(threads, tasks), member, &queue);
    }
};

// The host is gotoblas_pthread.
inline void launch_on_openblas(const Team &team, int members, Team::Member member, void *data) {
    reinterpret_cast<int (*)(int, Team::Member, void *, int)>(team.host)(members, member, data, 0);
}

// The host is GOMP_parallel. A smaller team would make it end threads, and start them again later.
inline void launch_on_openmp(const Team &team, int, Team::Member member, void *data) {
    using Parallel = void (*)(Team::Member, void *, unsigned, unsigned);
    reinterpret_cast<Parallel>(team.host)(member, data, team.threads, 0);
}
