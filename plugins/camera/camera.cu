struct Format {
  int row_step, pixel_step, channels[3];
};

struct Tap {
  int near, far;
  float weight;
};

struct Preparing {
  int source[2], filled[2], size[2]; // the rows, then the columns
  float mean[3], deviation[3];
};

// Pictures is the few that one launch prepares.
struct Pictures {
  const uint8* bytes[8];
  Extent sizes[8];
};

template <class Out, bool FixedPoint>
__global__ void prepare(Out* out, const Format* formats, const __grid_constant__ Pictures pictures, const Tap* row_taps, const Tap* column_taps, Preparing s, Fault fault) {
  const int area = s.size[0] * s.size[1], row = thread_index() / s.size[1], column = thread_index() - row * s.size[1];
  if (row >= s.size[0]) return;
  const Format f = formats[blockIdx.y];
  bool valid = f.pixel_step <= 4 && f.row_step >= int64(s.source[1]) * f.pixel_step &&
               int64(s.source[0] - 1) * f.row_step + s.source[1] * f.pixel_step <= int(pictures.sizes[blockIdx.y]);
  for (int offset : f.channels) valid &= offset >= 0 && offset < f.pixel_step;
  if (!valid && thread_index() == 0) fault.raise(blockIdx.y);
  float values[3] = {};
  if (valid && row < s.filled[0] && column < s.filled[1]) {
    const Tap x = column_taps[column], y = row_taps[row];
#pragma unroll
    for (int k = 0; k < 3; k++) {
      auto at = [&](int across, int down) { return int(pictures.bytes[blockIdx.y][down * f.row_step + across * f.pixel_step + f.channels[k]]); };
      int a = at(x.near, y.near), b = at(x.far, y.near), c = at(x.near, y.far), d = at(x.far, y.far);
      if constexpr (FixedPoint) {
        int one = 1 << 11, wx = __float2int_rn(x.weight * one), wy = __float2int_rn(y.weight * one);
        int upper = (a * (one - wx) + b * wx) >> 4, lower = (c * (one - wx) + d * wx) >> 4;
        values[k] = ((upper * (one - wy) >> 16) + (lower * wy >> 16) + 2) >> 2;
      } else {
        float upper = a + (b - a) * x.weight, lower = c + (d - c) * x.weight;
        values[k] = upper + (lower - upper) * y.weight;
      }
      values[k] = (values[k] - s.mean[k]) / s.deviation[k];
    }
  }
#pragma unroll
  for (int k = 0; k < 3; k++) out[(blockIdx.y * 3 + k) * area + thread_index()] = Out(values[k]);
}

// project rounds every product, as the CPU does, so that a point lands on the same pixel.
INLINE float project(const float* row, const float* p) { return __fmul_rn(row[0], p[0]) + __fmul_rn(row[1], p[1]) + __fmul_rn(row[2], p[2]) + row[3]; }

INLINE float depth_of(const float* matrix, const float* p) { return clamp(project(matrix + 8, p), 1e-5f, 1e5f); }

struct Drawing {
  int width, height;
  float scale[2], origin[2];
};

// claim_pixels gives each pixel the last point that lands on it.
__global__ void claim_pixels(int* owners, const float* points, Extent count, int fields, const float* matrices, Drawing s) {
  const int point = thread_index();
  if (point >= count) return;
  const float *p = points + point * fields, *matrix = matrices + blockIdx.y * 16, depth = depth_of(matrix, p);
  float u = __fmul_rn(project(matrix, p) / depth, s.scale[0]) - s.origin[0], v = __fmul_rn(project(matrix + 4, p) / depth, s.scale[1]) - s.origin[1];
  if (u >= 0 && u < s.width && v >= 0 && v < s.height) atomicMax(owners + (blockIdx.y * s.height + int(v)) * s.width + int(u), point);
}

__global__ void draw_depths(float* out, const int* owners, int area, const float* points, int fields, const float* matrices) {
  if (thread_index() >= area) return;
  const int pixel = blockIdx.y * area + thread_index();
  out[pixel] = owners[pixel] < 0 ? 0 : depth_of(matrices + blockIdx.y * 16, points + owners[pixel] * fields);
}
