// A product in tiles that pass through shared memory.

// A stage holds 128 bytes of each row, as eight chunks that are swizzled against bank conflicts.
INLINE int swizzled(int row, int chunk) { return row * 8 + (chunk ^ row % 8); }

// A source brings one thread's chunk of Count rows, Sweep apart, to a stage. It walks the taps with
// next_tap, looks for the rows' data with find, and a turn later fetches them. These are its defaults.
struct EveryTap {
  INLINE int depth(const Tiling& s) const { return s.depth; }
  // term is the place among a filter's weights of term k of the sum.
  INLINE int term(const Tiling&, int k, int) const { return k; }
  INLINE int target(const Tiling&, int row) const { return row; }
};

// Copies is a source whose rows are the input's own.
template <int Count, int Sweep> struct Copies : EveryTap {
  using Guide = Schedule;
  int found[Count] = {}; // -1 for a row that reads nothing

  template <class T> INLINE void fetch(const Tiling& s, uint4* tile, const T* in, int channel, bool wanted) const {
#pragma unroll
    for (int i = 0; i < Count; i++) {
      bool present = wanted && found[i] >= 0;
      if constexpr (same<T, uint8>) copy_async(tile + i * Sweep * 8, present ? in + found[i] * s.in_step + channel : s.integers.padding);
      else copy_async(tile + i * Sweep * 8, in + (present ? found[i] * s.in_step + channel : 0), present);
    }
  }
};

