// The taps of GridSample along one axis.

enum Padding { zeros, border, reflection };

template <Padding Mode, bool AlignCorners> INLINE float fold(float x, int extent) {
  float last = extent - 1, margin = AlignCorners ? 0 : 0.5f, period = 2 * (last + 2 * margin);
  if (Mode == reflection && period > 0) {
    float rest = fmodf(fabsf(x + margin), period);
    x = smaller(rest, period - rest) - margin;
  }
  return Mode == zeros ? x : clamp(x, 0, last);
}

// Taps are 1 for nearest, 2 for linear and 4 for cubic. A tap outside the input has position -1.
template <int Count, Padding Mode, bool AlignCorners, bool TiesAway> struct Taps {
  int position[Count];
  float weight[Count];

  INLINE Taps(float coordinate, int extent) {
    float x = AlignCorners ? (coordinate + 1) / 2 * (extent - 1) : ((coordinate + 1) * extent - 1) / 2;
    float inside = fold<Mode, AlignCorners>(x, extent);
    float first = Count == 1 ? (TiesAway ? roundf(inside) : rintf(inside)) : floorf(x) - (Count / 2 - 1);
    EACH(Count) {
      constexpr float a = -0.75f;
      float d = fabsf(e - (Count / 2 - 1) - (x - floorf(x))), at = fold<Mode, AlignCorners>(first + e, extent);
      if (Count == 1 || isinf(x)) weight[e] = 1.f / Count;
      else if (Count == 2) weight[e] = 1 - d;
      else weight[e] = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
      position[e] = at >= 0 && at < extent ? int(at) : -1;
    }
  }
};
