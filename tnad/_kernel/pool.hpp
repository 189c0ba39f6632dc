// The threads that a team runs on: a host library's where they can be borrowed, or else tnad's own.
#pragma once

#include <sched.h>
#include <signal.h>

#include <condition_variable>
#include <mutex>
#include <new>
#include <vector>

#include "team.hpp"

// A caller offers seats, sets to work, and waits only for the helpers that have sat down. So a
// helper that is slow to wake, as when BLAS's threads are spinning on its core, costs nothing.
class Pool {
    // After a job a helper stays awake for so long, and gives way to any other thread meanwhile.
    static constexpr auto AWAKE = std::chrono::microseconds(500);

    std::mutex in_use, sleeping;
    std::condition_variable alarm;
    std::atomic<int> seats{0}, finished{0}, sleepers{0}, callers_cpu{-1};
    Team::Member member;
    void *data;
    int helpers = 0;

public:
    // Where helpers may run, if not just where the thread that starts them may.
    static inline std::vector<int> cpus;
    static inline bool is_forked = false;

    // Threads do not survive a fork, so the child starts with a new pool.
    static Pool *&shared() {
        static Pool *pool = new (std::nothrow) Pool;
        return pool;
    }

    static void after_fork() { shared() = new (std::nothrow) Pool, is_forked = true; }

    void run(int members, Team::Member job, void *argument) {
        const std::unique_lock lock(in_use, std::try_to_lock);
        if (!lock) return job(argument);  // another caller has the cores
        while (helpers < members - 1 && start_helper()) helpers++;
        member = job, data = argument, finished = 0, callers_cpu = this_cpu();
        seats = members - 1;
        if (const int asleep = sleepers) {
            const std::lock_guard guard(sleeping);
            for (int i = helpers - asleep; i < members - 1; i++) alarm.notify_one();
        }
        job(argument);
        for (const int seated = members - 1 - seats.exchange(0); finished < seated;) sched_yield();
    }

private:
    bool start_helper() {
        sigset_t all, before;  // signals are for Python's threads
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_t thread;
        const auto start = [](void *pool) -> void * { static_cast<Pool *>(pool)->help(); };
        const bool has_started = pthread_create(&thread, nullptr, start, this) == 0;
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
        if (has_started) pthread_detach(thread);
        return has_started;
    }

    [[noreturn]] void help() {
        for (keep_off(-1);;) {
            await_seat();
            if (const int cpu = this_cpu(); cpu >= 0 && cpu == callers_cpu) keep_off(cpu);
            for (int free = seats; free > 0;)
                if (seats.compare_exchange_weak(free, free - 1)) member(data), finished++, free = 0;
        }
    }

    void await_seat() {
        for (const auto end = Clock::now() + AWAKE; !seats && Clock::now() < end;) sched_yield();
        if (seats) return;
        std::unique_lock lock(sleeping);
        sleepers++;
        alarm.wait(lock, [this] { return seats > 0; });
        sleepers--;
    }

#ifdef __linux__
    static int this_cpu() { return sched_getcpu(); }

    // While BLAS's threads spin, every core looks busy, and a helper may wake on its caller's.
    static void keep_off(int cpu) {
        static thread_local const cpu_set_t allowed = [] {
            cpu_set_t found;
            sched_getaffinity(0, sizeof found, &found);
            for (const int each : cpus) CPU_SET(each, &found);
            return found;
        }();
        cpu_set_t others = allowed;
        if (cpu >= 0) CPU_CLR(cpu, &others);
        sched_setaffinity(0, sizeof others, &others);
    }
#else
    static int this_cpu() { return -1; }
    static void keep_off(int) {}
#endif
};

inline void launch_on_own(const Team &, int members, Team::Member member, void *data) {
    Pool::shared() ? Pool::shared()->run(members, member, data) : member(data);
}

// The host is gotoblas_pthread.
inline void launch_on_openblas(const Team &team, int members, Team::Member member, void *data) {
    reinterpret_cast<int (*)(int, Team::Member, void *, int)>(team.host)(members, member, data, 0);
}

// The host is GOMP_parallel. A smaller team would make it end threads, and start them again later.
inline void launch_on_openmp(const Team &team, int members, Team::Member member, void *data) {
    if (Pool::is_forked) return launch_on_own(team, members, member, data);  // GNU's would hang
    using Parallel = void (*)(Team::Member, void *, unsigned, unsigned);
    reinterpret_cast<Parallel>(team.host)(member, data, team.pool_size, 0);
}
