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

#define KERNEL(name, Args, max_threads, min_blocks)                                                   \
    static void name(const Args& args);                                                               \
    static void run_##name(const void* args) { name(*static_cast<const Args*>(args)); }               \
    static const auto entry_##name = kernels[#name] = Kernel{run_##name, sizeof(Args), max_threads}; \
    static void name(const Args& args)

#include "../device/kernels.cu"

// Every card gives a block this much without being asked.
constexpr size_t MAX_SHARED_BYTES = 48 << 10;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Memory full of NaNs, between two pages that cannot be touched. It ends within 16 bytes of the second.
extern "C" char* allocate(size_t bytes) {
    const size_t page = getpagesize(), usable = round_up(bytes, page);
    char* start = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED || mprotect(start + page, usable, PROT_READ | PROT_WRITE)) fault("no memory");
    memset(start + page, 0xff, usable);
    return start + page + usable - round_up(bytes, 16);
}

extern "C" void release(char* memory, size_t bytes) {
    const size_t page = getpagesize(), usable = round_up(bytes, page);
    munmap(memory + round_up(bytes, 16) - usable - page, usable + 2 * page);
}

extern "C" void launch(const char* name, const Index* grid, unsigned threads, unsigned shared_bytes, const void* args,
                       size_t args_bytes, bool descending) {
    const Kernel& kernel = kernels.at(name);
    if (args_bytes != kernel.args_bytes) fault("the host's arguments have another size");
    if (threads == 0 || threads % 32 || threads > kernel.max_threads) fault("a block has the wrong size");
    if (shared_bytes > MAX_SHARED_BYTES || grid->y > 65535 || grid->z > 65535) fault("a launch is too large");

    gridDim = *grid, blockDim = {threads, 1, 1};
    kernel_body = [&] { kernel.run(args); };
    block_memory = allocate(shared_bytes);
    const unsigned blocks = grid->x * grid->y * grid->z;
    bool awaited_inputs = false;
    for (unsigned i = 0; i < blocks; i++) {
        const unsigned block = descending ? blocks - 1 - i : i;
        blockIdx = {block % grid->x, block / grid->x % grid->y, block / grid->x / grid->y};
        memset(block_memory, 0xff, shared_bytes);
        awaited_inputs |= run_block(descending);
    }
    if (!awaited_inputs) fault("no thread awaits the kernel before");
    release(block_memory, shared_bytes);
}
