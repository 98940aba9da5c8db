// What the products share. Each is a convolution as an implicit matrix product: rows are output
// pixels or sites, and the sum runs over taps and channels. A plain product is the case of one tap.

struct Tiling {
  int filters, depth, channels, taps; // depth is taps × channels
  int in_step, weights_step, residual_step, out_step, schedule_step;
  int in[2], out[2], kernel_width, stride[2], dilation[2], pad[2];
  int relu;
};

// Schedule is the table of a layer that gathers, with a column for each output row in any order.
struct Schedule {
  const int* entries;

  INLINE int source(const Tiling& s, int tap, int column) const { return entries[tap * s.schedule_step + column]; }
  INLINE int target(const Tiling& s, int column) const { return source(s, s.taps, column); }

  // taps_of has bit tap % 32 set for each tap that one of Count columns uses. A whole warp calls it.
  template <int Count> INLINE uint32 taps_of(const Tiling& s, int first, int columns) const {
    uint32 mask = 0;
#pragma unroll
    for (int i = 0; i < Count; i += 32) {
      int column = first + i + threadIdx.x % min(Count, 32);
      if (column < columns) mask |= source(s, s.taps + 1, column);
    }
    return __reduce_or_sync(whole_warp, mask);
  }
};

// The filters are dealt out to a warp's Across results of mma so that the pairs which a thread sums make up runs of neighbours.
template <int Across> struct Dealt {
  static constexpr int run = Across >= 4 ? 8 : 4;
  INLINE static int filter(int column) { return column / (4 * run) * (4 * run) + column % 8 / 2 * run + column % (4 * run) / 8 * 2 + column % 2; }
};

// finish applies the epilogue to a warp's sums, and stores them. Target gives the output row of one
// of the warp's rows, or -1. Whole says that rows of results come in eights.
template <bool Whole, int Down, int Across, class Out, class Target>
INLINE void finish(const float (&sums)[Down][Across][4], Out* out, const Out* bias, const Out* residual, const Tiling& s, int first_filter, Target target) {
  constexpr int run = Dealt<Across>::run;
  const int lane = threadIdx.x % 32;
  const float least = s.relu ? 0 : -INFINITY;
  int rows[Down * 2];
#pragma unroll
  for (int i = 0; i < Down * 2; i++) rows[i] = target(i * 8 + lane / 4);
#pragma unroll
  for (int j = 0; j < Across; j += run / 2) {
    const int column = first_filter + j * 8 + lane % 4 * run, left = s.filters - column;
    if (left <= 0) continue;
    auto read = [&](float (&to)[run], const Out* from) {
      if constexpr (Whole) load(to, from);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) to[e] = from[min(e, left - 1)];
    };
    float shift[run] = {};
    if (bias) read(shift, bias + column);
#pragma unroll
    for (int i = 0; i < Down * 2; i++) {
      if (rows[i] < 0) continue;
      float y[run] = {};
      if (residual) read(y, residual + rows[i] * s.residual_step + column);
#pragma unroll
      for (int e = 0; e < run; e++) y[e] = larger(sums[i / 2][j + e / 2][i % 2 * 2 + e % 2] + shift[e] + y[e], least);
      Out* to = out + rows[i] * s.out_step + column;
      if constexpr (Whole) store(to, y);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) {
        if (e < left) to[e] = Out(y[e]);
      }
    }
  }
}
