// Included by every kernel. Buffers are reached by address, so the limit on the size of a binding does not apply.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
const uint THREADS = gl_WorkGroupSize.x;
// Pipelines are made with full subgroups of exactly this size, which is at least 8.
layout(constant_id = 1) const uint SUBGROUP = 32;

// Low word first. Two words spare the kernels the optional 64-bit integers. A driver may load from a read-only
// address ahead of the branch that guards the load, so an optional buffer is a flag and any valid address, never null.
#define Address uvec2

layout(buffer_reference, buffer_reference_align = 4, std430) restrict readonly buffer Words { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8, std430) restrict readonly buffer Words2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Words4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Floats4 { vec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4, std430) buffer OutWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8, std430) buffer OutWords2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) buffer OutWords4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4, std430) buffer OutFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) buffer OutFloats4 { vec4 at[]; };

// For what is written and then read within one dispatch.
layout(buffer_reference, buffer_reference_align = 4, std430) coherent buffer FreshWords { uint at[]; };
layout(buffer_reference, buffer_reference_align = 8, std430) coherent buffer FreshWords2 { uvec2 at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) coherent buffer FreshWords4 { uvec4 at[]; };
layout(buffer_reference, buffer_reference_align = 4, std430) coherent buffer FreshFloats { float at[]; };
layout(buffer_reference, buffer_reference_align = 16, std430) coherent buffer FreshFloats4 { vec4 at[]; };

const float HALF_MAX = 65504.0;
// How far beyond that a product's f16 inputs reach. A trained model has a few gated values of many thousands.
const float HEADROOM = 8.0;

Address advance(Address address, uint bytes) {
    uint carry;
    uint low = uaddCarry(address.x, bytes, carry);
    return Address(low, address.y + carry);
}

// The specification does not tie gl_LocalInvocationIndex to the lanes of subgroups. This index is tied to them.
uint thread_index() {
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}

// An octet is 8 consecutive threads, the widest group that every subgroup holds. All 8 must make the call.
float octet_sum(float value) {
    [[unroll]] for (uint bit = 1; bit < 8; bit *= 2) value += subgroupShuffleXor(value, bit);
    return value;
}

float octet_max(float value) {
    [[unroll]] for (uint bit = 1; bit < 8; bit *= 2) value = max(value, subgroupShuffleXor(value, bit));
    return value;
}

vec4 sigmoid(vec4 values) {
    return 1.0 / (1.0 + exp(min(-values, 80.0)));
}

// Four values as f16, in the order 0, 2, 1, 3: the order in which two masks take the bytes out of a word.
uvec2 pack_halves(vec4 values) {
    values = clamp(values, -HALF_MAX, HALF_MAX);
    return uvec2(packHalf2x16(values.xz), packHalf2x16(values.yw));
}

vec4 unpack_halves(uvec2 halves) {
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)).xzyw;
}
