// What the products share. Each is a convolution as an implicit matrix product: rows are output
// pixels or sites, and the sum runs over taps and channels. A plain product is the case of one tap.

// Levels is an ops.Quantizer. It has no effect without a step.
struct Levels {
  float step, per_step, low, high;
  INLINE float level(float x) const { return nearest_level(x * per_step, low, high); }
};

// Integers is what a product of bytes needs besides.
struct Integers {
  const float* scale;
  const int* offset;    // makes up for bytes that count from the lowest level
  const uint8* padding; // a chunk of the byte that stands for zero
  Levels round, residual, output;
  float low, high;
};

template <class T, bool Bytes = sizeof(T) == 1> struct Factors { using Weight = T; using Sum = float; };
template <class T> struct Factors<T, true> { using Weight = int8; using Sum = int; };

struct Tiling {
  int filters, depth, channels, taps; // depth is taps × channels
  int in_step, weights_step, residual_step, out_step, schedule_step;
  int in[2], out[2], kernel_width, stride[2], dilation[2], pad[2];
  int relu;
  Integers integers;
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
// of the warp's rows, or -1. Whole says that rows of results come in eights. The bias is of type Out, or float for integer sums.
template <bool Whole, int Down, int Across, class Sum, class Out, class Residual, class Target>
INLINE void finish(const Sum (&sums)[Down][Across][4], Out* out, const void* bias, const Residual* residual, const Tiling& s, int first_filter, Target target) {
  constexpr int run = Dealt<Across>::run;
  const int lane = threadIdx.x % 32;
  const float least = s.relu ? 0 : -INFINITY;
  const Integers& q = s.integers;
  int rows[Down * 2];
#pragma unroll
  for (int i = 0; i < Down * 2; i++) rows[i] = target(i * 8 + lane / 4);
#pragma unroll
  for (int j = 0; j < Across; j += run / 2) {
    const int column = first_filter + j * 8 + lane % 4 * run, left = s.filters - column;
    if (left <= 0) continue;
    auto read = [&](auto& to, const auto* from, int at) {
      if (!from) return;
      if constexpr (Whole) load(to, from + at);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) to[e] = from[at + min(e, left - 1)];
    };
    float shift[run] = {}, scale[run] = {};
    int offset[run] = {};
    if constexpr (same<Sum, int>) read(shift, static_cast<const float*>(bias), column), read(scale, q.scale, column), read(offset, q.offset, column);
    else read(shift, static_cast<const Out*>(bias), column);
#pragma unroll
    for (int i = 0; i < Down * 2; i++) {
      if (rows[i] < 0) continue;
      float y[run] = {};
      read(y, residual, rows[i] * s.residual_step + column);
      auto sum = [&](int e) { return sums[i / 2][j + e / 2][i % 2 * 2 + e % 2]; };
      if constexpr (same<Sum, int>) {
        float x[run];
#pragma unroll
        for (int e = 0; e < run; e++) x[e] = fmaf(float(sum(e) + offset[e]), scale[e], shift[e]);
        if (q.round.step != 0) {
#pragma unroll
          for (int e = 0; e < run; e++) x[e] = q.round.level(x[e]) * q.round.step;
        }
#pragma unroll
        for (int e = 0; e < run; e++) {
          if constexpr (same<Residual, uint8>) y[e] = (y[e] + q.residual.low) * q.residual.step;
          y[e] = clamp(x[e] + y[e], q.low, q.high);
          if constexpr (same<Out, uint8>) y[e] = q.output.level(y[e]) - q.output.low;
        }
      } else {
#pragma unroll
        for (int e = 0; e < run; e++) y[e] = larger(sum(e) + shift[e] + y[e], least);
      }
      Out* to = out + rows[i] * s.out_step + column;
      if constexpr (Whole) store(to, y);
#pragma unroll
      for (int e = 0; e < run && !Whole; e++) {
        if (e < left) to[e] = Out(y[e]);
      }
    }
  }
}
