// Runs a grid on the host: one block at a time, with a fiber for each thread.
//
// A warp runs alone until it reaches a barrier, and within it each lane runs alone until it needs the others. That is
// the most lopsided order that a card may choose, so with warps, lanes and blocks taken once ascending and once
// descending, a missing barrier gives a wrong result.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

struct Index {
    unsigned x, y, z;
};

// One launch runs at a time.
static Index threadIdx, blockIdx, blockDim, gridDim;

[[noreturn]] static void fault(const char* what) {
    fprintf(stderr, "emulated kernel: %s, in block (%u, %u, %u)\n", what, blockIdx.x, blockIdx.y, blockIdx.z);
    abort();
}

enum class State { Ready, AtWarp, AtInputs, AtBarrier, Done };

struct Fiber {
    static constexpr size_t STACK_BYTES = 64 << 10;
    std::unique_ptr<char[]> stack;
    jmp_buf place;
    State state;
    // How many warp-wide instructions it has begun.
    unsigned exchanges;
    bool awaited_inputs;
    // Asynchronous copies, as (to, from), which happen as late as they may.
    std::vector<std::pair<void*, const void*>> copies;
};

static Fiber fibers[1024];
static jmp_buf scheduler;
static std::function<void()> kernel_body;

static Fiber& this_fiber() { return fibers[threadIdx.x]; }

// Switching with _longjmp avoids the system call that swapcontext makes.
__attribute__((noinline)) static void suspend(State state) {
    this_fiber().state = state;
    if (!_setjmp(this_fiber().place)) _longjmp(scheduler, 1);
}

static void fiber_main() {
    while (true) {
        suspend(State::Done);
        kernel_body();
    }
}

__attribute__((noinline)) static void create(Fiber& fiber) {
    fiber.stack.reset(new char[Fiber::STACK_BYTES]);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack.get(), 0, Fiber::STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume(Fiber& fiber) {
    if (!_setjmp(scheduler)) _longjmp(fiber.place, 1);
}

// Runs a warp until it awaits its inputs, reaches a barrier or ends.
static State run_warp(unsigned warp, bool descending) {
    while (true) {
        for (unsigned lane = 0; lane < 32; lane++) {
            threadIdx.x = 32 * warp + (descending ? 31 - lane : lane);
            resume(this_fiber());
        }
        const State state = fibers[32 * warp].state;
        for (unsigned lane = 0; lane < 32; lane++) {
            if (fibers[32 * warp + lane].state != state) fault("the lanes of a warp part ways");
        }
        if (state != State::AtWarp) return state;
    }
}

// Runs a block up to where it awaits its inputs. Returns false if it has ended instead.
static bool start_block(bool descending) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
        if (!this_fiber().stack) create(this_fiber());
        this_fiber().exchanges = 0;
        this_fiber().awaited_inputs = false;
        this_fiber().copies.clear();
    }
    const State state = run_warp(0, descending);
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++) {
        if (run_warp(warp, descending) != state) fault("only some warps await their inputs");
    }
    if (state == State::AtBarrier) fault("a barrier comes before the inputs");
    return state == State::AtInputs;
}

static void finish_block(bool descending) {
    const unsigned warps = blockDim.x / 32;
    for (unsigned done = 0; done < warps;) {
        for (unsigned i = 0; i < warps; i++) {
            done += run_warp(descending ? warps - 1 - i : i, descending) == State::Done;
        }
        if (done > 0 && done < warps) fault("some warps end while others wait at a barrier");
    }
}

// Every lane's `mine`, valid until the next exchange. Two sets alternate, since a lane may be one exchange ahead.
template <class T> static const T* exchange(T mine) {
    static T sets[2][32];
    T* set = sets[this_fiber().exchanges++ % 2];
    set[threadIdx.x % 32] = mine;
    suspend(State::AtWarp);
    return set;
}
