// Arithmetic is rounded step by step, as on the CPU, so that points fall in the same cells.

struct Layout {
  int start, count, width, row_step, point_step;
  struct {
    int offset, type;
  } fields[5];
};

struct Motion {
  float transform[3][4], gain, age;
};

template <class T> INLINE float read_as(const uint8* at, const uint8* end, bool& fits) {
  if (at + sizeof(T) > end) return fits = false;
  if (reinterpret_cast<uint64>(at) % sizeof(T) == 0) return float(*reinterpret_cast<const T*>(at));
  union {
    T value;
    uint8 bytes[sizeof(T)];
  } raw;
  for (int i = 0; i < sizeof(T); i++) raw.bytes[i] = at[i];
  return float(raw.value);
}

// read_field takes ONNX's type codes. It clears fits if the field is no number, or passes end.
INLINE float read_field(const uint8* at, int type, const uint8* end, bool& fits) {
  switch (type) {
  case 0: return 0;
  case 1: return read_as<float>(at, end, fits);
  case 2: return read_as<uint8>(at, end, fits);
  case 3: return read_as<int8>(at, end, fits);
  case 4: return read_as<uint16>(at, end, fits);
  case 5: return read_as<int16>(at, end, fits);
  case 6: return read_as<int32>(at, end, fits);
  case 7: return read_as<int64>(at, end, fits);
  case 10: return read_as<half>(at, end, fits);
  case 11: return read_as<double>(at, end, fits);
  case 12: return read_as<uint32>(at, end, fits);
  case 13: return read_as<uint64>(at, end, fits);
  }
  return fits = false;
}

INLINE float finite(float v) { return fabsf(v) < INFINITY ? v : 0; }

__global__ void unpack(float* out, Extent points, const uint8* data, Extent size, const Layout* layouts, const Motion* motions, Extent true_sweeps,
                       int most, int columns, Fault misfit) {
  const int point = thread_index(), sweeps = true_sweeps;
  int sweep = -1, i = 0, total = 0;
  for (int s = 0; s < sweeps; s++) {
    int count = min(max(layouts[s].count, 0), most - total);
    if (layouts[s].count < 0) misfit.raise(0);
    if (point >= total && point < total + count) sweep = s, i = point - total;
    total += count;
  }
  if (point == 0) points.set(total);
  if (sweep < 0 || point >= points.capacity) return;

  const Layout& l = layouts[sweep];
  bool fits = l.start >= 0 && l.width > 0 && l.point_step > 0 && l.row_step >= int64(l.width) * l.point_step;
  int64 record = fits ? l.start + int64(i / l.width) * l.row_step + int64(i % l.width) * l.point_step : 0;
  fits = fits && record + l.point_step <= int(size);
  float p[5] = {};
#pragma unroll
  for (int k = 0; k < 5; k++) {
    fits = fits && (l.fields[k].offset >= 0 || l.fields[k].type == 0);
    if (fits) p[k] = read_field(data + record + l.fields[k].offset, l.fields[k].type, data + record + l.point_step, fits);
  }
  if (!fits) misfit.raise(0);

  const Motion& m = motions[sweep];
  float* row = out + int64(point) * columns;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const float* t = m.transform[axis];
    row[axis] = __fadd_rn(__fadd_rn(__fadd_rn(__fmul_rn(t[0], p[0]), __fmul_rn(t[1], p[1])), __fmul_rn(t[2], p[2])), t[3]);
  }
  row[3] = finite(p[3] * m.gain);
  row[columns - 1] = finite(p[4] + m.age);
}

// Voxelisation hashes the cells. Races decide only where a cell lies in the table: everything
// that reaches the result is a least point number, which no order of arrival changes.

struct Voxels {
  float least[3], size[3];
  int grid[3], fields, most_points, most_voxels, columns;
  bool mean, zyx;
};

constexpr uint32 vacant = 0xffffffff;

struct Slot {
  uint32 cell, first_point;
};

