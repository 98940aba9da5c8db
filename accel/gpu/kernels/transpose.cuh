// transpose_tile copies a tile through shared memory, so that both sides are read and
// written along their contiguous axes: in along columns, and out along rows.
template <int InWidth, int OutWidth, class In, class Out>
INLINE void transpose_tile(Out* out, const In* in, int rows, int columns, int in_step, int out_step) {
  constexpr int side = 64, threads = 256;
  __shared__ Out tile[side][side + (sizeof(Out) < 4 ? 4 / sizeof(Out) : 1)];
#pragma unroll
  for (int turn = 0; turn < side * side / InWidth / threads; turn++) {
    int at = (turn * threads + threadIdx.x) * InWidth, row = at / side, column = at % side;
    if (row >= rows || column >= columns) continue;
    Vector<In, InWidth> raw = read_vector<InWidth>(in + row * in_step + column);
    EACH(InWidth) tile[row][column + e] = Out(raw.at[e]);
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < side * side / OutWidth / threads; turn++) {
    int at = (turn * threads + threadIdx.x) * OutWidth, column = at / side, row = at % side;
    if (row >= rows || column >= columns) continue;
    Vector<Out, OutWidth> raw;
    EACH(OutWidth) raw.at[e] = tile[row + e][column];
    write_vector(out + column * out_step + row, raw);
  }
}
