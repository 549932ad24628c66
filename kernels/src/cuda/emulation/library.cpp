// The kernels as a library for the host, with memory that shows reads and writes out of bounds.
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <string>

#include "intrinsics.h"

struct Kernel {
    void (*run)(const void* args);
    size_t args_bytes;
    unsigned max_threads;
};

static std::map<std::string, Kernel> kernels;

#define KERNEL(name, Args, max_threads, min_blocks)                                                  \
    static void name(const Args& args);                                                              \
    static void run_##name(const void* args) { name(*static_cast<const Args*>(args)); }              \
    static const auto entry_##name = kernels[#name] = Kernel{run_##name, sizeof(Args), max_threads}; \
    static void name(const Args& args)

#include "../device/kernels.cu"

// Every card gives a block this much without being asked.
constexpr size_t MAX_SHARED_BYTES = 48 << 10;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Memory between two pages that cannot be touched. It ends within 16 bytes of the second.
struct Allocation {
    char* address;
    size_t bytes;

    size_t page_bytes() const { return round_up(bytes, getpagesize()); }
    char* first_page() const { return address + round_up(bytes, 16) - page_bytes(); }

    void allow(bool access) const {
        if (mprotect(first_page(), page_bytes(), access ? PROT_READ | PROT_WRITE : PROT_NONE)) fault("no memory");
    }
};

// New memory is full of NaNs.
extern "C" char* allocate(size_t bytes) {
    const size_t page = getpagesize(), usable = round_up(bytes, page);
    void* start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fault("no memory");
    const Allocation memory = {static_cast<char*>(start) + page + usable - round_up(bytes, 16), bytes};
    memory.allow(true);
    memset(memory.first_page(), 0xff, usable);
    return memory.address;
}

extern "C" void release(Allocation memory) {
    munmap(memory.first_page() - getpagesize(), memory.page_bytes() + 2 * getpagesize());
}

struct Launch {
    const char* name;
    Index grid;
    unsigned threads, shared_bytes;
    bool descending;
    const void* args;
    size_t args_bytes;
    // What kernels write. The first block to run is denied it until it awaits its inputs, as on a card that starts a
    // kernel early.
    const Allocation* written;
    size_t written_count;

    void hide_inputs(bool hidden) const {
        inputs_hidden = hidden;
        for (size_t i = 0; i < written_count; i++) written[i].allow(!hidden);
    }
};

extern "C" void run(const Launch& launch) {
    const Kernel& kernel = kernels.at(launch.name);
    gridDim = launch.grid;
    blockDim = {launch.threads, 1, 1};
    if (launch.args_bytes != kernel.args_bytes) fault("the host's arguments have another size");
    if (blockDim.x == 0 || blockDim.x % 32 || blockDim.x > kernel.max_threads) fault("a block has the wrong size");
    if (launch.shared_bytes > MAX_SHARED_BYTES || gridDim.y > 65535 || gridDim.z > 65535) fault("too large a launch");

    kernel_body = [&] { kernel.run(launch.args); };
    block_memory = allocate(launch.shared_bytes);
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    bool awaited_inputs = false;
    for (unsigned i = 0; i < blocks; i++) {
        const unsigned block = launch.descending ? blocks - 1 - i : i;
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        memset(block_memory, 0xff, launch.shared_bytes);
        if (i == 0) launch.hide_inputs(true);
        const bool waiting = start_block(launch.descending);
        if (i == 0) launch.hide_inputs(false);
        if (waiting) finish_block(launch.descending);
        awaited_inputs |= waiting;
    }
    if (!awaited_inputs) fault("no block awaits the kernel before");
    release({block_memory, launch.shared_bytes});
}
