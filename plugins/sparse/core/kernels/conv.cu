// Sparse convolution as an implicit product in which each output is written once.
//
// A warp owns 16·Down scheduled rows and 8·Across filters, and shares nothing with other warps
// but the cache. The sum runs over blocks of 64 bytes of input: channels of one tap or, where
// rows are shorter, of several. Each lane loads a quarter of a block straight into its mma
// fragments. That permutes the terms of the sum, and the weights are read in the same way.

// read_chunk reads 16 bytes of a row, with zeros past its end and for row -1.
template <class T, int Channels, bool Whole> INLINE uint4 read_chunk(const T* in, int row, int chunk) {
  constexpr int per_chunk = 16 / sizeof(T);
  union {
    uint4 bits;
    T at[per_chunk];
  } raw = {};
  const T* from = in + int64(row) * Channels + chunk * per_chunk;
  if constexpr (Whole) {
    if (row >= 0 && chunk < Channels / per_chunk) raw.bits = __ldg(reinterpret_cast<const uint4*>(from));
  } else {
#pragma unroll
    for (int i = 0; i < per_chunk; i++) {
      if (row >= 0 && chunk * per_chunk + i < Channels) raw.at[i] = from[i];
    }
  }
  return raw.bits;
}

INLINE uint4 to_tf32(uint4 v) {
  return {to_tf32(__uint_as_float(v.x)), to_tf32(__uint_as_float(v.y)), to_tf32(__uint_as_float(v.z)), to_tf32(__uint_as_float(v.w))};
}

// add_products adds one block to a warp's sums in float32, without tensor cores.
template <int Down, int Across> INLINE void add_products(float (&sums)[Down][Across][4], const uint4 (&a)[Down * 2], const uint4* weights) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int part = 0; part < 4; part++) {
    float x[Down * 2][4], w[4];
#pragma unroll
    for (int i = 0; i < Down * 2; i++) {
      const uint32 own[4] = {a[i].x, a[i].y, a[i].z, a[i].w};
#pragma unroll
      for (int e = 0; e < 4; e++) x[i][e] = __uint_as_float(__shfl_sync(whole_warp, own[e], lane / 4 * 4 + part));
    }
#pragma unroll
    for (int j = 0; j < Across * 2; j++) {
      load(w, reinterpret_cast<const float*>(weights + (j / 2 * 8 + lane % 4 * 2 + j % 2) * 4 + part));
#pragma unroll
      for (int i = 0; i < Down * 2; i++) {
        float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = fmaf(x[i][3], w[3], fmaf(x[i][2], w[2], fmaf(x[i][1], w[1], fmaf(x[i][0], w[0], sum))));
      }
    }
  }
}

// Together taps share a block. A turn is Span blocks, and a tap has Segments turns.
template <class T, class Out, int Channels, int Taps, int Together, int Span, int Segments, int Down, int Across, int Warps, bool Whole, int Width, bool TF32>
__global__ void __launch_bounds__(Warps * 32) convolve(Out* out, const T* in, const uint4* __restrict__ weights, const float* bias, const Out* residual,
                                                       const int* __restrict__ schedule, Extent true_rows, int filters, float low, float high) {
  constexpr int turns = (Taps + Together - 1) / Together * Segments, lanes_per_tap = 4 / Together;
  const int rows = true_rows, pitch = true_rows.capacity, lane = threadIdx.x % 32, quarter = lane % 4;
  const int first = thread_index() / 32 * Down * 16;
  if (first >= rows) return;

  uint32 masks[Down], any = 0;
#pragma unroll
  for (int i = 0; i < Down; i++) {
    int row = first + i * 16 + lane % 16;
    any |= masks[i] = warp_reduce<16>(row < rows ? uint32(schedule[(Taps + 1) * pitch + row]) : 0u, [](uint32 a, uint32 b) { return a | b; });
  }
  auto wanted = [](uint32 mask, int turn) { return (mask >> (turn / Segments * Together % 32) & ((1 << Together) - 1)) != 0; };
  auto after = [&](int turn) {
    for (turn++; turn < turns && !wanted(any, turn);) turn++;
    return turn;
  };
  auto find_sources = [&](int (&sources)[Down * 2], int turn) {
    int tap = turn / Segments * Together + quarter / lanes_per_tap;
#pragma unroll
    for (int i = 0; i < Down * 2; i++) {
      int row = first + i * 8 + lane / 4;
      sources[i] = tap < Taps && row < rows ? schedule[tap * pitch + row] : -1;
    }
  };
  auto fetch = [&](uint4 (&a)[Down * 2], const int (&sources)[Down * 2], int turn, int block) {
#pragma unroll
    for (int i = 0; i < Down * 2; i++) a[i] = read_chunk<T, Channels, Whole>(in, sources[i], (turn % Segments * Span + block) * 4 + quarter % lanes_per_tap);
  };

  // While one turn is multiplied, the next one's inputs and the sources of the one after are on their way.
  int turn = after(-1), next = after(turn), sources[Down * 2], coming[Down * 2];
  uint4 a[Span][Down * 2];
  find_sources(sources, turn);
  find_sources(coming, next);
#pragma unroll
  for (int block = 0; block < Span; block++) fetch(a[block], sources, turn, block);
  float sums[Down][Across][4] = {};
  weights += int64(blockIdx.y) * turns * Span * Across * 32;
  while (turn < turns) {
    const int later = after(next);
#pragma unroll
    for (int i = 0; i < Down * 2; i++) sources[i] = coming[i];
    find_sources(coming, later);
#pragma unroll
    for (int block = 0; block < Span; block++) {
      const uint4* w = weights + (turn * Span + block) * Across * 32;
      if constexpr (narrow<T> || TF32) {
        uint4 b[Across];
#pragma unroll
        for (int j = 0; j < Across; j++) b[j] = TF32 ? to_tf32(__ldg(w + j * 32 + lane)) : __ldg(w + j * 32 + lane);
#pragma unroll
        for (int i = 0; i < Down; i++) {
          if (Down > 1 && !wanted(masks[i], turn)) continue;
          uint4 upper = a[block][2 * i], lower = a[block][2 * i + 1];
          if (TF32) upper = to_tf32(upper), lower = to_tf32(lower);
          const uint32 front[4] = {upper.x, lower.x, upper.y, lower.y}, back[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
          for (int j = 0; j < Across; j++) mma<T>(sums[i][j], front, b[j].x, b[j].y);
#pragma unroll
          for (int j = 0; j < Across; j++) mma<T>(sums[i][j], back, b[j].z, b[j].w);
        }
      } else {
        add_products(sums, a[block], w);
      }
      fetch(a[block], sources, next, block);
    }
    turn = next, next = later;
  }

  // The filters were dealt out so that each lane's results are neighbours.
  const int first_filter = (blockIdx.y * 4 + quarter) * Across * 2;
#pragma unroll
  for (int i = 0; i < Down * 2; i++) {
    int row = first + i * 8 + lane / 4;
    if (row >= rows) continue;
    int64 at = int64(schedule[Taps * pitch + row]) * filters + first_filter;
#pragma unroll
    for (int j = 0; j < Across * 2; j += Width) {
      if (first_filter + j >= filters) break;
      float shift[Width], y[Width] = {};
      load(shift, bias + first_filter + j);
      if (residual) load(y, residual + at + j);
#pragma unroll
      for (int e = 0; e < Width; e++) y[e] = clamp(sums[i / 2][(j + e) / 2][i % 2 * 2 + (j + e) % 2] + shift[e] + y[e], low, high);
      store(out + at + j, y);
    }
  }
}
