// Kernel maps from a bitmap of the grid. A site's row is the number of set bits before its
// own, so there is no sort and no hash. See bitmap.go for the operators.

struct Space {
  int rank, batch, shape[4], origin[4];
  int groups; // of 128 cells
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

struct Axes {
  int at[4];
};

// Walk takes a site through PerThread taps: on every axis, to (c·multiply + offset) / divide.
// The divisors are constants because dividing would otherwise take most of the time.
template <int PerThread, int Rank, uint32... Divide> struct Walk {
  // each calls visit(tap, cell), with -1 for a tap that leads to no cell.
  template <class Visit> INLINE static void each(const int* site, const Space& s, const Axes& multiply, const Axes* offsets, int taps, Visit visit) {
    constexpr uint32 divide[] = {Divide...};
    const int batch = site[0];
    int64 base[Rank];
#pragma unroll
    for (int axis = 0; axis < Rank; axis++) base[axis] = int64(site[1 + axis]) * multiply.at[axis] - s.origin[axis];
#pragma unroll
    for (int i = 0; i < PerThread; i++) {
      int tap = blockIdx.y * PerThread + i;
      if (tap >= taps) break;
      uint32 cell = batch;
      bool inside = cell < s.batch;
#pragma unroll
      for (int axis = 0; axis < Rank; axis++) {
        int64 wide = base[axis] + __ldg(&offsets[tap].at[axis]);
        uint32 at = uint32(wide) / divide[axis];
        inside &= at * divide[axis] == wide && at < s.shape[axis];
        cell = cell * s.shape[axis] + at;
      }
      visit(tap, inside ? int(cell) : -1);
    }
  }
};

INLINE int count_bits(uint4 g) { return __popc(g.x) + __popc(g.y) + __popc(g.z) + __popc(g.w); }

// row_of gives the row of a cell's site, or -1 if it has none.
INLINE int row_of(const uint32* index, int groups, uint32 cell) {
  uint4 g = reinterpret_cast<const uint4*>(index)[cell / 128];
  uint64 low = uint64(g.y) << 32 | g.x, high = uint64(g.w) << 32 | g.z, word = cell & 64 ? high : low;
  int row = index[4 * groups + cell / 128] + (cell & 64 ? __popcll(low) : 0) + __popcll(word & ((1ull << cell % 64) - 1));
  return word >> cell % 64 & 1 ? row : -1;
}

__global__ void mark_sites(uint32* index, const int* coords, Extent rows, Space s, Fault bad) {
  int row = thread_index();
  if (row >= rows) return;
  int cell = cell_of(s, coords + int64(row) * (1 + s.rank));
  if (cell < 0 || atomicOr(index + cell / 32, 1u << cell % 32) >> cell % 32 & 1) bad.raise(0);
}

template <class Walk>
__global__ void mark_reached(uint32* index, const int* sites, Extent rows, Space s, Axes multiply, const Axes* offsets, int taps) {
  int row = thread_index();
  if (row >= rows) return;
  Walk::each(sites + int64(row) * (1 + s.rank), s, multiply, offsets, taps, [&](int, int cell) {
    if (cell >= 0) atomicOr(index + cell / 32, 1u << cell % 32);
  });
}

__global__ void count_groups(int* totals, const uint4* index, int groups) {
  int group = thread_index(), total;
  block_scan(group < groups ? count_bits(index[group]) : 0, total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// rank_groups completes the index and, if sites is not null, starts each site with its cell's number.
__global__ void rank_groups(uint32* index, int* sites, Extent rows, const int* totals, int groups, int width) {
  int group = thread_index(), total;
  uint4 g = {};
  if (group < groups) g = reinterpret_cast<const uint4*>(index)[group];
  int row = grid_scan(count_bits(g), totals, total);
  if (group < groups) index[4 * groups + group] = row;
  if (!sites) return;
  if (group == groups - 1) rows.set(total);
  const uint32 words[4] = {g.x, g.y, g.z, g.w};
#pragma unroll
  for (int w = 0; w < 4; w++) {
    for (uint32 word = words[w]; word && row < rows.capacity; word &= word - 1) sites[row++ * width] = group * 128 + w * 32 + __ffs(word) - 1;
  }
}

__global__ void locate_sites(int* sites, Extent rows, Space s) {
  if (thread_index() >= rows) return;
  int* site = sites + thread_index() * (1 + s.rank);
  uint32 cell = site[0];
#pragma unroll
  for (int axis = 3; axis >= 0; axis--) {
    if (axis < s.rank) site[1 + axis] = cell % s.shape[axis], cell /= s.shape[axis];
  }
  site[0] = cell;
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

// look_up leaves out inputs beyond their capacity; that frame is run again.
template <class Walk>
__global__ void look_up(int* __restrict__ table, const uint32* __restrict__ index, Extent inputs, const int* sites, Extent rows, Space s, Axes multiply,
                        const Axes* offsets, int taps) {
  int row = thread_index();
  if (row >= rows) return;
  Walk::each(sites + int64(row) * (1 + s.rank), s, multiply, offsets, taps, [&](int tap, int cell) {
    int source = row_of(index, s.groups, max(cell, 0));
    table[tap * rows.capacity + row] = cell >= 0 && source < inputs.capacity ? source : -1;
  });
}

// schedule sorts a block's rows by their masks, with a bitonic network.
template <int Rows>
__global__ void __launch_bounds__(Rows) schedule(int* __restrict__ sorted, const int* __restrict__ table, int taps, Extent true_rows) {
  __shared__ uint64 keys[Rows];
  const int rows = true_rows, pitch = true_rows.capacity, row = thread_index(), me = threadIdx.x;
  if (row - me >= rows) return;
  uint64 key = ~0ull;
  if (row < rows) {
    uint32 mask = 0;
#pragma unroll 9
    for (int tap = 0; tap < taps; tap++) mask |= uint32(table[tap * pitch + row] >= 0) << tap % 32;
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
  for (int tap = 0; tap < taps; tap++) sorted[tap * pitch + row] = table[tap * pitch + int(key)];
  sorted[taps * pitch + row] = int(key);
  sorted[(taps + 1) * pitch + row] = int(key >> 32);
}
