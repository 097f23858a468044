// A stable counting sort of each run's points by cluster. With sorted members, every later sum
// has a fixed order and needs no atomics.

// Assigns each point of the warp's slice the next slot of its cluster, and increments `next_slots`.
// Without WRITE_ORDER, this only counts the members.
template <bool WRITE_ORDER>
__device__ void assign_slots(const int* labels, int n, int* next_slots, int* order) {
  const int lane = threadIdx.x % 32, begin = threadIdx.x / 32 * get_slice_length(n);
  for (int first = begin; first < min(begin + get_slice_length(n), n); first += 32) {
    const int i = first + lane, k = i < n ? labels[i] : -1;
    const unsigned peers = __match_any_sync(FULL_MASK, k);
    const int rank = __popc(peers & ((1u << lane) - 1)), slot = i < n ? next_slots[k] : 0;
    __syncwarp();
    if (i < n && !rank) next_slots[k] = slot + __popc(peers);
    if (i < n && WRITE_ORDER) order[slot + rank] = i;
    __syncwarp();
  }
}

// One block per run. Cluster k is order[starts[k] : starts[k + 1]].
extern "C" __global__ void __launch_bounds__(1024, 1) sort_members(
    const int* __restrict__ labels,  // (M, N)
    int n, int n_clusters,
    int* next_slots,                 // scratch, (M, warps, K)
    int* order,                      // (M, N)
    int* starts) {                   // (M, K + 1)
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n_warps = blockDim.x / 32;
  const i64 run = blockIdx.x;
  labels += run * n, order += run * n, starts += run * (n_clusters + 1);
  next_slots += run * n_warps * n_clusters;
  int* warp_slots = next_slots + (i64)warp * n_clusters;
  for (int k = lane; k < n_clusters; k += 32) warp_slots[k] = 0;
  __syncwarp();
  assign_slots<false>(labels, n, warp_slots, order);
  __syncthreads();

  for (int first_cluster = 0, preceding_count = 0; !warp && first_cluster < n_clusters;
       first_cluster += 32) {
    const int k = first_cluster + lane;
    int size = 0;
    for (int w = 0; k < n_clusters && w < n_warps; w++)
      size += next_slots[(i64)w * n_clusters + k];
    const int end = preceding_count + prefix_sum_lanes(size);
    preceding_count = __shfl_sync(FULL_MASK, end, 31);
    if (k < n_clusters) {
      int slot = starts[k] = end - size;
      for (int w = 0; w < n_warps; w++) {
        const int count = next_slots[(i64)w * n_clusters + k];
        next_slots[(i64)w * n_clusters + k] = slot, slot += count;
      }
    }
  }
  if (!threadIdx.x) starts[n_clusters] = n;
  __syncthreads();
  assign_slots<true>(labels, n, warp_slots, order);
}

// Permutes the (M, N) `weights` by `order`, so that the reads of later products are coalesced.
extern "C" __global__ void sort_weights(const double* __restrict__ weights,
                                        const int* __restrict__ order, int n, i64 size,
                                        double* __restrict__ out) {
  const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < size) out[index] = weights[index / n * n + order[index]];
}
