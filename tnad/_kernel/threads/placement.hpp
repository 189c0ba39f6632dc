// Which core one of tnad's own threads runs on. Only Linux lets a program say.
//
// After each of its calls, OpenBLAS spins on every core but the caller's for a tenth of a second.
// A helper then has half of a core, and may lose it in the middle of a task.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <time.h>

#include <vector>

#ifdef __linux__
inline int this_cpu() { return sched_getcpu(); }

class Placement {
    pthread_t thread;
    clockid_t clock;
    cpu_set_t allowed;
    timespec last_seen{};

public:
    // The calling thread may run where it could already, and on `cpus`.
    void adopt(const std::vector<int> &cpus) {
        thread = pthread_self();
        pthread_getcpuclockid(thread, &clock);
        CPU_ZERO(&allowed);
        sched_getaffinity(0, sizeof allowed, &allowed);
        for (const int cpu : cpus) CPU_SET(cpu, &allowed);
        keep_off(-1);
    }

    void keep_off(int cpu) const {
        cpu_set_t others = allowed;
        if (cpu >= 0) CPU_CLR(cpu, &others);
        pthread_setaffinity_np(thread, sizeof others, CPU_COUNT(&others) ? &others : &allowed);
    }

    void move_to(int cpu) const {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        pthread_setaffinity_np(thread, sizeof one, &one);
    }

    // Whether the thread has not run at all since this was last asked.
    bool is_stalled() {
        const timespec before = last_seen;
        clock_gettime(clock, &last_seen);
        return last_seen.tv_nsec == before.tv_nsec && last_seen.tv_sec == before.tv_sec;
    }
};
#else
inline int this_cpu() { return -1; }

struct Placement {
    void adopt(const std::vector<int> &) {}
    void keep_off(int) const {}
    void move_to(int) const {}
    bool is_stalled() { return true; }  // for all we know, so the caller gives way
};
#endif
