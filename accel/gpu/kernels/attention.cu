// Attention that never stores its scores. A block takes 64 queries through a share of the
// keys, keeping each query's peak, total and weighted sum. With one share it finishes them
// itself; otherwise join_shares does.

struct Steps {
  int outer, inner, row; // two batch axes, then queries or keys
  INLINE int batch(int index, int inners) const { return index / inners * outer + index % inners * inner; }
};

struct Attending {
  int queries, keys, inners, keys_per_share;
  Steps q, k, v, out;
  float scale; // times log2(e), for exp2
};

// A share's result for a query is Width sums, the peak and the total.
template <int Width> INLINE float* share_of(float* shares, int query, int queries) {
  return shares + ((blockIdx.y * queries + query) * gridDim.z + blockIdx.z) * (Width + 2);
}

// finite_peak keeps exp2(score − peak) at 0 while every score so far is −∞.
INLINE float finite_peak(float peak) { return peak == -INFINITY ? 0 : peak; }

// Depth and Width are multiples of 8, and all rows are aligned to 16 bytes.
template <class T, class Out, int Depth, int Width>
__global__ void __launch_bounds__(128) attend_on_tensor_cores(Out* out, float* shares, const T* q, const T* k, const T* v, Attending s) {
  constexpr int tile = 64, depth = (Depth + 15) / 16 * 16, width = (Width + 15) / 16 * 16, pad = 8;
  struct Stage {
    T keys[tile][depth + pad], values[tile][width + pad];
  };
  Stage* stages = dynamic_shared<Stage>();
  const int lane = threadIdx.x % 32, row = blockIdx.x * 64 + threadIdx.x / 32 * 16 + lane / 4, column = lane % 4 * 2;
  const int first = blockIdx.z * s.keys_per_share, end = min(first + s.keys_per_share, s.keys);
  q += s.q.batch(blockIdx.y, s.inners), k += s.k.batch(blockIdx.y, s.inners), v += s.v.batch(blockIdx.y, s.inners);

  auto fetch = [&](Stage& stage, int start) {
    for (int i = threadIdx.x; i < tile * depth / 8; i += 128) {
      int key = i / (depth / 8), at = i % (depth / 8) * 8;
      bool present = start + key < end && at < Depth;
      copy_async(&stage.keys[key][at], present ? k + (start + key) * s.k.row + at : k, present);
    }
    for (int i = threadIdx.x; i < tile * width / 8; i += 128) {
      int key = i / (width / 8), at = i % (width / 8) * 8;
      bool present = start + key < end && at < Width;
      copy_async(&stage.values[key][at], present ? v + (start + key) * s.v.row + at : v, present);
    }
    commit_copies();
  };
  fetch(stages[0], first);
  uint32 queries[depth / 16][4];
#pragma unroll
  for (int i = 0; i < depth / 4; i++) {
    int query = row + i % 2 * 8, at = i / 2 * 8 + column;
    queries[i / 4][i % 4] = query < s.queries && at < Depth ? *reinterpret_cast<const uint32*>(q + query * s.q.row + at) : 0;
  }

  float sums[width / 8][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
  for (int start = first, turn = 0; start < end; start += tile, turn ^= 1) {
    await_copies<0>();
    __syncthreads();
    if (start + tile < end) fetch(stages[turn ^ 1], start + tile);
    const Stage& stage = stages[turn];
    float scores[tile / 8][4] = {};
    uint32 b[4];
#pragma unroll
    for (int d = 0; d < depth / 16; d++) {
#pragma unroll
      for (int j = 0; j < tile / 8; j += 2) {
        load_matrices(b, &stage.keys[j * 8 + lane / 16 * 8 + lane % 8][d * 16 + lane / 8 % 2 * 8]);
        mma<T>(scores[j], queries[d], b[0], b[1]), mma<T>(scores[j + 1], queries[d], b[2], b[3]);
      }
    }
    const int left = end - start - column;
#pragma unroll
    for (int part = 0; part < 2; part++) {
      float highest = peak[part];
#pragma unroll
      for (int j = 0; j < tile / 4; j++) {
        float& score = scores[j / 2][part * 2 + j % 2];
        score = j / 2 * 8 + j % 2 < left ? score * s.scale : -INFINITY;
        highest = larger(highest, score);
      }
      highest = warp_max<4>(highest);
      float base = finite_peak(highest), fade = fast_exp2(peak[part] - base);
      peak[part] = highest, total[part] *= fade;
#pragma unroll
      for (int j = 0; j < width / 4; j++) sums[j / 2][part * 2 + j % 2] *= fade;
#pragma unroll
      for (int j = 0; j < tile / 4; j++) {
        float& score = scores[j / 2][part * 2 + j % 2];
        total[part] += score = fast_exp2(score - base);
      }
    }
#pragma unroll
    for (int j = 0; j < tile / 16; j++) {
      uint32 weights[4];
#pragma unroll
      for (int i = 0; i < 4; i++) weights[i] = pack<T>(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int e = 0; e < width / 8; e += 2) {
        load_matrices<true>(b, &stage.values[j * 16 + lane % 16][e * 8 + lane / 16 * 8]);
        mma<T>(sums[e], weights, b[0], b[1]), mma<T>(sums[e + 1], weights, b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int part = 0; part < 2; part++) {
    int query = row + part * 8;
    float all = warp_sum<4>(total[part]), factor = shares ? 1 : 1 / all;
    if (query >= s.queries) continue;
    float* share = share_of<Width>(shares, query, s.queries);
    if (shares && column == 0) share[Width] = peak[part], share[Width + 1] = all;
#pragma unroll
    for (int e = 0; e < Width / 8; e++) {
      float y[2] = {sums[e][part * 2] * factor, sums[e][part * 2 + 1] * factor};
      if (shares) store(share + e * 8 + column, y);
      else store(out + s.out.batch(blockIdx.y, s.inners) + query * s.out.row + e * 8 + column, y);
    }
  }
}

// attend gives each query a thread, and takes any types, sizes and alignment.
template <class T, class Out, int Depth, int Width>
__global__ void __launch_bounds__(64) attend(Out* out, float* shares, const T* q, const T* k, const T* v, Attending s) {
  constexpr int tile = 8;
  __shared__ __align__(16) float keys[tile][Depth], values[tile][Width];
  const int query = blockIdx.x * 64 + threadIdx.x, first = blockIdx.z * s.keys_per_share, end = min(first + s.keys_per_share, s.keys);
  q += s.q.batch(blockIdx.y, s.inners) + min(query, s.queries - 1) * s.q.row;
  k += s.k.batch(blockIdx.y, s.inners), v += s.v.batch(blockIdx.y, s.inners);
  float own[Depth], sums[Width] = {}, peak = -INFINITY, total = 0;
#pragma unroll
  for (int d = 0; d < Depth; d++) own[d] = q[d];
  for (int start = first; start < end; start += tile) {
    __syncthreads();
    for (int i = threadIdx.x; i < tile * Depth; i += 64) keys[i / Depth][i % Depth] = k[min(start + i / Depth, end - 1) * s.k.row + i % Depth];
    for (int i = threadIdx.x; i < tile * Width; i += 64) values[i / Width][i % Width] = start + i / Width < end ? float(v[(start + i / Width) * s.v.row + i % Width]) : 0;
    __syncthreads();
    float scores[tile] = {}, highest = peak;
#pragma unroll
    for (int j = 0; j < tile; j++) {
#pragma unroll
      for (int d = 0; d < Depth; d++) scores[j] += own[d] * keys[j][d];
      scores[j] = start + j < end ? scores[j] * s.scale : -INFINITY;
      highest = larger(highest, scores[j]);
    }
    float base = finite_peak(highest), fade = fast_exp2(peak - base);
    peak = highest, total *= fade;
#pragma unroll
    for (int j = 0; j < tile; j++) total += scores[j] = fast_exp2(scores[j] - base);
#pragma unroll
    for (int e = 0; e < Width; e++) {
      sums[e] *= fade;
#pragma unroll
      for (int j = 0; j < tile; j++) sums[e] += scores[j] * values[j][e];
    }
  }
  if (query >= s.queries) return;
  float* share = share_of<Width>(shares, query, s.queries);
  if (shares) share[Width] = peak, share[Width + 1] = total;
#pragma unroll
  for (int e = 0; e < Width; e++) {
    if (shares) share[e] = sums[e];
    else out[s.out.batch(blockIdx.y, s.inners) + query * s.out.row + e] = Out(sums[e] / total);
  }
}

template <class Out, int Width> __global__ void join_shares(Out* out, const float* shares, int count, int rows, Attending s) {
  int row = thread_index() / Width, e = thread_index() % Width;
  if (row >= rows) return;
  shares += row * count * (Width + 2);
  float peak = -INFINITY, sum = 0, total = 0;
  for (int i = 0; i < count; i++) peak = larger(peak, shares[i * (Width + 2) + Width]);
  for (int i = 0; i < count; i++) {
    const float* share = shares + i * (Width + 2);
    float weight = fast_exp2(share[Width] - finite_peak(peak));
    sum += weight * share[e], total += weight * share[Width + 1];
  }
  out[s.out.batch(row / s.queries, s.inners) + row % s.queries * s.out.row + e] = Out(sum / total);
}
