// claim_cells gives each cell the last interval that names it.
template <int Rank>
__global__ void claim_cells(int* owners, const int* cells, const int* starts, const int* lengths, Extent intervals, Extent points, Vector<int, 16> grid, Fault fault) {
  const int i = thread_index();
  if (i >= intervals) return;
  bool valid = starts[i] >= 0 && lengths[i] >= 0 && int64(starts[i]) + lengths[i] <= int(points);
  uint32 cell = 0;
#pragma unroll
  for (int axis = 0; axis < Rank; axis++) {
    valid &= uint32(cells[i * Rank + axis]) < grid.at[axis];
    cell = cell * grid.at[axis] + cells[i * Rank + axis];
  }
  if (valid) atomicMax(owners + cell, i);
  else fault.raise(i);
}

// A warp sums one cell. It looks up 32 points at once, and its teams of Lanes then take them in turn.
template <class T, class Weight, class Out, int Channels, int Width>
__global__ void __launch_bounds__(128) pool_cells(Out* out, const int* owners, int cells, const int* starts, const int* lengths, const T* features, Extent rows,
                                                  const int* feature_rows, const Weight* weights, Extent weight_count, const int* weight_index, Fault fault) {
  constexpr int lanes = Channels / Width < 32 ? Channels / Width : 32, teams = 32 / lanes;
  const int cell = thread_index() / 32, lane = threadIdx.x % 32, team = lane / lanes;
  if (cell >= cells) return;
  const int owner = owners[cell], start = owner < 0 ? 0 : starts[owner], end = owner < 0 ? 0 : start + lengths[owner];
  const uint32 row_limit = int(rows), weight_limit = int(weight_count);
  for (int first = 0; first < Channels; first += lanes * Width) {
    const int channel = first + lane % lanes * Width;
    const bool works = team < teams && channel < Channels;
    float sums[Width] = {};
    for (int point = start + lane; point - lane < end; point += 32) {
      int row = -1;
      float weight = 1;
      if (point < end) {
        uint32 at = weight_index ? weight_index[point] : 0;
        row = feature_rows ? feature_rows[point] : point;
        if (uint32(row) >= row_limit || (weight_index && at >= weight_limit)) fault.raise(point), row = -1;
        else if (weight_index) weight = weights[at];
      }
      constexpr int turns = (32 + teams - 1) / teams, batch = turns < 6 ? turns : 6; // loads in flight
      for (int turn = 0; row_limit > 0 && turn < turns && turn * teams < end - (point - lane); turn += batch) {
        Vector<T, Width> raw[batch];
        float factors[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
          int source = (turn + i) * teams + team, taken = __shfl_sync(whole_warp, row, source % 32);
          float factor = __shfl_sync(whole_warp, weight, source % 32);
          bool wanted = works && source < 32 && taken >= 0;
          raw[i] = read_vector<Width>(features + (wanted ? taken * Channels + channel : 0), wanted), factors[i] = wanted ? factor : 0;
        }
#pragma unroll
        for (int i = 0; i < batch * Width; i++) sums[i % Width] += factors[i / Width] * raw[i / Width].at[i % Width];
      }
    }
    float totals[Width] = {};
    for (int other = 0; other < teams && end > start; other++) {
#pragma unroll
      for (int e = 0; e < Width; e++) totals[e] += __shfl_sync(whole_warp, sums[e], other * lanes + lane % lanes);
    }
    if (team == 0 && works) store(out + cell * Channels + channel, totals);
  }
}
