// Strides are of the batch, the channels, the rows and the columns.
struct Strides {
  int item, channel, row, column;
  INLINE int at(int n, int c, int y, int x) const { return n * item + c * channel + y * row + x * column; }
};

struct Sampling {
  int batch, in[2], out[2], stride[2], padding[2], dilation[2], pixel_step;
  Strides offset, mask;
};

// A team of Lanes threads samples one tap of one output pixel for the channels of one deformable
// group. Both the image and the patches are channels-last.
template <class T, class Mask, class Out, int Channels, int Groups, int DeformGroups, int KernelHeight, int KernelWidth, int Width, int Lanes>
__global__ void __launch_bounds__(256) sample_patches(Out* out, const T* image, const float* offset, const Mask* mask, Sampling s) {
  constexpr uint32 taps = KernelHeight * KernelWidth, steered = Channels / DeformGroups, grouped = Channels / Groups;
  const uint32 team = thread_index() / Lanes, steer = team % (DeformGroups * taps), tap = steer % taps, pixel = team / (DeformGroups * taps);
  const uint32 line = pixel / s.out[1], column = pixel - line * s.out[1], n = line / s.out[0], row = line - n * s.out[0];
  if (n >= s.batch) return;
  offset += s.offset.at(n, 2 * steer, row, column);
  float y = int(row * s.stride[0] + tap / KernelWidth * s.dilation[0]) - s.padding[0] + offset[0];
  float x = int(column * s.stride[1] + tap % KernelWidth * s.dilation[1]) - s.padding[1] + offset[s.offset.channel];
  const Corners corners(x, y, s.in[0], s.in[1], mask[s.mask.at(n, steer, row, column)]);
  image += n * s.in[0] * s.in[1] * s.pixel_step;
  out += pixel * (Channels * taps) + tap * grouped;
#pragma unroll 4
  for (uint32 at = 0; at < steered; at += Lanes * Width) {
    uint32 channel = steer / taps * steered + at + thread_index() % Lanes * Width;
    float values[Width] = {};
    corners.blend(values, image + channel, s.pixel_step);
    store(out + channel / grouped * (grouped * taps) + channel % grouped, values);
  }
}
