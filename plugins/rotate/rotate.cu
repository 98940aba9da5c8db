// Strides are of the channels, the rows and the columns.
struct Strides {
  int channel, row, column;
};

// A thread has Width channels of one pixel. The pixels of in lie evenly, row after row.
template <class T, class Out, int Width, bool Nearest, bool ChannelsLast>
__global__ void rotate(Out* out, const T* in, const float* degrees, const float* centre, int channels, int height, int width, Strides to, Strides from) {
  __shared__ float sine, cosine;
  if (threadIdx.x == 0) {
    double angle = *degrees * float(3.14159265358979323846 / 180);
    sine = sin(angle), cosine = cos(angle);
  }
  __syncthreads();
  const int lanes = channels / Width, area = height * width, index = thread_index();
  if (index >= lanes * area) return;
  const int channel = (ChannelsLast ? index % lanes : index / area) * Width, pixel = ChannelsLast ? index / lanes : index % area;
  // Every product is rounded, as on the CPU, so that both pick the same pixels.
  float pivot_x = centre[0] - 0.5f, pivot_y = centre[1] - 0.5f, u = pixel % width - pivot_x, v = pixel / width - pivot_y;
  float x = __fmul_rn(u, cosine) - __fmul_rn(v, sine) + pivot_x, y = __fmul_rn(u, sine) + __fmul_rn(v, cosine) + pivot_y, values[Width] = {};
  in += channel * from.channel;
  if constexpr (!Nearest) {
    Corners(x, y, height, width, 1).blend(values, in, from.column);
  } else if (x > -0.5f && x < width - 0.5f && y > -0.5f && y < height - 0.5f) {
    load(values, in + (int(roundf(y)) * width + int(roundf(x))) * from.column);
  }
  store(out + channel * to.channel + pixel / width * to.row + pixel % width * to.column, values);
}