// find_cells gives each point its cell's slot, or -1 outside the grid.
__global__ void find_cells(int* slot_of, Slot* slots, int slot_bits, const float* points, Extent count, Voxels v) {
  int point = thread_index();
  if (point >= count) return;
  uint32 cell = 0;
  bool inside = true;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    float at = __fdiv_rn(points[int64(point) * v.fields + axis] - v.least[axis], v.size[axis]);
    inside = inside && at >= 0 && at < float(v.grid[axis]);
    cell = cell * v.grid[axis] + (inside ? int(at) : 0);
  }
  int slot = inside ? cell * 0x9e3779b1u >> (32 - slot_bits) : -1;
  while (inside) {
    uint32 held = atomicCAS(&slots[slot].cell, vacant, cell);
    if (held == vacant || held == cell) break;
    slot = (slot + 1) & ((1 << slot_bits) - 1);
  }
  if (inside) atomicMin(&slots[slot].first_point, uint32(point));
  slot_of[point] = slot;
}

INLINE int slot_at(const int* slot_of, Extent count) { return thread_index() < count ? slot_of[thread_index()] : -1; }

// count_firsts counts each block's points that open a voxel, and all points in the grid.
__global__ void count_firsts(int* totals, int* dropped, const int* slot_of, const Slot* slots, Extent count) {
  int slot = slot_at(slot_of, count), inside = __syncthreads_count(slot >= 0);
  int firsts = __syncthreads_count(slot >= 0 && slots[slot].first_point == thread_index());
  if (threadIdx.x == 0) totals[blockIdx.x] = firsts, atomicAdd(dropped, inside);
}

__global__ void number_voxels(int* voxel_of, int* cells, Extent voxels, int* dropped, const int* totals, const int* slot_of, const Slot* slots,
                              Extent count, Voxels v) {
  int slot = slot_at(slot_of, count), found;
  bool first = slot >= 0 && slots[slot].first_point == thread_index();
  int voxel = grid_scan(first, totals, found);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) voxels.set(min(found, v.most_voxels)), dropped[1] = max(found - v.most_voxels, 0);
  if (!first) return;
  voxel_of[slot] = voxel;
  if (!cells || voxel >= min(voxels.capacity, v.most_voxels)) return;
  int cell = slots[slot].cell, *row = cells + int64(voxel + 1) * v.columns - 3;
  row[3 - v.columns] = 0;
  row[v.zyx ? 0 : 2] = cell % v.grid[2], cell /= v.grid[2];
  row[1] = cell % v.grid[1];
  row[v.zyx ? 2 : 0] = cell / v.grid[1];
}

// list_points keeps each voxel's earliest points in order: a point takes the first place held by a
// later one, and carries that one on.
__global__ void list_points(uint32* lists, Extent voxels, const int* voxel_of, const int* slot_of, Extent count, int most_points) {
  int slot = slot_at(slot_of, count);
  if (slot < 0 || voxel_of[slot] >= voxels) return;
  uint32 *list = lists + int64(voxel_of[slot]) * most_points, point = thread_index();
  if (__ldcg(list + most_points - 1) < point) return;
  for (int place = 0; place < most_points && point != vacant; place++) point = max(point, atomicMin(list + place, point));
}

// fill_voxels has a thread for each field of each voxel.
__global__ void fill_voxels(float* out, int* counts, int* dropped, Extent voxels, const uint32* lists, const float* points, Voxels v) {
  int voxel = thread_index() / v.fields, field = thread_index() % v.fields, count = 0, kept;
  if (voxel < voxels) {
    float sum = 0;
    for (int place = 0; place < v.most_points; place++) {
      uint32 point = lists[int64(voxel) * v.most_points + place];
      float value = point == vacant ? 0 : points[int64(point) * v.fields + field];
      sum += value, count += point != vacant;
      if (out && !v.mean) out[(int64(voxel) * v.most_points + place) * v.fields + field] = value;
    }
    if (out && v.mean) out[thread_index()] = __fdiv_rn(sum, float(count));
    if (counts && field == 0) counts[voxel] = count;
  }
  block_scan(field == 0 ? count : 0, kept);
  if (threadIdx.x == 0 && kept) atomicSub(dropped, kept);
}
