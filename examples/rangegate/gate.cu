// One block walks the cloud, and a scan gives each survivor its row. For millions of points,
// count and copy in two launches, as the CPU kernel does.
__global__ void gate(float* out, Extent kept, const float* points, Extent count, float radius_squared) {
  int rows = count, written = 0;
  for (int first = 0; first < rows; first += blockDim.x) {
    int row = first + threadIdx.x;
    const float* p = points + 4ll * row;
    bool keeps = row < rows && __fmul_rn(p[0], p[0]) + __fmul_rn(p[1], p[1]) <= radius_squared;
    int total, place = written + block_scan(keeps, total);
    if (keeps && place < kept.capacity)
      for (int i = 0; i < 4; i++) out[4ll * place + i] = p[i];
    written += total;
  }
  // If that is more than the capacity, the runtime makes room and runs the frame again.
  if (threadIdx.x == 0) kept.set(written);
}
