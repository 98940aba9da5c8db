// Moving rows of features: into the order of their sites, and into a dense tensor.

template <class T> __global__ void permute(T* out, const T* in, const int* order, Extent true_rows, int width, int back) {
  int rows = true_rows, row = thread_index() / width, column = thread_index() % width;
  if (row >= rows || uint32(order[row]) >= rows) return;
  int other = order[row] * width + column;
  if (back) out[other] = in[thread_index()];
  else out[thread_index()] = in[other];
}

// Dense describes the axes that coordinates index, and then the channels.
struct Dense {
  int axes, extents[16], strides[16];
};

// locate gives a row's cell and its offset in the dense tensor, unless it is out of range.
template <class Index> INLINE bool locate(const Dense& d, const Index* coords, int row, int& cell, int& offset) {
  cell = offset = 0;
  for (int axis = 0; axis < d.axes; axis++) {
    int64 at = coords[int64(row) * d.axes + axis];
    if (at < 0) at += d.extents[axis];
    if (uint64(at) >= d.extents[axis]) return false;
    cell = cell * d.extents[axis] + int(at), offset += int(at) * d.strides[axis];
  }
  return true;
}

// claim_cells gives each cell to the last of its rows.
template <class Index> __global__ void claim_cells(int* owners, const Index* coords, Extent rows, __grid_constant__ const Dense d, Fault outside) {
  int row = thread_index(), cell, offset;
  if (row >= rows) return;
  if (locate(d, coords, row, cell, offset)) atomicMax(owners + cell, row);
  else outside.raise(0);
}

// scatter_rows has Lanes threads for each row, and the grid's second axis deals out their channels.
template <class Out, class In, class Index, int Lanes>
__global__ void scatter_rows(Out* out, const In* in, const Index* coords, const int* owners, Extent rows, __grid_constant__ const Dense d) {
  int row = thread_index() / Lanes, channels = d.extents[d.axes], cell, offset;
  if (row >= rows || !locate(d, coords, row, cell, offset) || owners[cell] != row) return;
  const int each = (channels + gridDim.y - 1) / gridDim.y, end = min(channels, int(blockIdx.y + 1) * each);
#pragma unroll 4
  for (int c = blockIdx.y * each + threadIdx.x % Lanes; c < end; c += Lanes) out[offset + c * d.strides[d.axes]] = Out(float(in[row * channels + c]));
}
