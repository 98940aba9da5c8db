// Kernel maps from a bitmap of the grid. A site's row is the number of set bits before its
// own, so there is no sort and no hash. See bitmap.go for the operators.

struct Space {
  int rank, batch, shape[4], origin[4];
  int groups; // of 128 cells
};

// Step takes a coordinate c to (c·multiply + offset) / divide.
struct Step {
  int multiply[4], divide[4];
};

// cell_of numbers a site's cell, or gives -1 if it is out of range.
INLINE int cell_of(const Space& s, const int* site) {
  int cell = site[0];
  if (uint32(cell) >= s.batch) return -1;
#pragma unroll
  for (int axis = 0; axis < 4; axis++) {
    if (axis == s.rank) break;
    int64 at = int64(site[1 + axis]) - s.origin[axis];
    if (uint64(at) >= s.shape[axis]) return -1;
    cell = cell * s.shape[axis] + int(at);
  }
  return cell;
}

// step_to numbers the cell that a tap takes a site to, or gives -1 if there is none.
INLINE int step_to(const Space& s, const Step& step, const int* offset, const int* site) {
  int cell = site[0];
  if (uint32(cell) >= s.batch) return -1;
#pragma unroll
  for (int axis = 0; axis < 4; axis++) {
    if (axis == s.rank) break;
    int64 wide = int64(site[1 + axis]) * step.multiply[axis] + offset[axis] - s.origin[axis];
    uint32 at = uint32(wide), divide = step.divide[axis];
    if (at != wide || (divide != 1 && at % divide != 0)) return -1;
    if (divide != 1) at /= divide;
    if (at >= s.shape[axis]) return -1;
    cell = cell * s.shape[axis] + at;
  }
  return cell;
}

INLINE int count_bits(uint4 g) { return __popc(g.x) + __popc(g.y) + __popc(g.z) + __popc(g.w); }

// row_of gives the row of a cell's site, or -1 if it has none.
INLINE int row_of(const uint32* index, int groups, int cell) {
  uint4 g = reinterpret_cast<const uint4*>(index)[cell / 128];
  uint64 low = uint64(g.y) << 32 | g.x, high = uint64(g.w) << 32 | g.z, word = cell & 64 ? high : low;
  if (!(word >> (cell % 64) & 1)) return -1;
  return index[4 * groups + cell / 128] + (cell & 64 ? __popcll(low) : 0) + __popcll(word & ((1ull << (cell % 64)) - 1));
}

__global__ void mark_sites(uint32* index, const int* coords, Extent rows, Space s, Fault bad) {
  int row = thread_index();
  if (row >= rows) return;
  int cell = cell_of(s, coords + int64(row) * (1 + s.rank));
  if (cell < 0 || atomicOr(index + cell / 32, 1u << cell % 32) >> cell % 32 & 1) bad.raise(0);
}

__global__ void mark_reached(uint32* index, const int* sites, Extent rows, Space s, Step step, const int* offsets) {
  int row = thread_index();
  if (row >= rows) return;
  int cell = step_to(s, step, offsets + 4 * blockIdx.y, sites + int64(row) * (1 + s.rank));
  if (cell >= 0) atomicOr(index + cell / 32, 1u << cell % 32);
}

__global__ void count_groups(int* totals, const uint4* index, int groups) {
  int group = thread_index(), total;
  block_scan(group < groups ? count_bits(index[group]) : 0, total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// rank_groups completes the index and, if sites is not null, lists the sites.
__global__ void rank_groups(uint32* index, int* sites, Extent rows, const int* totals, Space s) {
  int group = thread_index(), total;
  uint4 g = {};
  if (group < s.groups) g = reinterpret_cast<const uint4*>(index)[group];
  int row = grid_scan(count_bits(g), totals, total);
  if (group < s.groups) index[4 * s.groups + group] = row;
  if (!sites) return;
  if (group == s.groups - 1) rows.set(total);
  const uint32 words[4] = {g.x, g.y, g.z, g.w};
#pragma unroll
  for (int w = 0; w < 4; w++) {
    for (uint32 word = words[w]; word && row < rows.capacity; word &= word - 1, row++) {
      uint32 cell = group * 128 + w * 32 + __ffs(word) - 1;
      int* site = sites + int64(row) * (1 + s.rank);
#pragma unroll
      for (int axis = 3; axis >= 0; axis--) {
        if (axis < s.rank) site[1 + axis] = cell % s.shape[axis], cell /= s.shape[axis];
      }
      site[0] = cell;
    }
  }
}

__global__ void arrange(int* sites, int* order, const int* coords, const uint32* index, Extent rows, Space s) {
  int row = thread_index(), width = 1 + s.rank;
  if (row >= rows) return;
  const int* from = coords + int64(row) * width;
  int cell = cell_of(s, from);
  if (cell < 0) return;
  int site = row_of(index, s.groups, cell);
  order[site] = row;
  for (int column = 0; column < width; column++) sites[int64(site) * width + column] = from[column];
}

__global__ void look_up(int* table, const uint32* index, const int* sites, Extent rows, Space s, Step step, const int* offsets) {
  int row = thread_index();
  if (row >= rows) return;
  int cell = step_to(s, step, offsets + 4 * blockIdx.y, sites + int64(row) * (1 + s.rank));
  table[blockIdx.y * rows.capacity + row] = cell < 0 ? -1 : row_of(index, s.groups, cell);
}

// schedule sorts a block's rows by their masks, with a bitonic network.
template <int Rows>
__global__ void __launch_bounds__(Rows) schedule(int* sorted, const int* table, int taps, Extent true_rows, Extent true_inputs, Fault wild) {
  __shared__ uint64 keys[Rows];
  const int rows = true_rows, inputs = true_inputs, pitch = true_rows.capacity, row = thread_index(), me = threadIdx.x;
  if (row - me >= rows) return;
  uint64 key = ~0ull;
  if (row < rows) {
    uint32 mask = 0;
#pragma unroll 9
    for (int tap = 0; tap < taps; tap++) {
      int source = table[tap * pitch + row];
      if (source < -1 || source >= inputs) wild.raise(0);
      mask |= uint32(source >= 0) << tap % 32;
    }
    key = uint64(mask) << 32 | row;
  }
#pragma unroll
  for (int run = 2; run <= Rows; run *= 2) {
#pragma unroll
    for (int gap = run / 2; gap > 0; gap /= 2) {
      uint64 other;
      if (gap < 32) {
        other = __shfl_xor_sync(whole_warp, key, gap);
      } else {
        __syncthreads();
        keys[me] = key;
        __syncthreads();
        other = keys[me ^ gap];
      }
      if ((other < key) == (!(me & gap) == !(me & run))) key = other;
    }
  }
  if (row >= rows) return;
#pragma unroll 9
  for (int tap = 0; tap < taps; tap++) {
    int source = table[tap * pitch + int(key)];
    sorted[tap * pitch + row] = uint32(source) < inputs ? source : -1;
  }
  sorted[taps * pitch + row] = int(key);
  sorted[(taps + 1) * pitch + row] = int(key >> 32);
}
