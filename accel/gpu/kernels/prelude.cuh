// The prelude comes before every kernel source, which therefore needs no headers.

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define INFINITY __int_as_float(0x7f800000)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

struct half;
struct bfloat16;

// Instructions: all inline PTX is in this section.

INLINE float half_bits_to_float(uint16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// pack rounds two floats to a pair of 16-bit Ts, with low in the low bits.
template <class T> INLINE uint32 pack(float low, float high) {
  uint32 pair;
  if constexpr (same<T, half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// to_tf32 rounds an operand of mma<float>.
INLINE uint32 to_tf32(float value) {
  uint32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// larger and smaller return NaN if either argument is NaN, unlike fmaxf and fminf.
INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// fast_exp2 is within two units in the last place, and flushes tiny results to zero.
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// mma adds a·b to d across a warp, in PTX's fragment layouts: m16n8k16 for half and
// bfloat16, and m16n8k8 on tf32 operands for float.
template <class T> INLINE void mma(float (&d)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define MMA(shape, type)                                                                      \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                         \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                       \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, half>) MMA("m16n8k16", "f16");
  else if constexpr (same<T, bfloat16>) MMA("m16n8k16", "bf16");
  else MMA("m16n8k8", "tf32");
#undef MMA
}

// This mma is m16n8k32, exactly, with int8 or uint8 in a and int8 in b. Byte for byte, its fragments lie as those of half.
template <class T> INLINE void mma(int (&d)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define MMA(type)                                                                             \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 "                                \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                       \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, int8>) MMA("s8");
  else MMA("u8");
#undef MMA
}

INLINE uint32 shared_address(const void* p) { return uint32(__cvta_generic_to_shared(p)); }

// load_matrices reads four 8×8 matrices of 16-bit elements from shared memory across a
// warp. Lane i gives row i%8 of matrix i/8.
template <bool Transposed = false> INLINE void load_matrices(uint32 (&m)[4], const void* row) {
#define LDMATRIX(suffix)                                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                               \
               : "r"(shared_address(row))                                                     \
               : "memory")
  if constexpr (Transposed) LDMATRIX(".trans");
  else LDMATRIX("");
#undef LDMATRIX
}

// copy_async starts to copy 16 aligned bytes to shared memory, or to zero them unless present.
INLINE void copy_async(void* shared, const void* global, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global), "r"(present ? 16 : 0) : "memory");
}

// commit_copies closes a group of this thread's copies.
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// await_copies waits until at most Pending of this thread's groups are unfinished.
template <int Pending> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

// Hopper's group products: four warps multiply 64 rows by Columns rows, both in shared memory.
// A row is 128 bytes of 16-bit elements whose 16-byte chunks are swizzled by chunk ^ row % 8,
// and a tile starts on a multiple of 1024 bytes.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_group_products = true;
#else
constexpr bool has_group_products = false;
#endif

// publish_shared lets group products see this thread's writes, after the next barrier.
INLINE void publish_shared() {
  if constexpr (has_group_products) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// start_group_product adds the product of two tiles to d, which lies as Columns/8 results of mma
// for each warp's 16 rows. Leave d alone until await_group_product.
template <class T, int Columns> INLINE void start_group_product(float (&d)[Columns / 8][4], const void* left, const void* right) {
  auto describe = [](const void* tile) { return uint64(shared_address(tile) % (1 << 18) / 16) | 1ull << 16 | 64ull << 32 | 1ull << 62; };
#define SUMS1(j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
#define SUMS2(j) SUMS1(j), SUMS1(j + 1)
#define SUMS4(j) SUMS2(j), SUMS2(j + 2)
#define SUMS8(j) SUMS4(j), SUMS4(j + 4)
#define SUMS16(j) SUMS8(j), SUMS8(j + 8)
#define FIRST2 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FIRST4 FIRST2 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST8 FIRST4 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST16 FIRST8 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                       ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA(type, n, groups, tiles)                                                         \
  if constexpr (Columns == n)                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" FIRST##groups "}, " tiles ", 1, 1, 1, 0, 0;" \
                 : SUMS##groups(0) : "l"(describe(left) + step), "l"(describe(right) + step) : "memory")
#define WGMMAS(type) WGMMA(type, 16, 2, "%8, %9"); WGMMA(type, 32, 4, "%16, %17"); WGMMA(type, 64, 8, "%32, %33"); WGMMA(type, 128, 16, "%64, %65")
  if constexpr (has_group_products) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < 8; step += 2) {
      if constexpr (same<T, half>) { WGMMAS("f16"); } else { WGMMAS("bf16"); }
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
}

template <int Groups> INLINE void await_group_product(float (&d)[Groups][4]) {
  if constexpr (has_group_products) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int j = 0; j < Groups; j++) asm volatile("" : SUMS1(j)::"memory"); // so that no read of d moves up
}

// dynamic_shared is the memory that Grid.Shared asks for.
template <class T> INLINE T* dynamic_shared() {
  extern __shared__ __align__(1024) uint8 dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// Storage types: they convert to float by themselves, and from it on request.

struct half {
  uint16 bits;
  half() = default;
  INLINE explicit half(float value) : bits(uint16(pack<half>(value, 0))) {}
  INLINE operator float() const { return half_bits_to_float(bits); }
};

struct bfloat16 {
  uint16 bits;
  bfloat16() = default;
  INLINE explicit bfloat16(float value) : bits(uint16(pack<bfloat16>(value, 0))) {}
  INLINE operator float() const { return __uint_as_float(uint32(bits) << 16); }
};

template <class T> constexpr bool narrow = same<T, half> || same<T, bfloat16>;

// Vector is N elements that move in as few instructions as possible.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

// Word is the built-in type that moves a Vector's bytes. The compiler splits up copies of other structs.
template <int Bytes> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = uint32; };
template <> struct Word<2> { using Type = uint16; };
template <> struct Word<1> { using Type = uint8; };

