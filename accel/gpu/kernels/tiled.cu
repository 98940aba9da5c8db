// A convolution as an implicit matrix product: rows are output pixels, and the sum runs over
// taps and channels. A plain product is the case of one tap.

struct Tiling {
  int filters, depth, channels; // depth is taps × channels
  int in_step, weights_step, residual_step, out_step, table_step;
  int in[2], out[2], kernel_width, stride[2], dilation[2], pad[2];
  int relu;
};

// A stage holds 128 bytes of each row, as eight chunks that are swizzled against bank conflicts.
INLINE int swizzled(int row, int chunk) { return row * 8 + (chunk ^ row % 8); }

// Windows finds the pixels that Count output rows, Sweep apart, read through a tap.
template <int Count, int Sweep> struct Windows {
  int top[Count], left[Count], corner[Count], tap_x = 0, tap_y = 0;

  INLINE Windows(const Tiling& s, const int*, int first, int rows) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
      int row = first + i * Sweep, line = row / s.out[1], image = line / s.out[0];
      top[i] = (line - image * s.out[0]) * s.stride[0] - s.pad[0];
      left[i] = (row - line * s.out[1]) * s.stride[1] - s.pad[1];
      corner[i] = (image * s.in[0] + top[i]) * s.in[1] + left[i];
      if (row >= rows) top[i] = s.in[0];
    }
  }

  INLINE void next_tap(const Tiling& s) {
    if (++tap_x == s.kernel_width) tap_x = 0, tap_y++;
  }

  // find gives -1 for a row that reads nothing.
  INLINE void find(const Tiling& s, int (&found)[Count]) {
    int dy = tap_y * s.dilation[0], dx = tap_x * s.dilation[1];
#pragma unroll
    for (int i = 0; i < Count; i++) found[i] = uint32(top[i] + dy) < s.in[0] && uint32(left[i] + dx) < s.in[1] ? corner[i] + dy * s.in[1] + dx : -1;
  }
};

// Lookups reads them from a table [taps, rows] instead.
template <int Count, int Sweep> struct Lookups {
  const int* entries;
  int left;

  INLINE Lookups(const Tiling&, const int* table, int first, int rows) : entries(table + first), left(rows - first) {}
  INLINE void next_tap(const Tiling& s) { entries += s.table_step; }

  INLINE void find(const Tiling&, int (&found)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++) found[i] = i * Sweep < left ? entries[i * Sweep] : -1;
  }
};

