// Strides are of the batch, the channels, the rows and the columns.
struct Strides {
  int item, channel, row, column;
  INLINE int at(int n, int c, int y, int x) const { return n * item + c * channel + y * row + x * column; }
};

struct Sampling {
  int in[2], out[2], stride[2], padding[2], dilation[2];
  Strides offset, mask;
};

// Deformed is a gpu.Sampler. Each run of Steered channels is a deformable group.
template <class Mask, int Steered, int KernelHeight, int KernelWidth> struct Deformed {
  static constexpr int steered = Steered, taps = KernelHeight * KernelWidth;
  using Spot = Corners;
  const float* offset;
  const Mask* mask;
  Sampling s;

  INLINE Corners spot(uint32 pixel, uint32 tap, uint32 group) const {
    const uint32 line = pixel / s.out[1], column = pixel - line * s.out[1], n = line / s.out[0], row = line - n * s.out[0], steer = group * taps + tap;
    const float* moved = offset + s.offset.at(n, 2 * steer, row, column);
    float y = int(row * s.stride[0] + tap / KernelWidth * s.dilation[0]) - s.padding[0] + moved[0];
    float x = int(column * s.stride[1] + tap % KernelWidth * s.dilation[1]) - s.padding[1] + moved[s.offset.channel];
    Corners corners(x, y, s.in[0], s.in[1], mask[s.mask.at(n, steer, row, column)]);
#pragma unroll
    for (int& at : corners.pixel) at += at < 0 ? 0 : n * s.in[0] * s.in[1];
    return corners;
  }
};

// A team of Lanes threads samples one tap of one output pixel for the channels of one deformable
// group. Both the image and the patches are channels-last.
template <class T, class Out, class Sampler, int Channels, int Groups, int Width, int Lanes>
__global__ void __launch_bounds__(256) sample_patches(Out* out, const T* image, Sampler sampler, int pixels) {
  constexpr uint32 taps = Sampler::taps, steered = Sampler::steered, steers = Channels / steered * taps, grouped = Channels / Groups;
  const uint32 team = thread_index() / Lanes, pixel = team / steers, group = team % steers / taps, tap = team % taps;
  if (pixel >= pixels) return;
  const Corners corners = sampler.spot(pixel, tap, group);
  out += pixel * (Channels * taps) + tap * grouped;
#pragma unroll 4
  for (uint32 at = 0; at < steered; at += Lanes * Width) {
    uint32 channel = group * steered + at + thread_index() % Lanes * Width;
    float values[Width] = {};
    corners.blend(values, image + channel, Channels);
    store(out + channel / grouped * (grouped * taps) + channel % grouped, values);
  }
}