// read_vector reads N elements. N is a power of two, and from is aligned as their Vector. Unless
// wanted, it gives zeros but still reads, since a branch would keep several reads from overlapping.
template <int N, class T> INLINE Vector<T, N> read_vector(const T* from, bool wanted = true) {
  using W = typename Word<sizeof(T) * N>::Type;
  Vector<T, N> raw;
#pragma unroll
  for (int i = 0; i < sizeof(raw) / sizeof(W); i++) {
    W word = reinterpret_cast<const W*>(from)[i];
    if constexpr (sizeof(W) == 16) word.z &= -uint32(wanted), word.w &= -uint32(wanted);
    if constexpr (sizeof(W) >= 8) word.x &= -uint32(wanted), word.y &= -uint32(wanted);
    else word &= -uint32(wanted);
    memcpy(reinterpret_cast<W*>(&raw) + i, &word, sizeof(W));
  }
  return raw;
}

template <class T, int N> INLINE void write_vector(void* to, const Vector<T, N>& raw) {
  using W = typename Word<sizeof(raw)>::Type;
#pragma unroll
  for (int i = 0; i < sizeof(raw) / sizeof(W); i++) {
    W word;
    memcpy(&word, reinterpret_cast<const W*>(&raw) + i, sizeof(W));
    static_cast<W*>(to)[i] = word;
  }
}

// load reads and converts N elements, aligned as for read_vector.
template <int N, class V, class T> INLINE void load(V (&values)[N], const T* from) {
  Vector<T, N> raw = read_vector<N>(from);
#pragma unroll
  for (int i = 0; i < N; i++) values[i] = V(raw.at[i]);
}

// store converts and writes N elements, aligned as for load.
template <int N, class V, class T> INLINE void store(T* to, const V (&values)[N]) {
  if constexpr (narrow<T> && same<V, float> && N > 1) {
    Vector<uint32, N / 2> raw;
#pragma unroll
    for (int i = 0; i < N / 2; i++) raw.at[i] = pack<T>(values[2 * i], values[2 * i + 1]);
    write_vector(to, raw);
  } else {
    Vector<T, N> raw;
#pragma unroll
    for (int i = 0; i < N; i++) raw.at[i] = T(values[i]);
    write_vector(to, raw);
  }
}

// clamp keeps NaN, as an epilogue must.
INLINE float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }

// nearest_level rounds a number of steps to a whole one, with ties to even. NaN becomes low.
INLINE float nearest_level(float steps, float low, float high) { return rintf(fminf(fmaxf(steps, low), high)); }

// Extent is the true length of an axis. Reading it may cost a load: keep it in an int.
struct Extent {
  int* count;
  int factor, capacity;

  INLINE operator int() const { return count ? int(min(int64(*count) * factor, int64(capacity))) : capacity; }
  // set reports how long an output needs to be, even beyond the capacity. One thread calls it.
  INLINE void set(int needed) const {
    if (count) *count = needed;
  }
};

// Fault reports bad data.
struct Fault {
  uint64* word;
  uint64 site;

  INLINE void raise(int64 detail) const {
    const int64 limit = 1ll << 47;
    atomicMin(word, site << 48 | uint64(max(min(detail, limit - 1), -limit) + limit));
  }
};

// thread_index numbers the threads of a one-dimensional grid.
INLINE uint32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

constexpr uint32 whole_warp = 0xffffffff;

// warp_reduce combines aligned groups of Lanes lanes in a fixed order. All 32 lanes call it
// and get their group's result.
template <int Lanes = 32, class T, class Combine> INLINE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int gap = Lanes / 2; gap > 0; gap /= 2) value = combine(value, __shfl_xor_sync(whole_warp, value, gap));
  return value;
}

template <int Lanes = 32, class T> INLINE T warp_sum(T value) {
  return warp_reduce<Lanes>(value, [](T a, T b) { return a + b; });
}

template <int Lanes = 32> INLINE float warp_max(float value) {
  return warp_reduce<Lanes>(value, [](float a, float b) { return larger(a, b); });
}

// team_reduce is warp_reduce for a team that is part of a warp or, above 32, the whole block.
template <int Team, class T, class Combine> INLINE T team_reduce(T value, Combine combine) {
  value = warp_reduce<(Team < 32 ? Team : 32)>(value, combine);
  if constexpr (Team > 32) {
    __shared__ T partial[Team / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = warp_reduce<Team / 32>(partial[threadIdx.x % (Team / 32)], combine);
  }
  return value;
}

// block_scan returns the sum of the values of the threads before this one, and sets total
// to the block's. Every thread of a block of whole warps calls it.
INLINE int block_scan(int value, int& total) {
  __shared__ int sums[32];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, through = value;
#pragma unroll
  for (int gap = 1; gap < 32; gap *= 2) {
    int other = __shfl_up_sync(whole_warp, through, gap);
    if (lane >= gap) through += other;
  }
  __syncthreads();
  if (lane == 31) sums[warp] = through;
  __syncthreads();
  int sum = lane < blockDim.x / 32 ? sums[lane] : 0;
  total = warp_sum(sum);
  return warp_sum(lane < warp ? sum : 0) + through - value;
}

// grid_scan is block_scan across the blocks of a grid, given every block's total from an earlier
// launch. It sets through to the sum up to the end of this block.
INLINE int grid_scan(int value, const int* totals, int& through) {
  int earlier = 0, before;
  for (int block = threadIdx.x; block < blockIdx.x; block += blockDim.x) earlier += totals[block];
  block_scan(earlier, before);
  int own = block_scan(value, through);
  through += before;
  return before + own;
}
