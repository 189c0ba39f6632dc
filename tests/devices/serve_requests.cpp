// The kernel without Python: reads requests and their operands, and writes the results.
#include <cstdio>

#include "threads/pool.hpp"
#include "dense/request.hpp"

bool receive(void *memory, Index bytes) { return std::fread(memory, bytes, 1, stdin) == 1; }

int main() {
    const Team team{3, 3, launch_on_own};
    for (Index length; receive(&length, sizeof length);) {
        std::vector<Index> words(length / sizeof(Index));
        receive(words.data(), length);
        const Request &request = *reinterpret_cast<const Request *>(words.data());
        const Index last = request.array_count - 1;
        void *arrays[MOST_ARRAYS];
        for (Index i = 0; i <= last; i++) {
            arrays[i] = std::malloc(request.bytes()[i]);
            if (i < last) receive(arrays[i], request.bytes()[i]);
        }
        if (!request.run(arrays, team)) return 1;
        std::fwrite(arrays[last], request.bytes()[last], 1, stdout);
        std::fflush(stdout);
        for (Index i = 0; i <= last; i++) std::free(arrays[i]);
    }
}
