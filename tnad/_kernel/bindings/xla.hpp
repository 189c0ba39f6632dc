// The kernel as a custom call of XLA's, on XLA's threads.
#pragma once

#include <sched.h>
#include <sys/mman.h>

#include <new>

#include "dense/request.hpp"

// As much as is needed of version 0.3 of XLA's foreign function interface, which is a stable ABI.
// It is declared here so that one build serves every jaxlib, and needs none. A test holds it to the
// header that jaxlib ships, and XLA refuses a version that it has dropped.
namespace xla {

constexpr int MAJOR = 0, MINOR = 3, METADATA = 1;
constexpr int INVALID_ARGUMENT = 3, RESOURCE_EXHAUSTED = 8;
constexpr int F32 = 11, C128 = 18;

struct Error;
struct Extension { size_t size; int type; Extension *next; };
struct Head { size_t size; Extension *extension; };
struct Version { Head head; int major, minor; };
struct Metadata { size_t size; Version version; std::uint32_t traits; };
struct MetadataQuery { Extension base; Metadata *metadata; };
struct Buffer { Head head; int dtype; void *data; Index rank, *shape; };
struct Buffers { Head head; Index count; int *kinds; Buffer **at; };
struct Integers { int dtype; size_t count; void *data; };
struct Attributes { Head head; Index count; int *kinds; void *names; Integers **at; };
struct NewError { Head head; const char *message; int code; };
struct Schedule { Head head; void *context; void (*task)(void *); void *data; };
struct CountThreads { Head head; void *context; Index *count; };
struct DropError { Head head; Error *error; };

struct Api {
    Head head;
    Version version;
    void *internal;
    Error *(*new_error)(NewError *);
    void *error_message;
    void (*drop_error)(DropError *);
    void *unused[8];
    Error *(*schedule)(Schedule *);
    Error *(*count_threads)(CountThreads *);
};

struct Call {
    Head head;
    const Api *api;
    void *context;
    int stage;
    Buffers operands, results;
    Attributes attributes;
};

template <class Arguments, class Outcome, class... Fields>
Outcome ask(Outcome (*function)(Arguments *), Fields... fields) {
    Arguments arguments{{sizeof(Arguments), nullptr}, fields...};
    return function(&arguments);
}

inline bool succeeded(const Call &call, Error *error) {
    if (error) ask(call.api->drop_error, error);
    return !error;
}

// The pool may be busy, even with this very call, so the caller waits only for helpers that have
// begun. One that comes late finds the door closed, and whoever is last frees the meeting.
struct Meeting {
    static constexpr int CLOSED = 1 << 30;

    Team::Member member;
    void *data;
    std::atomic<int> holders, inside{0};

    void let_go() {
        if (holders.fetch_sub(1) == 1) delete this;
    }

    static void help(void *shared) {
        Meeting &meeting = *static_cast<Meeting *>(shared);
        if (meeting.inside.fetch_add(1) < CLOSED) meeting.member(meeting.data);
        meeting.inside.fetch_sub(1);
        meeting.let_go();
    }
};

inline void launch(const Team &team, int members, Team::Member member, void *data) {
    const Call &call = *static_cast<const Call *>(team.host);
    Meeting *meeting = new (std::nothrow) Meeting{member, data, members};
    if (!meeting) return member(data);
    for (int i = 1; i < members; i++)
        if (!succeeded(call, ask(call.api->schedule, call.context, Meeting::help, meeting)))
            meeting->holders--;
    member(data);
    meeting->inside.fetch_add(Meeting::CLOSED);
    while (meeting->inside.load() != Meeting::CLOSED) sched_yield();
    meeting->let_go();
}

inline Index bytes_of(const Buffer &buffer) {
    Index bytes = buffer.dtype == F32 ? 4 : buffer.dtype == C128 ? 16 : 8;
    for (Index i = 0; i < buffer.rank; i++) bytes *= buffer.shape[i];
    return bytes;
}

// XLA maps fresh memory for every call, and small pages cost more to fault in than to compute.
inline void ask_for_huge_pages(void *memory, Index bytes) {
#ifdef MADV_HUGEPAGE
    constexpr std::uintptr_t PAGE = 2 << 20;
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    const auto first = (start + PAGE - 1) / PAGE * PAGE, end = (start + bytes) / PAGE * PAGE;
    if (first < end) madvise(reinterpret_cast<void *>(first), end - first, MADV_HUGEPAGE);
#endif
}

// Takes the operands and one attribute, the request.
inline Error *handle(Call *call) {
    if (const Extension *query = call->head.extension; query && query->type == METADATA) {
        Metadata &metadata = *reinterpret_cast<const MetadataQuery *>(query)->metadata;
        metadata.version = {{sizeof(Version), nullptr}, MAJOR, MINOR};
        metadata.traits = 0;
        return nullptr;
    }
    const auto &request = *static_cast<const Request *>(call->attributes.at[0]->data);
    const Index last = call->operands.count;
    void *arrays[MOST_ARRAYS];
    bool fits = last + 1 == request.array_count && last < MOST_ARRAYS;
    fits &= request.vector_bytes <= widest_vector();  // a compiled program may have travelled
    for (Index i = 0; fits && i <= last; i++) {
        const Buffer &buffer = *(i < last ? call->operands.at[i] : call->results.at[0]);
        arrays[i] = buffer.data;
        fits = bytes_of(buffer) == request.bytes()[i];
    }
    if (!fits) {
        const char *message = "tnad: this product was compiled for other arrays or processors";
        return ask(call->api->new_error, message, INVALID_ARGUMENT);
    }
    ask_for_huge_pages(arrays[last], request.bytes()[last]);
    Team team{1, 1, launch, call};
    Index threads;
    if (request.most_threads > 1 &&
        succeeded(*call, ask(call->api->count_threads, call->context, &threads)))
        team.threads = max<Index>(threads, 1);
    if (request.run(arrays, team)) return nullptr;
    return ask(call->api->new_error, "tnad: out of memory", RESOURCE_EXHAUSTED);
}

}  // namespace xla
