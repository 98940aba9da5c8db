// Corners is the four pixels around a position, as Map.At blends them.
struct Corners {
  int pixel[4]; // row-major, or -1 outside the map
  float weight[4];

  Corners() = default;

  INLINE Corners(float x, float y, int height, int width, float scale) {
    // Points behind a camera lie far beyond any integer, so the test comes before the conversion.
    bool inside = x > -1 && x < width && y > -1 && y < height;
    float left = floorf(x), top = floorf(y), across = x - left, down = y - top;
    int column = inside ? int(left) : -2, row = inside ? int(top) : -2;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      bool present = uint32(column + i % 2) < width && uint32(row + i / 2) < height;
      pixel[i] = present ? (row + i / 2) * width + column + i % 2 : -1;
      weight[i] = present ? (i % 2 ? across : 1 - across) * (i / 2 ? down : 1 - down) * scale : 0;
    }
  }

  // blend adds Width channels of a map, which is not empty, whose pixels are step elements apart.
  template <int Width, class T> INLINE void blend(float (&sums)[Width], const T* map, int step) const {
    Vector<T, Width> raw[4];
#pragma unroll
    for (int i = 0; i < 4; i++) raw[i] = read_vector<Width>(map + max(pixel[i], 0) * step, pixel[i] >= 0);
#pragma unroll
    for (int i = 0; i < 4 * Width; i++) sums[i % Width] += weight[i / Width] * raw[i / Width].at[i % Width];
  }
};
