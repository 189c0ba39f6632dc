// Shares numbered tasks among threads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>

#include "axes.hpp"

using Clock = std::chrono::steady_clock;

// Lets the calling thread check between tasks whether it should stop, as after Ctrl-C.
struct Interrupt {
    static constexpr auto PERIOD = std::chrono::milliseconds(100);

    bool (*is_interrupted)(void *);
    void *data;
    Clock::time_point next = Clock::now() + PERIOD;

    bool is_raised() {
        if (Clock::now() < next) return false;
        const bool stops = is_interrupted(data);
        next = Clock::now() + PERIOD;
        return stops;
    }
};

// Each thread begins with a stretch of the tasks that is its own, and then helps with the others.
// So it tends to meet the memory that it met in the last product, which is still in its cache.
template <class Work>
class Queue {
    static constexpr Index MOST_STRETCHES = 128;

    const Work &work;
    Interrupt *const interrupt;
    const Index tasks, stretches, handful;
    const pthread_t caller = pthread_self();
    std::atomic<Index> helpers{0};
    struct alignas(64) {
        std::atomic<Index> next;
    } stretch[MOST_STRETCHES];

    Index start(Index i) const { return tasks * i / stretches; }

public:
    std::atomic<bool> has_failed{false};

    Queue(const Work &work, Interrupt *interrupt, Index tasks, Index threads)
        : work(work), interrupt(interrupt), tasks(tasks), stretches(min(threads, MOST_STRETCHES)),
          handful(ceil_div(tasks, 32 * threads)) {
        for (Index i = 0; i < stretches; i++)
            stretch[i].next.store(start(i), std::memory_order_relaxed);
    }

    void serve() {
        const Index own = pthread_equal(pthread_self(), caller) ? 0 : ++helpers;
        for (Index turn = own; own < stretches && turn < own + stretches; turn++) {
            const Index i = turn % stretches, end = start(i + 1);
            for (Index first; (first = stretch[i].next.fetch_add(handful)) < end;)
                for (Index task = first; task < min(first + handful, end) && !has_failed; task++)
                    if (!work(task) || (!own && interrupt && interrupt->is_raised())) has_failed = true;
        }
    }
};

struct Team {
    using Member = void (*)(void *);

    Index threads = 1, pool_size = 1;
    // Runs `member(data)` on this thread, and on up to `members - 1` others, until all return.
    void (*launch)(const Team &, int members, Member member, void *data) = nullptr;
    void *host = nullptr;  // whatever `launch` needs
    Interrupt *interrupt = nullptr;

    Team at_most(Index count, bool is_interruptible) const {
        return {min(threads, count), pool_size, launch, host, is_interruptible ? interrupt : nullptr};
    }

    // Calls `work(task)` for each task below `tasks`. False if one fails, or on an interrupt.
    template <class Work>
    bool share(Index tasks, const Work &work) const {
        if (threads == 1 || tasks == 1) {
            for (Index task = 0; task < tasks; task++)
                if (!work(task) || (interrupt && interrupt->is_raised())) return false;
            return true;
        }
        Queue<Work> queue(work, interrupt, tasks, min(threads, tasks));
        const Member member = [](void *shared) { static_cast<Queue<Work> *>(shared)->serve(); };
        launch(*this, min(threads, tasks), member, &queue);
        return !queue.has_failed;
    }
};