// Each block computes Rows × Columns results. Float32 uses tensor cores only if TF32, and
// group products serve where each warp has 16 whole rows. Whole says that rows of results come in eights.
template <class T, class Out, template <int, int> class Source, int Rows, int Columns, int WarpsDown, int WarpsAcross, int Stages, bool TF32, bool Whole>
__global__ void __launch_bounds__(WarpsDown * WarpsAcross * 32)
tiled_product(Out* out, const T* in, const T* weights, const Out* bias, const Out* residual, const int* table, Extent true_rows, Tiling s) {
  constexpr int threads = WarpsDown * WarpsAcross * 32, per_chunk = 16 / sizeof(T), per_stage = 8 * per_chunk;
  constexpr int down = Rows / WarpsDown / 16, across = Columns / WarpsAcross / 8, sweep = threads / 8;
  constexpr bool grouped = has_group_products && narrow<T> && down == 1 && WarpsAcross == 1 && WarpsDown % 4 == 0;
  // The filters are dealt out so that the pairs which a thread sums make up runs of neighbours.
  constexpr int run = across >= 4 ? 8 : 4;
  auto filter_at = [](int row) { return row / (4 * run) * (4 * run) + row % 8 / 2 * run + row % (4 * run) / 8 * 2 + row % 2; };
  const int rows = true_rows, tiles_across = (s.filters + Columns - 1) / Columns;
  const int first_row = blockIdx.x / tiles_across * Rows, first_column = blockIdx.x % tiles_across * Columns;
  if (first_row >= rows) return;
  uint4* const shared = dynamic_shared<uint4>();

  // A thread fetches one chunk of several rows. It finds them a turn ahead, to hide a table's latency.
  const int chunk = threadIdx.x % 8, own = threadIdx.x / 8;
  Source<Rows / sweep, sweep> source(s, table, first_row + own, rows);
  int k = chunk * per_chunk, channel = k, found[Rows / sweep] = {};
  auto find = [&] {
    for (; channel >= s.channels; channel -= s.channels) source.next_tap(s);
    if (k < s.depth) source.find(s, found);
  };
  auto fetch = [&](int stage) {
    uint4* tile = shared + stage * (Rows + Columns) * 8 + swizzled(own, chunk);
#pragma unroll
    for (int i = 0; i < Rows / sweep; i++) {
      bool present = k < s.depth && found[i] >= 0;
      copy_async(tile + i * sweep * 8, in + (present ? found[i] * s.in_step + channel : 0), present);
    }
#pragma unroll
    for (int i = 0; i * sweep < Columns; i++) {
      int filter = first_column + filter_at(own + i * sweep);
      bool present = k < s.depth && filter < s.filters;
      if (Columns >= sweep || own < Columns) copy_async(tile + (Rows + i * sweep) * 8, weights + (present ? filter * s.weights_step + k : 0), present);
    }
    k += per_stage, channel += per_stage;
    find();
  };
  find();

  const int turns = (s.depth + per_stage - 1) / per_stage, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / WarpsAcross * down * 16, warp_column = warp % WarpsAcross * across * 8;
  for (int stage = 0; stage < Stages - 1; stage++) {
    if (stage < turns) fetch(stage);
    commit_copies();
  }
  float sums[down][across][4] = {};
  for (int turn = 0; turn < turns; turn++) {
    await_copies<Stages - 2>();
    if constexpr (grouped) publish_shared();
    __syncthreads();
    const uint4* tile = shared + turn % Stages * (Rows + Columns) * 8;
    if constexpr (grouped) start_group_product<T, Columns>(sums[0], tile + warp / 4 * 64 * 8, tile + Rows * 8);
    if (turn + Stages - 1 < turns) fetch((turn + Stages - 1) % Stages);
    commit_copies();
    if constexpr (grouped) {
      await_group_product(sums[0]);
    } else if constexpr (narrow<T> || TF32) {
#pragma unroll
      for (int pair = 0; pair < 8; pair += 2) {
        auto fragment = [&](uint32 (&m)[4], int row, int chunk) {
          load_matrices(m, tile + swizzled(row, chunk));
#pragma unroll
          for (int e = 0; e < 4 * TF32; e++) m[e] = to_tf32(__uint_as_float(m[e]));
        };
        uint32 a[down][4], b[4];
#pragma unroll
        for (int i = 0; i < down; i++) fragment(a[i], warp_row + i * 16 + lane % 16, pair + lane / 16);
#pragma unroll
        for (int j = 0; j < across; j += 2) {
          fragment(b, Rows + warp_column + j * 8 + lane / 16 * 8 + lane % 8, pair + lane / 8 % 2);
#pragma unroll
          for (int i = 0; i < down; i++) mma<T>(sums[i][j], a[i], b[0], b[1]), mma<T>(sums[i][j + 1], a[i], b[2], b[3]);
        }
      }
    } else {
#pragma unroll 2
      for (int part = 0; part < 8; part++) {
        float a[down * 2][4], b[4];
#pragma unroll
        for (int i = 0; i < down * 2; i++) load(a[i], reinterpret_cast<const float*>(tile + swizzled(warp_row + i * 8 + lane / 4, part)));
#pragma unroll
        for (int j = 0; j < across * 2; j++) {
          load(b, reinterpret_cast<const float*>(tile + swizzled(Rows + warp_column + j / 2 * 8 + lane % 4 * 2 + j % 2, part)));
#pragma unroll
          for (int i = 0; i < down * 2; i++) {
            float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = fmaf(a[i][3], b[3], fmaf(a[i][2], b[2], fmaf(a[i][1], b[1], fmaf(a[i][0], b[0], sum))));
          }
        }
      }
    }
  }

  const float least = s.relu ? 0 : -INFINITY;
#pragma unroll
  for (int j = 0; j < across; j += run / 2) {
    const int column = first_column + warp_column + j * 8 + lane % 4 * run, left = s.filters - column;
    if (left <= 0) continue;
    auto read = [&](float (&to)[run], const Out* from) {
      if constexpr (Whole) load(to, from);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) to[e] = from[min(e, left - 1)];
    };
    float shift[run] = {};
    if (bias) read(shift, bias + column);
#pragma unroll
    for (int i = 0; i < down * 2; i++) {
      int row = first_row + warp_row + i * 8 + lane / 4;
      if (row >= rows) continue;
      float y[run] = {};
      if (residual) read(y, residual + row * s.residual_step + column);
#pragma unroll
      for (int e = 0; e < run; e++) y[e] = larger(sums[i / 2][j + e / 2][i % 2 * 2 + e % 2] + shift[e] + y[e], least);
      Out* to = out + row * s.out_step + column;
      if constexpr (Whole) store(to, y);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) {
        if (e < left) to[e] = Out(y[e]);
      }
    }
  }
}
