// TopK. An element's key is its rank among values above its inverted position, so keys are
// distinct and never 0, the greatest is the best, and of equal values the first wins.

template <class T> INLINE uint32 rank_of(T value) {
  if constexpr (same<T, uint32>) {
    return value;
  } else if constexpr (same<T, float> || narrow<T>) {
    float x = value;
    uint32 bits = x == 0 ? 0 : __float_as_uint(x);
    return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
  } else {
    return uint32(int(value)) ^ 1u << 31;
  }
}

constexpr int select_threads = 1024, keys_per_thread = 8, keys_per_block = select_threads * keys_per_thread;

// select_best writes the k greatest keys of a block's part of a line, in any order, and 0
// where there are fewer. It reads values in the first round, and keys in later ones.
template <class T>
__global__ void __launch_bounds__(select_threads) select_best(uint64* out, const T* in, int length, int k, int largest) {
  __shared__ int histogram[256], digit, wanted, tied, taken;
  const int parts = (length + keys_per_block - 1) / keys_per_block, line = blockIdx.x / parts;
  uint64 keys[keys_per_thread];
#pragma unroll
  for (int e = 0; e < keys_per_thread; e++) {
    int at = blockIdx.x % parts * keys_per_block + e * select_threads + threadIdx.x;
    if (at >= length) keys[e] = 0;
    else if constexpr (same<T, uint64>) keys[e] = in[line * length + at];
    else keys[e] = uint64(rank_of(in[line * length + at]) ^ (largest ? 0 : ~0u)) << 32 | ~uint32(at);
  }
  // Find the k-th greatest key a byte at a time, until all that share the bytes so far are wanted.
  uint64 least = 0;
  if (threadIdx.x == 0) wanted = k, taken = 0;
  for (int shift = 56; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) histogram[threadIdx.x] = 0;
    __syncthreads();
    const int still = wanted;
#pragma unroll
    for (int e = 0; e < keys_per_thread; e++) {
      if ((keys[e] ^ least) >> shift < 256) atomicAdd(&histogram[keys[e] >> shift & 255], 1);
    }
    __syncthreads();
    int total, count = threadIdx.x < 256 ? histogram[255 - threadIdx.x] : 0, above = block_scan(count, total);
    if (above < still && still <= above + count) digit = 255 - threadIdx.x, wanted = still - above, tied = count;
    __syncthreads();
    least |= uint64(digit) << shift;
    if (tied == wanted) break;
  }
  out += blockIdx.x * k;
#pragma unroll
  for (int e = 0; e < keys_per_thread; e++) {
    if (keys[e] >= least && keys[e] != 0) out[atomicAdd(&taken, 1)] = keys[e];
  }
  __syncthreads();
  for (int i = taken + threadIdx.x; i < k; i += select_threads) out[i] = 0;
}

// place_best gives each of a line's k keys a warp, which counts the greater ones.
template <class T, class Out>
__global__ void place_best(Out* values, int64* positions, const uint64* keys, const T* in, int lines, int length, int k) {
  const int index = thread_index() / 32, line = index / k;
  if (line >= lines) return;
  const uint64 key = keys[index];
  int place = 0;
  for (int i = threadIdx.x % 32; i < k; i += 32) place += keys[line * k + i] > key;
  place = line * k + warp_sum(place);
  if (threadIdx.x % 32 != 0) return;
  if (values) values[place] = Out(in[line * length + ~uint32(key)]);
  if (positions) positions[place] = ~uint32(key);
}

// NonZero. Each block counts its stretch, and then lists it after those of the blocks before.

constexpr int list_threads = 256, list_turns = 16;

template <class T> INLINE uint32 nonzero_bits(const T* in, int size) {
  uint32 bits = 0, first = thread_index() * list_turns;
  for (int e = 0; e < list_turns && first + e < size; e++) bits |= uint32(in[first + e] != 0) << e;
  return bits;
}

template <class T> __global__ void count_nonzero(int* counts, const T* in, Extent size) {
  int total;
  block_scan(__popc(nonzero_bits(in, size)), total);
  if (threadIdx.x == 0) counts[blockIdx.x] = total;
}

template <class T, int Rank> __global__ void list_nonzero(int64* out, Extent found, const int* counts, const T* in, Extent size, Vector<int, 16> shape) {
  int before = 0, own;
  for (int i = threadIdx.x; i < blockIdx.x; i += list_threads) before += counts[i];
  block_scan(before, before);
  uint32 bits = nonzero_bits(in, size);
  int at = before + block_scan(__popc(bits), own);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) found.set(before + own);
  for (; bits != 0 && at < found.capacity; bits &= bits - 1, at++) {
    int position = thread_index() * list_turns + __ffs(bits) - 1;
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; axis--) out[axis * found.capacity + at] = position % shape.at[axis], position /= shape.at[axis];
  }
}
