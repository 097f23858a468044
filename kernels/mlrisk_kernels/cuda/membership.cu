// Products with the sparse membership matrices. `order` and `starts` come from sort.cu.

// Block x sums one cluster of one run, into thread row 0. Threads index columns in x and members
// in y; both counts are powers of two. If `weights` is null, every weight is 1.
// `size` receives the number of members.
template <class T>
__device__ T sum_cluster(const int* order, const int* starts, const T* weights, const T* values,
                         int n_points, int n_clusters, int n_columns, int column, int& size) {
  __shared__ T partial_sums[256];
  const i64 run = blockIdx.x / n_clusters;
  const int begin = starts[blockIdx.x + run], end = starts[blockIdx.x + run + 1];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  T sum = 0;
  if (column < n_columns) {
#pragma unroll 4
    for (i64 index = run * n_points + begin + threadIdx.y; index < run * n_points + end;
         index += blockDim.y)
      sum += (weights ? weights[index] : 1) * values[(i64)order[index] * n_columns + column];
  }
  for (int half = blockDim.y / 2; half; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) partial_sums[thread] = sum;
    __syncthreads();
    if (threadIdx.y < half) sum += partial_sums[thread + half * blockDim.x];
  }
  size = end - begin;
  return sum;
}

extern "C" __global__ void __launch_bounds__(256) sum_by_cluster(
    const int* __restrict__ order, const int* __restrict__ starts,
    const double* __restrict__ sorted_weights, const double* __restrict__ values,  // (N, C)
    int n_points, int n_clusters, int n_columns, double* __restrict__ out) {       // (M, K, C)
  const int c = blockIdx.y * blockDim.x + threadIdx.x;
  int size;
  const double sum =
      sum_cluster(order, starts, sorted_weights, values, n_points, n_clusters, n_columns, c, size);
  if (!threadIdx.y && c < n_columns) out[(i64)blockIdx.x * n_columns + c] = sum;
}

extern "C" __global__ void __launch_bounds__(256) update_centers(
    const int* __restrict__ order, const int* __restrict__ starts,
    const float* __restrict__ rows,                                              // (N, T)
    int n_points, int n_clusters, int n_columns, float* __restrict__ centers) {  // (M, K, T)
  const int c = blockIdx.y * blockDim.x + threadIdx.x;
  int size;
  const float sum =
      sum_cluster<float>(order, starts, nullptr, rows, n_points, n_clusters, n_columns, c, size);
  if (!threadIdx.y && c < n_columns && size) centers[(i64)blockIdx.x * n_columns + c] = sum / size;
}

// One thread per entry of the (N, C) result.
extern "C" __global__ void gather_to_points(
    const int* __restrict__ labels, const double* __restrict__ weights,
    const double* __restrict__ table,  // (M, K, C)
    int n_points, int n_clusters, int n_columns, int n_runs, double* __restrict__ out) {
  const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x, i = index / n_columns;
  if (i >= n_points) return;
  table += index % n_columns;
  double sum = 0;
#pragma unroll 8
  for (i64 run = 0; run < n_runs; run++)
    sum += weights[run * n_points + i] *
           table[(run * n_clusters + labels[run * n_points + i]) * n_columns];
  out[index] = sum;
}

// One thread per sorted member, so that a warp mostly reads within one row of the matrix.
extern "C" __global__ void multiply_blocks(
    const int* __restrict__ labels, const int* __restrict__ order, const int* __restrict__ starts,
    const double* __restrict__ sorted_weights, const double* __restrict__ matrix,
    int n_points, int n_clusters, i64 size, double* __restrict__ out) {  // (M, N)
  const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x, run = index / n_points;
  if (index >= size) return;
  const int i = order[index];
  const int* range = starts + run * (n_clusters + 1) + labels[run * n_points + i];
  double sum = 0;
  for (i64 j = run * n_points + range[0]; j < run * n_points + range[1]; j++)
    sum += matrix[(i64)order[j] * n_points + i] * sorted_weights[j];
  out[run * n_points + i] = sum;
}

// One thread per entry on or below the diagonal; it also writes the transposed entry.
extern "C" __global__ void add_dense(
    const int* __restrict__ labels, const double* __restrict__ weights,
    const double* __restrict__ tables,  // (M, K, K)
    int n_points, int n_clusters, int n_runs, double* out) {
  const i64 j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= n_points || j > i) return;
  double sum = out[i * n_points + j];
#pragma unroll 4
  for (i64 run = 0; run < n_runs; run++) {
    const double* row = tables + (run * n_clusters + labels[run * n_points + i]) * n_clusters;
    sum = fma(weights[run * n_points + i],
              row[labels[run * n_points + j]] * weights[run * n_points + j], sum);
  }
  out[i * n_points + j] = out[j * n_points + i] = sum;
}

// One thread per entry of the (M, N) result. Consecutive blocks read the same points.
extern "C" __global__ void project_rows(
    const double* __restrict__ columns,  // (T, N)
    const int* __restrict__ labels,
    const double* __restrict__ vectors,  // (M, K, T)
    int n_points, int n_coordinates, int n_clusters, int n_runs, double* __restrict__ out) {
  const i64 run = blockIdx.x % n_runs, i = blockIdx.x / n_runs * blockDim.x + threadIdx.x;
  if (i >= n_points) return;
  const double* vector = vectors + (run * n_clusters + labels[run * n_points + i]) * n_coordinates;
  double sum = 0;
  for (int t = 0; t < n_coordinates; t++) sum += columns[(i64)t * n_points + i] * vector[t];
  out[run * n_points + i] = sum;
}
