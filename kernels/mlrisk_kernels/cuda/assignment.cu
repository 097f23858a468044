// Nearest-center assignment as a tensor-core matrix product with a fused argmin.
// Each float32 is split into two float16 terms, high + low. Three products (high * high,
// high * low, low * high) preserve about 22 significant bits, close to float32's 24.

// Packs (B, R, T) rows into MMA fragments. One warp packs a tile of 8 rows. For each step of 16
// coordinates, a lane stores 4 coordinates of one row as {high 0-1, high 2-3, low 0-1, low 2-3}.
extern "C" __global__ void __launch_bounds__(128) pack_fragments(
    const float* __restrict__ rows, int n_rows, int n_coordinates, int tiles_per_batch,
    i64 n_tiles,
    uint4* __restrict__ fragments,       // (B, tiles, steps, 32)
    float* __restrict__ inverse_scales,  // (B, 8 * tiles)
    float* __restrict__ half_norms) {    // (B, 8 * tiles); infinite for padding rows
  const i64 tile = (i64)blockIdx.x * 4 + threadIdx.x / 32;
  if (tile >= n_tiles) return;
  const int lane = threadIdx.x % 32, pair = lane % 4, n_steps = (n_coordinates + 15) / 16;
  const int row_index = tile % tiles_per_batch * 8 + lane / 4;
  const int width = row_index < n_rows ? n_coordinates : 0;
  const float* row = rows + (tile / tiles_per_batch * n_rows + row_index) * n_coordinates;

  float max_abs = 0, squared_norm = 0;
#pragma unroll 8
  for (int t = pair; t < width; t += 4)
    max_abs = fmaxf(max_abs, fabsf(row[t])), squared_norm += row[t] * row[t];
  for (int d = 1; d < 4; d *= 2) max_abs = fmaxf(max_abs, __shfl_xor_sync(FULL_MASK, max_abs, d));
  squared_norm = sum_lanes(squared_norm, 4);
  // A power of two that scales `max_abs` into [2^13, 2^14), within float16's range.
  const int exponent = max(__float_as_int(max_abs) >> 23, 15);
  const float scale = __int_as_float((267 - exponent) << 23);
  if (!pair) {
    inverse_scales[tile * 8 + lane / 4] = __int_as_float((exponent - 13) << 23);
    half_norms[tile * 8 + lane / 4] = width ? squared_norm / 2 : get_infinity();
  }
#pragma unroll 2
  for (int step = 0; step < n_steps; step++) {
    unsigned high[4], low[4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const int t = 16 * step + 4 * j + pair;
      const float value = t < width ? row[t] * scale : 0;
      high[j] = to_half_bits(value), low[j] = to_half_bits(value - from_half_bits(high[j]));
    }
    fragments[(tile * n_steps + step) * 32 + lane] = {
        high[0] | high[1] << 16, high[2] | high[3] << 16, low[0] | low[1] << 16,
        low[2] | low[3] << 16};
  }
}

// A warp scores 8 * POINT_TILES points against 8 * CENTER_TILES centers at a time. Both fragment
// arrays are padded to those multiples. A block's warps form a POINT_WARPS x RUN_WARPS grid, so
// that they share both operands in L1.
extern "C" __global__ void __launch_bounds__(32 * POINT_WARPS * RUN_WARPS, MIN_BLOCKS)
assign_labels(
    const uint4* __restrict__ points, const float* __restrict__ point_scales,
    const uint4* __restrict__ centers, const float* __restrict__ center_scales,
    const float* __restrict__ half_norms,
    int n_points, int n_steps, int n_center_tiles, int n_runs,
    int* __restrict__ labels) {  // (M, N)
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, group = lane / 4, pair = lane % 4;
  const int n_run_blocks = (n_runs + RUN_WARPS - 1) / RUN_WARPS;
  const i64 run = blockIdx.x % n_run_blocks * RUN_WARPS + warp % RUN_WARPS;
  const i64 first_tile = (blockIdx.x / n_run_blocks * POINT_WARPS + warp / RUN_WARPS) * POINT_TILES;
  if (run >= n_runs || 8 * first_tile >= n_points) return;
  points += first_tile * n_steps * 32 + lane, point_scales += 8 * first_tile + group;
  centers += run * n_center_tiles * n_steps * 32 + lane;
  center_scales += run * n_center_tiles * 8, half_norms += run * n_center_tiles * 8;

  float best_score[POINT_TILES];
  int best_label[POINT_TILES] = {};
#pragma unroll
  for (int p = 0; p < POINT_TILES; p++) best_score[p] = get_infinity();

  for (int center_tile = 0; center_tile < n_center_tiles; center_tile += CENTER_TILES) {
    float dots[POINT_TILES / 2][CENTER_TILES][4] = {};
#pragma unroll(STEP_UNROLL)
    for (int step = 0; step < n_steps; step++) {
      uint4 a[POINT_TILES];
#pragma unroll
      for (int p = 0; p < POINT_TILES; p++) a[p] = points[(p * n_steps + step) * 32];
#pragma unroll
      for (int c = 0; c < CENTER_TILES; c++) {
        const uint4 b = centers[((center_tile + c) * n_steps + step) * 32];
#pragma unroll
        for (int p = 0; p < POINT_TILES; p += 2) {
          const uint4 top = a[p], bottom = a[p + 1];
          mma_float16(dots[p / 2][c], top.z, bottom.z, top.w, bottom.w, b.x, b.y);
          mma_float16(dots[p / 2][c], top.x, bottom.x, top.y, bottom.y, b.z, b.w);
          mma_float16(dots[p / 2][c], top.x, bottom.x, top.y, bottom.y, b.x, b.y);
        }
      }
    }
#pragma unroll
    for (int column = 0; column < 2 * CENTER_TILES; column++) {
      const int label = 8 * (center_tile + column / 2) + 2 * pair + column % 2;
      const float center_scale = center_scales[label], half_norm = half_norms[label];
#pragma unroll
      for (int p = 0; p < POINT_TILES; p++) {
        const float dot = dots[p / 2][column / 2][p % 2 * 2 + column % 2] * center_scale;
        const float score = half_norm - dot * point_scales[8 * p];
        if (score < best_score[p]) best_score[p] = score, best_label[p] = label;
      }
    }
  }

  // Reduce over the four lanes that share a point. Ties select the lower label.
#pragma unroll
  for (int p = 0; p < POINT_TILES; p++) {
    for (int d = 1; d < 4; d *= 2) {
      const float score = __shfl_xor_sync(FULL_MASK, best_score[p], d);
      const int label = __shfl_xor_sync(FULL_MASK, best_label[p], d);
      if (score < best_score[p] || (score == best_score[p] && label < best_label[p]))
        best_score[p] = score, best_label[p] = label;
    }
    const i64 point = 8 * (first_tile + p) + group;
    if (pair == p % 4 && point < n_points) labels[run * n_points + point] = best_label[p];
  }
}
