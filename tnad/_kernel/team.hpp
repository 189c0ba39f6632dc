// Shares numbered tasks among the threads of the host's own pool.
#pragma once

#include <pthread.h>

#include <atomic>

#include "axes.hpp"

// Each thread begins with a stretch of the tasks that is its own, and then helps with the others.
// So it tends to meet the memory that it met in the last product, which is still in its cache.
template <class Work>
class Queue {
    static constexpr Index MOST_STRETCHES = 16;

    const Work &work;
    const Index tasks, stretches, handful;
    const pthread_t caller = pthread_self();
    std::atomic<Index> helpers{0};
    struct alignas(64) {
        std::atomic<Index> next;
    } stretch[MOST_STRETCHES];

    Index start(Index i) const { return tasks * i / stretches; }

public:
    std::atomic<bool> has_failed{false};

    Queue(const Work &work, Index tasks, Index threads)
        : work(work), tasks(tasks), stretches(min(threads, MOST_STRETCHES)),
          handful(ceil_div(tasks, 32 * threads)) {
        for (Index i = 0; i < stretches; i++)
            stretch[i].next.store(start(i), std::memory_order_relaxed);
    }

    void serve() {
        const Index own = pthread_equal(pthread_self(), caller) ? 0 : ++helpers;
        for (Index turn = own; turn < own + stretches; turn++) {
            const Index i = turn % stretches, end = start(i + 1);
            for (Index first; (first = stretch[i].next.fetch_add(handful)) < end;)
                for (Index task = first; task < min(first + handful, end); task++)
                    if (!work(task)) has_failed = true;
        }
    }
};

struct Team {
    using Member = void (*)(void *);

    Index threads = 1;
    // Runs `member(data)` on this thread, and on up to `members - 1` others, until all return.
    void (*launch)(const Team &, int members, Member member, void *data) = nullptr;
    void *host = nullptr;  // whatever `launch` needs

    // Calls `work(task)` for each task below `tasks`, and returns whether all returned true.
    template <class Work>
    bool share(Index tasks, const Work &work) const {
        if (threads == 1 || tasks == 1) {
            for (Index task = 0; task < tasks; task++)
                if (!work(task)) return false;
            return true;
        }
        Queue<Work> queue(work, tasks, min(threads, tasks));
        const Member member = [](void *shared) { static_cast<Queue<Work> *>(shared)->serve(); };
        launch(*this, min(threads, tasks), member, &queue);
        return !queue.has_failed;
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
