// arrays.cu: copies between the caller's arrays and the pipeline's buffers.

// An array of three axes, with strides in bytes, becomes a packed one.
// Launch: one thread for each byte.
extern "C" __global__ void pack(
    unsigned char *target, const unsigned char *source, long long bytes, long long item_bytes,
    long long columns, long long channels,
    long long row_stride, long long column_stride, long long channel_stride
) {
    long long byte = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (byte >= bytes) return;
    long long item = byte / item_bytes, pixel = item / channels;
    target[byte] = source[
        pixel / columns * row_stride + pixel % columns * column_stride
        + item % channels * channel_stride + byte % item_bytes];
}

// A pass's results become the arrays of `Features`. Descriptors and frames may be null.
// Launch: eight threads for each feature.
extern "C" __global__ void deliver(
    long long count,
    const float4 *found_keypoints, const float *found_responses,
    const uint4 *found_descriptors, const float4 *found_frames,
    float4 *keypoints, float *responses, uint4 *descriptors, float4 *frames, signed char *signs
) {
    long long thread = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (thread < 8 * count && descriptors) descriptors[thread] = found_descriptors[thread];
    if (thread >= count) return;
    float response = found_responses[thread];
    keypoints[thread] = found_keypoints[thread];
    responses[thread] = fabsf(response);
    signs[thread] = (response > 0) - (response < 0);
    if (frames) frames[thread] = found_frames[thread];
}
