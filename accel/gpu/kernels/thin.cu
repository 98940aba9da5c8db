// A gathering product for so few channels and filters that staging tiles costs more than it saves.
//
// A warp owns 16 rows and shares nothing but the cache. A turn sums 64 bytes of each row: Chunks × 16
// from each of a few neighbouring taps, of which there are at most 32. Each lane loads a quarter straight
// into its fragments. That permutes the terms, and the weights, [turns, 8 × Across, 64 bytes], are read alike.
template <class T, class Out, class Residual, int Chunks, int Across, bool Whole>
__global__ void __launch_bounds__(128)
thin_product(Out* out, const T* in, const uint4* weights, const void* bias, const Residual* residual, Schedule schedule, Extent true_rows, Tiling s) {
  constexpr int together = 4 / Chunks, none = 32;
  const int rows = true_rows, first = thread_index() / 32 * 16, lane = threadIdx.x % 32, quarter = lane % 4;
  if (first >= rows) return;

  uint32 left = schedule.taps_of<16>(s, first, rows);
  auto next_turn = [&] { // gives its first tap
    if (!left) return none;
    int tap = (__ffs(left) - 1) / together * together;
    left &= ~(((1u << together) - 1) << tap);
    return tap;
  };
  int sources[2];
  auto find = [&](int turn) {
    const int tap = turn + quarter / Chunks;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      int row = first + i * 8 + lane / 4;
      sources[i] = tap < s.taps && row < rows ? schedule.source(s, tap, row) : -1;
    }
  };
  uint4 a[2];
  auto fetch = [&] {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      a[i] = {};
      if (sources[i] >= 0) a[i] = __ldg(reinterpret_cast<const uint4*>(in) + sources[i] * Chunks + quarter % Chunks);
    }
  };

  // While one turn is multiplied, the next one's inputs and the sources of the one after are on their way.
  int turn = next_turn(), next = next_turn();
  find(turn);
  fetch();
  find(next);
  typename Factors<T>::Sum sums[1][Across][4] = {};
  while (turn != none) {
    const uint32 front[4] = {a[0].x, a[1].x, a[0].y, a[1].y}, back[4] = {a[0].z, a[1].z, a[0].w, a[1].w};
    uint4 b[Across];
#pragma unroll
    for (int j = 0; j < Across; j++) b[j] = __ldg(weights + (turn / together * Across * 8 + Dealt<Across>::filter(j * 8 + lane / 4)) * 4 + quarter);
    fetch();
    turn = next, next = next_turn();
    find(next);
#pragma unroll
    for (int j = 0; j < Across; j++) mma<T>(sums[0][j], front, b[j].x, b[j].y);
#pragma unroll
    for (int j = 0; j < Across; j++) mma<T>(sums[0][j], back, b[j].z, b[j].w);
  }
  finish<Whole>(sums, out, bias, residual, s, 0, [&](int row) { return first + row < rows ? schedule.target(s, first + row) : -1; });
}
