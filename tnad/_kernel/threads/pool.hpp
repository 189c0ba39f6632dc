// The threads that a team runs on: a host library's where they can be borrowed, or else tnad's own.
#pragma once

#include <sched.h>
#include <signal.h>

#include <condition_variable>
#include <mutex>
#include <new>
#include <vector>

#include "threads/placement.hpp"
#include "threads/team.hpp"

// A caller offers places in a job, starts on it, and waits only for helpers that took one. So a
// helper that is slow to wake, as when BLAS's threads are spinning on its core, costs nothing.
class Pool {
    // After a job a helper stays awake for so long. Any longer would hold up BLAS's next call.
    static constexpr auto AWAKE = std::chrono::microseconds(50);
    // How often a caller that waits looks for helpers that have stalled.
    static constexpr auto POLL_INTERVAL = std::chrono::microseconds(15);

    struct Helper {
        Pool *pool;
        Helper *older;
        std::atomic<bool> is_working{false};
        Placement placement{};
    };

    std::mutex in_use, sleeping;
    std::condition_variable wake_up;
    std::atomic<int> places{0}, finished{0}, sleepers{0}, callers_cpu{-1};
    Team::Member member;
    void *data;
    Helper *newest = nullptr;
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
        places = members - 1;
        if (const int asleep = sleepers) {
            const std::lock_guard guard(sleeping);
            for (int i = helpers - asleep; i < members - 1; i++) wake_up.notify_one();
        }
        job(argument);
        await_helpers(members - 1 - places.exchange(0));
    }

private:
    // Keeps the core: one that is yielded to a spinning thread is gone for milliseconds.
    template <class Condition>
    static bool spin_until(const Condition &holds, Clock::duration longest) {
        for (const auto end = Clock::now() + longest; !holds();) {
            if (Clock::now() > end) return false;
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
        return true;
    }

    // If the system has descheduled a helper in mid-task, it is moved to the idle caller's core.
    void await_helpers(int joined) {
        while (!spin_until([&] { return finished == joined; }, POLL_INTERVAL))
            for (Helper *helper = newest; helper && finished < joined; helper = helper->older)
                if (helper->is_working && helper->placement.is_stalled()) {
                    helper->placement.move_to(this_cpu());
                    while (helper->is_working) sched_yield();
                    helper->placement.keep_off(this_cpu());
                }
    }

    bool start_helper() {
        Helper *const helper = new (std::nothrow) Helper{this, newest};
        if (!helper) return false;
        sigset_t all, before;  // signals are for Python's threads
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pthread_t thread;
        const auto start = [](void *own) -> void * {
            static_cast<Helper *>(own)->pool->help(*static_cast<Helper *>(own));
        };
        const bool has_started = pthread_create(&thread, nullptr, start, helper) == 0;
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
        if (!has_started) return delete helper, false;
        pthread_detach(thread);
        newest = helper;
        return true;
    }

    [[noreturn]] void help(Helper &self) {
        for (self.placement.adopt(cpus);;) {
            await_place();
            // While BLAS's threads spin every core looks busy, so it may wake on its caller's.
            if (this_cpu() == callers_cpu) self.placement.keep_off(callers_cpu);
            if (!take_place()) continue;
            self.is_working = true;
            member(data);
            self.is_working = false;
            finished++;
        }
    }

    void await_place() {
        const auto is_offered = [this] { return places > 0; };
        if (spin_until(is_offered, AWAKE)) return;
        std::unique_lock lock(sleeping);
        sleepers++;
        wake_up.wait(lock, is_offered);
        sleepers--;
    }

    bool take_place() {
        for (int free = places; free > 0;)
            if (places.compare_exchange_weak(free, free - 1)) return true;
        return false;
    }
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
