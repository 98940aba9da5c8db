// What generated functions call beyond the prelude. Each matches its reference kernel.

template <class T> constexpr bool floating = same<T, float> || same<T, double>;

template <class T> INLINE T maximum(T a, T b) {
  if constexpr (same<T, float>) return larger(a, b);
  else return a > b || a != a ? a : b;
}

template <class T> INLINE T minimum(T a, T b) {
  if constexpr (same<T, float>) return smaller(a, b);
  else return a < b || a != a ? a : b;
}

template <class T> INLINE T magnitude(T x) {
  if constexpr (floating<T>) return fabs(x);
  else return x < 0 ? -x : x;
}

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <class T> INLINE T softplus(T x) { return maximum(x, T(0)) + log1p(exp(-fabs(x))); }
template <class T> INLINE T elu(T x, float alpha) { return x > 0 ? x : alpha * expm1(x); }
template <class T> INLINE T unit_clamp(T x) { return minimum(maximum(x, T(0)), T(1)); }

template <class T> INLINE T remainder_of(T a, T b) {
  if constexpr (floating<T>) return fmod(a, b);
  else return a % b;
}

template <class T> INLINE T modulo(T a, T b) {
  T rest = remainder_of(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// nonzero guards an integer division.
template <class T> INLINE T nonzero(T divisor, Fault fault) {
  if (divisor == 0) fault.raise(0);
  return divisor == 0 ? T(1) : divisor;
}

template <class T, class E> INLINE T power(T base, E exponent) {
  if constexpr (same<T, float> && same<E, float>) {
    return exponent == 2 ? base * base : powf(base, exponent);
  } else if constexpr (floating<T>) {
    return T(pow(double(base), double(exponent)));
  } else if constexpr (floating<E>) {
    return T(int64(rint(pow(double(base), double(exponent)) * 1024) / 1024)); // pow may fall just short of a whole number
  } else {
    if (exponent < 0) {
      if (base != 1 && base + 1 != 0) return 0;
      exponent &= 1;
    }
    uint64 result = 1;
    for (uint64 square = base; exponent > 0; exponent /= 2, square *= square) result *= exponent & 1 ? square : 1;
    return T(result);
  }
}

// cast truncates a float on its way to an integer, which then wraps.
template <class To, class From> INLINE To cast(From x) {
  if constexpr (floating<From> && !floating<To> && !same<To, bool> && !same<To, uint64>) return To(int64(x));
  else return To(x);
}

// checked counts a negative index from the end. One that is out of range is reported, and becomes 0.
INLINE int checked(int64 index, int extent, Fault fault) {
  if (index >= -int64(extent) && index < extent) return int(index < 0 ? index + extent : index);
  fault.raise(index);
  return 0;
}

// first_tap and end_tap bound the taps k for which 0 ≤ origin + k·step < limit.
INLINE int first_tap(int origin, int step) { return origin < 0 ? (step - 1 - origin) / step : 0; }
INLINE int end_tap(int origin, int step, int taps, int limit) { return min(taps, max(limit - origin + step - 1, 0) / step); }

// product is never fused with a later sum, so a chain rounds as its separate nodes would.
template <class T> INLINE T product(T a, T b) {
  if constexpr (same<T, float>) return __fmul_rn(a, b);
  else return a * b;
}

#define EACH(count) _Pragma("unroll") for (int e = 0; e < count; e++)
