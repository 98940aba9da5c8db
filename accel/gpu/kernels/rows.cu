// Functions of whole rows. A team of threads shares a row, Width elements a thread at a time.

// Row keeps a short row in registers, and reads a long one again for each pass. With an
// addend, which lies as the input does, it is their sum.
template <class In, int Length, int Team, int Width> struct Row {
  static constexpr int turns = (Length + Team * Width - 1) / (Team * Width);
  static constexpr bool kept = turns * Width <= 32;
  const In *in, *addend;
  int index, first; // first is beyond the row for a team that has none
  float values[kept ? turns : 1][Width];

  INLINE Row(const In* matrix, const In* other, int step, int rows) : index(thread_index() / Team) {
    first = index < rows ? threadIdx.x % Team * Width : Length;
    in = matrix + int64(index) * step, addend = other ? other + int64(index) * step : other;
    if constexpr (kept) pass<true>([](int, const float (&)[Width]) {});
  }

  template <bool Reading = !kept, class Visit> INLINE void pass(Visit visit) {
#pragma unroll(kept ? turns : 4)
    for (int turn = 0; turn < turns; turn++) {
      int at = first + turn * Team * Width;
      if (at >= Length) break;
      float(&x)[Width] = values[kept ? turn : 0];
      if constexpr (Reading) {
        float more[Width] = {};
        load(x, in + at);
        if (addend) load(more, addend + at);
#pragma unroll
        for (int e = 0; e < Width; e++) x[e] += more[e];
      }
      visit(at, x);
    }
  }

  template <class Term, class Combine> INLINE float reduce(float result, Term term, Combine combine) {
    pass([&](int, const float (&x)[Width]) {
#pragma unroll
      for (int e = 0; e < Width; e++) result = combine(result, term(x[e]));
    });
    return team_reduce<Team>(result, combine);
  }

  template <class Term> INLINE float sum(Term term) {
    return reduce(0, term, [](float a, float b) { return a + b; });
  }
};

template <class In, class Out, int Length, int Team, int Width, bool Log>
__global__ void softmax(Out* out, const In* in, Extent rows, int out_step, int in_step) {
  Row<In, Length, Team, Width> row(in, nullptr, in_step, rows);
  float peak = row.reduce(-INFINITY, [](float x) { return x; }, [](float a, float b) { return larger(a, b); });
  float total = row.sum([&](float x) { return expf(x - peak); });
  float scale = Log ? logf(total) : 1 / total;
  row.pass([&](int at, const float (&x)[Width]) {
    float y[Width];
#pragma unroll
    for (int e = 0; e < Width; e++) y[e] = Log ? x[e] - peak - scale : expf(x[e] - peak) * scale;
    store(out + row.index * out_step + at, y);
  });
}

template <class In, class Out, int Length, int Team, int Width>
__global__ void layer_norm(Out* out, const In* in, Extent rows, int out_step, int in_step, const float* scale, const float* bias, const In* addend, float epsilon) {
  Row<In, Length, Team, Width> row(in, addend, in_step, rows);
  float mean = row.sum([](float x) { return x; }) / Length;
  float inverse = 1 / sqrtf(row.sum([&](float x) { return (x - mean) * (x - mean); }) / Length + epsilon);
  row.pass([&](int at, const float (&x)[Width]) {
    float y[Width], shift[Width] = {};
    load(y, scale + at);
    if (bias) load(shift, bias + at);
#pragma unroll
    for (int e = 0; e < Width; e++) y[e] = (x[e] - mean) * inverse * y[e] + shift[e];
    store(out + row.index * out_step + at, y);
  });
}
