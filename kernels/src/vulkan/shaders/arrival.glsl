// Lets the last of some workgroups go on with what they all have written, which saves a dispatch.

shared bool came_last;

// Whether the other `count - 1` have made this call. Counter `index` is zero before and after they all have.
bool is_last(Address counters, uint index, uint count) {
    memoryBarrierBuffer();
    barrier();
    if (thread_index() == 0) {
        memoryBarrierBuffer();
        came_last = atomicAdd(FreshWords(counters).at[index], 1) == count - 1;
        if (came_last) atomicExchange(FreshWords(counters).at[index], 0);
        memoryBarrierBuffer();
    }
    barrier();
    memoryBarrierBuffer();
    return came_last;
}
