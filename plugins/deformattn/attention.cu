// A thread has Width channels of one head of one query, through the softmax, all its points
// and, if pooled, every item of the batch that has a share in it.

struct Level {
  int height, width, start;
};

// Steps are along the batch, the queries or pixels, and the heads or coordinates.
struct Steps {
  int item, row, head;
};

struct Attending {
  int batch, queries, heads, anchor_pairs;
  Steps value, anchors, offsets, logits, shares, out;
};

// Points are read Run at a time. Shares is null unless pooled.
template <class T, class Logit, class Out, int Channels, int Width, int Levels, int Points, int Run, bool Normalized, bool Anchored>
__global__ void __launch_bounds__(128) deformable_attention(Out* out, const T* value, const Level* levels, const float* anchors,
                                                            const float* offsets, const Logit* logits, const float* shares, Attending s) {
  constexpr uint32 lanes = Channels / Width;
  const uint32 channel = thread_index() % lanes * Width, unit = thread_index() / lanes, row = unit / s.heads, head = unit - row * s.heads;
  const int first = row / s.queries, query = row - first * s.queries;
  if (first >= (shares ? 1 : s.batch)) return;
  float sums[Width] = {};
  for (int item = first; item < (shares ? s.batch : first + 1); item++) {
    float scale = shares ? shares[item * s.shares.item + query * s.shares.row] : 1, peak = -INFINITY, weights[Run];
    if (scale == 0) continue;
    const Logit* own_logits = logits + item * s.logits.item + query * s.logits.row + head * s.logits.head;
    const float* own_offsets = offsets + item * s.offsets.item + query * s.offsets.row + head * s.offsets.head;
    if constexpr (!Normalized) {
      float total = 0;
      for (int i = 0; i < Levels * Points; i += Run) {
        load(weights, own_logits + i);
        for (float logit : weights) peak = larger(peak, logit);
      }
      for (int i = 0; i < Levels * Points; i += Run) {
        load(weights, own_logits + i);
        for (float logit : weights) total += __expf(logit - peak);
      }
      scale /= total;
    }
#pragma unroll 1
    for (int i = 0; i < Levels * Points; i += Run) {
      const Level level = levels[i / Points];
      const T* map = value + item * s.value.item + level.start * s.value.row + head * s.value.head + channel;
      float moves[2 * Run];
      load(weights, own_logits + i);
      if constexpr (Run > 1) load(moves, own_offsets + 2 * i);
      else moves[0] = own_offsets[2 * i], moves[1] = own_offsets[2 * i + 1];
      int pair = i % Points % s.anchor_pairs;
#pragma unroll
      for (int e = 0; e < Run; e++, pair = pair + 1 == s.anchor_pairs ? 0 : pair + 1) {
        float x = moves[2 * e], y = moves[2 * e + 1], dx = 0, dy = 0;
        if constexpr (Anchored) {
          const float* anchor = anchors + item * s.anchors.item + query * s.anchors.row + 2 * pair * s.anchors.head;
          dx = x, dy = y, x = anchor[0], y = anchor[s.anchors.head];
        }
        float weight = scale * (Normalized ? weights[e] : __expf(weights[e] - peak));
        Corners(__fmul_rn(x, level.width) - 0.5f + dx, __fmul_rn(y, level.height) - 0.5f + dy, level.height, level.width, weight).blend(sums, map, s.value.row);
      }
    }
  }
  store(out + first * s.out.item + query * s.out.row + head * s.out.head + channel, sums);
}
