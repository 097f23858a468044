// Warp-level functions, prepended to every kernel file. All 32 lanes must call them.
using i64 = long long;
constexpr unsigned FULL_MASK = 0xffffffffu;

__device__ inline float get_infinity() { return __int_as_float(0x7f800000); }

// Returns, in every lane, the sum of `value` over its aligned group of `width` lanes.
template <class T> __device__ T sum_lanes(T value, int width = 32) {
  for (int d = width / 2; d; d /= 2) value += __shfl_xor_sync(FULL_MASK, value, d);
  return value;
}

// Returns the inclusive prefix sum of `value` over the lanes of the warp.
template <class T> __device__ T prefix_sum_lanes(T value) {
  for (int d = 1; d < 32; d *= 2) {
    const T previous = __shfl_up_sync(FULL_MASK, value, d);
    if (threadIdx.x % 32 >= d) value += previous;
  }
  return value;
}

// Returns the points per warp, a multiple of 32, when the warps of a block partition n points.
__device__ inline int get_slice_length(int n) { return (n + blockDim.x - 1) / blockDim.x * 32; }