// Windows finds the pixels that a convolution reads.
template <int Count, int Sweep> struct Windows : Copies<Count, Sweep> {
  int top[Count], left[Count], corner[Count], tap_x = 0, tap_y = 0;

  INLINE Windows(const Tiling& s, Schedule, int first, int rows) {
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

  INLINE void find(const Tiling& s, int) {
    int dy = tap_y * s.dilation[0], dx = tap_x * s.dilation[1];
#pragma unroll
    for (int i = 0; i < Count; i++) this->found[i] = uint32(top[i] + dy) < s.in[0] && uint32(left[i] + dx) < s.in[1] ? corner[i] + dy * s.in[1] + dx : -1;
  }
};

// Lookups reads them from a schedule instead, and leaves out the taps that no row of the tile uses.
template <int Count, int Sweep> struct Lookups : Copies<Count, Sweep> {
  Schedule schedule;
  int first, rows, tap = -1;
  uint32 used;

  INLINE Lookups(const Tiling& s, Schedule schedule, int first, int rows) : schedule(schedule), first(first), rows(rows) {
    used = schedule.taps_of<Count * Sweep>(s, first - first % Sweep, rows);
    next_tap(s);
  }

  INLINE int depth(const Tiling& s) const { return (s.taps / 32 * __popc(used) + __popc(used & ((1u << s.taps % 32) - 1))) * s.channels; }
  INLINE int term(const Tiling& s, int, int channel) const { return tap * s.channels + channel; }
  INLINE int target(const Tiling& s, int row) const { return schedule.target(s, row); }

  INLINE void next_tap(const Tiling&) {
    tap++;
    tap += max(__ffs(__funnelshift_r(used, used, tap)) - 1, 0);
  }

  INLINE void find(const Tiling& s, int) {
#pragma unroll
    for (int i = 0; i < Count; i++) this->found[i] = first + i * Sweep < rows ? schedule.source(s, tap, first + i * Sweep) : -1;
  }
};

// Sampled::Blends computes them, from the spots that a Sampler chooses. See the Go type Sampler.
template <class Sampler> struct Sampled {
  template <int Count, int Sweep> struct Blends : EveryTap {
    using Guide = Sampler;
    Sampler sampler;
    typename Sampler::Spot spots[Count];
    int first, rows, tap = 0, group = -1;

    INLINE Blends(const Tiling&, const Sampler& sampler, int first, int rows) : sampler(sampler), first(first), rows(rows) {}
    INLINE void next_tap(const Tiling&) { tap++, group = -1; }

    INLINE void find(const Tiling&, int channel) {
      if (channel / Sampler::steered == group) return;
      group = channel / Sampler::steered;
#pragma unroll
      for (int i = 0; i < Count; i++) spots[i] = sampler.spot(min(first + i * Sweep, rows - 1), tap, group);
    }

    template <class T> INLINE void fetch(const Tiling& s, uint4* tile, const T* in, int channel, bool wanted) const {
      float values[Count][16 / sizeof(T)] = {};
      if (wanted) {
#pragma unroll
        for (int i = 0; i < Count; i++) spots[i].blend(values[i], in + channel, s.in_step);
      }
#pragma unroll
      for (int i = 0; i < Count; i++) store(reinterpret_cast<T*>(tile + i * Sweep * 8), values[i]);
    }
  };
};

// Each block computes Rows × Columns results. Float32 uses tensor cores only if TF32, and
// group products serve 16-bit types where each warp has 16 rows.
// The longer epilogue of bytes must not cost a multiprocessor its second block.
template <class T, class Out, class Residual, template <int, int> class Source, int Rows, int Columns, int WarpsDown, int WarpsAcross, int Stages, bool TF32, bool Whole>
__global__ void __launch_bounds__(WarpsDown * WarpsAcross * 32, sizeof(T) == 1 ? 2 : 0)
tiled_product(Out* out, const T* in, const typename Factors<T>::Weight* weights, const void* bias, const Residual* residual,
              typename Source<1, 1>::Guide guide, Extent true_rows, Tiling s) {
  constexpr int threads = WarpsDown * WarpsAcross * 32, per_chunk = 16 / sizeof(T), per_stage = 8 * per_chunk;
  constexpr int down = Rows / WarpsDown / 16, across = Columns / WarpsAcross / 8, sweep = threads / 8;
  constexpr bool grouped = has_group_products && narrow<T> && down == 1 && WarpsDown % 4 == 0;
  const int rows = true_rows, tiles_across = (s.filters + Columns - 1) / Columns;
  const int first_row = blockIdx.x / tiles_across * Rows, first_column = blockIdx.x % tiles_across * Columns;
  if (first_row >= rows) return;
  uint4* const shared = dynamic_shared<uint4>();

  // A thread fetches one chunk of several rows. It finds them a turn ahead, to hide a table's latency.
  const int chunk = threadIdx.x % 8, own = threadIdx.x / 8;
  Source<Rows / sweep, sweep> source(s, guide, first_row + own, rows);
  const int depth = source.depth(s);
  int k = chunk * per_chunk, channel = k;
  auto find = [&] {
    for (; channel >= s.channels; channel -= s.channels) source.next_tap(s);
    if (k < depth) source.find(s, channel);
  };
  auto fetch = [&](int stage) {
    uint4* tile = shared + stage * (Rows + Columns) * 8 + swizzled(own, chunk);
    source.fetch(s, tile, in, channel, k < depth);
#pragma unroll
    for (int i = 0; i * sweep < Columns; i++) {
      int filter = first_column + Dealt<across>::filter(own + i * sweep);
      bool present = k < depth && filter < s.filters;
      const auto* from = weights + (present ? filter * s.weights_step + source.term(s, k, channel) : 0);
      if (Columns >= sweep || own < Columns) copy_async(tile + (Rows + i * sweep) * 8, from, present);
    }
    k += per_stage, channel += per_stage;
    find();
  };
  find();

  const int turns = (depth + per_stage - 1) / per_stage, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  // The four warps of a group product lie one below the other.
  const int warp_row = (grouped ? warp % WarpsDown : warp / WarpsAcross) * down * 16, warp_column = (grouped ? warp / WarpsDown : warp % WarpsAcross) * across * 8;
  for (int stage = 0; stage < Stages - 1; stage++) {
    if (stage < turns) fetch(stage);
    commit_copies();
  }
  typename Factors<T>::Sum sums[down][across][4] = {};
  for (int turn = 0; turn < turns; turn++) {
    await_copies<Stages - 2>();
    if constexpr (grouped) publish_shared();
    __syncthreads();
    const uint4* tile = shared + turn % Stages * (Rows + Columns) * 8;
    if constexpr (grouped) start_group_product<T, across * 8>(sums[0], tile + warp_row / 64 * 64 * 8, tile + (Rows + warp_column) * 8);
    if (turn + Stages - 1 < turns) fetch((turn + Stages - 1) % Stages);
    commit_copies();
    if constexpr (grouped) {
      await_group_product(sums[0]);
    } else if constexpr (sizeof(T) < 4 || TF32) {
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

  finish<Whole>(sums, out, bias, residual, s, first_column + warp_column, [&](int row) {
    row += first_row + warp_row;
    return row < rows ? source.target(s, row) : -1;
  });
}
