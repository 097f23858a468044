// Greedy k-means++: one block computes all rounds of one run. Compiled with -DN_TRIALS=n.
// With -DUSE_GRAM=1, `columns` is the (N, N) Gram matrix of the rows, which all runs share.
constexpr int N_QUADS = (N_TRIALS + 3) / 4;

// Returns the first lane whose prefix sum of `weight` exceeds `target`, and subtracts the weight of
// the preceding lanes from `target`. If rounding leaves no such lane, returns the last lane with a
// positive weight.
__device__ int find_lane(double weight, double& target) {
  const double prefix_sum = prefix_sum_lanes(weight);
  const unsigned nonzero_lanes = __ballot_sync(FULL_MASK, weight > 0);
  const unsigned exceeding_lanes = __ballot_sync(FULL_MASK, prefix_sum > target) & nonzero_lanes;
  const int lane = exceeding_lanes ? __ffs(exceeding_lanes) - 1
                   : nonzero_lanes ? 31 - __clz(nonzero_lanes) : 0;
  target -= __shfl_sync(FULL_MASK, prefix_sum - weight, lane);
  return lane;
}

// Samples one of n points with probability proportional to `min_distances`, by a 32-ary search.
__device__ int sample_point(double uniform, const float* warp_sums, const float* min_distances,
                            int n) {
  const int lane = threadIdx.x % 32;
  double weight = lane < blockDim.x / 32 ? warp_sums[lane] : 0;
  double target = uniform * sum_lanes(weight);
  int size = get_slice_length(n), first = find_lane(weight, target) * size;
  while (size > 1) {
    const int end = min(first + size, n);
    size = (size + 31) / 32, weight = 0;
    const int lane_begin = first + lane * size;
    for (int i = lane_begin; i < min(lane_begin + size, end); i++) weight += min_distances[i];
    const int selected_begin = first + find_lane(weight, target) * size;
    size = min(size, end - selected_begin), first = selected_begin;
  }
  return first;
}

extern "C" __global__ void __launch_bounds__(1024, 1) select_seeds(
    const float* __restrict__ rows,           // (N, T)
    const float* __restrict__ columns,        // (T, N), or the Gram matrix
    const float* __restrict__ squared_norms,  // (N,) the Gram diagonal; only with USE_GRAM
    const double* __restrict__ draws,         // (M, K, N_TRIALS)
    int n_rows, int n, int n_coordinates, int n_clusters,  // a run uses n of the rows
    float* candidates,                        // scratch, (M, T, 4 * N_QUADS)
    float* distances,                         // scratch, (M, N_TRIALS, n): minimum with each trial
    int* __restrict__ seed_indices) {         // (M, K)
  __shared__ float warp_sums[N_TRIALS][33];   // each warp's partial sum of a trial's distances
  __shared__ int trials[N_TRIALS];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n_warps = blockDim.x / 32;
  const i64 run = blockIdx.x;
  candidates += run * n_coordinates * N_QUADS * 4, distances += run * N_TRIALS * n;
  const int start = 32 * int(draws[run * n_clusters * N_TRIALS + 1] * ((n_rows - n) / 32 + 1));
  rows += (i64)start * n_coordinates, columns += start;
  const int begin = warp * get_slice_length(n), end = min(begin + get_slice_length(n), n);

  for (int k = 0, best_trial = 0; k < n_clusters; k++) {
    const double* uniform = draws + (run * n_clusters + k) * N_TRIALS;
    const float* min_distances = distances + (i64)best_trial * n;
    for (int j = warp; j < N_TRIALS; j += n_warps) {
      const int point = k ? sample_point(uniform[j], warp_sums[best_trial], min_distances, n)
                          : int(uniform[0] * n);
      if (!lane) trials[j] = point;
      for (int t = lane; !USE_GRAM && t < n_coordinates; t += 32)
        candidates[t * N_QUADS * 4 + j] = rows[(i64)point * n_coordinates + t];
    }
    __syncthreads();

    float sums[N_TRIALS] = {};
#pragma unroll(USE_GRAM && N_TRIALS < 8 ? 2 : 1)
    for (int i = begin + lane; i < end; i += 32) {
      const float old_distance = k ? min_distances[i] : get_infinity();
      float squares[N_QUADS * 4] = {};
#if USE_GRAM
#pragma unroll
      for (int j = 0; j < N_TRIALS; j++) {
        const int row = start + trials[j];
        squares[j] =
            fmaxf(squared_norms[row] + squared_norms[start + i] - 2 * columns[row * n_rows + i], 0);
      }
#else
#pragma unroll(N_QUADS < 3 ? 4 : 1)
      for (int t = 0; t < n_coordinates; t++) {
        const float x = columns[(i64)t * n_rows + i];
#pragma unroll
        for (int q = 0; q < N_QUADS; q++) {
          const float4 c = ((const float4*)candidates)[t * N_QUADS + q];
          const float differences[4] = {x - c.x, x - c.y, x - c.z, x - c.w};
#pragma unroll
          for (int j = 0; j < 4; j++) squares[4 * q + j] += differences[j] * differences[j];
        }
      }
#endif
#pragma unroll
      for (int j = 0; j < N_TRIALS; j++)
        sums[j] += distances[(i64)j * n + i] = fminf(old_distance, squares[j]);
    }
#pragma unroll
    for (int j = 0; j < N_TRIALS; j++) {
      const float sum = sum_lanes(sums[j]);
      if (!lane) warp_sums[j][warp] = sum;
    }
    __syncthreads();

    float potential = 0, min_potential = get_infinity();
    for (int w = 0; lane < N_TRIALS && w < n_warps; w++) potential += warp_sums[lane][w];
    for (int j = 0; j < N_TRIALS; j++) {
      const float sum = __shfl_sync(FULL_MASK, potential, j);
      if (sum < min_potential) min_potential = sum, best_trial = j;
    }
    // Only the thread that will overwrite this trial may read it without another barrier.
    if (!lane && warp == best_trial % n_warps)
      seed_indices[run * n_clusters + k] = start + trials[best_trial];
  }
}
