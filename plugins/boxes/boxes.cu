// Each operator marks the boxes that it keeps, and list_kept then lists those.

struct Row {
  float center[3], size[3], yaw, velocity[2], score, label;
};

enum Verdict { dropped, kept, undecided };

struct Decoding {
  float origin[2], cell[2], limit[3], min_score;
  int classes, width_first;
};

__global__ void decode(Row* boxes, int* verdicts, const float* codes, int step, const float* scores, const int64* labels, Extent count,
                       const float* min_yaw_norm, Decoding s, Fault fault) {
  const int i = thread_index();
  if (i >= count) return;
  bool valid = labels[i] >= 0 && labels[i] < s.classes && isfinite(scores[i]);
  float c[10];
#pragma unroll
  for (int k = 0; k < 10; k++) c[k] = codes[k * step + i], valid &= isfinite(c[k]);
  if (!valid) fault.raise(i);
  Row box = {{s.origin[0] + c[0] * s.cell[0], s.origin[1] + c[1] * s.cell[1], c[2]},
             {expf(s.width_first ? c[4] : c[3]), expf(s.width_first ? c[3] : c[4]), expf(c[5])},
             s.width_first ? atan2f(-c[7], -c[6]) : atan2f(c[6], c[7]), {c[8], c[9]}, scores[i], float(labels[i])};
  valid = valid && box.score >= s.min_score && hypot(double(c[6]), double(c[7])) >= min_yaw_norm[labels[i]];
#pragma unroll
  for (int axis = 0; axis < 3; axis++) valid &= fabsf(box.center[axis]) <= s.limit[axis] && isfinite(box.size[axis]);
  boxes[i] = box, verdicts[i] = valid;
}

// list_kept gives each box a warp, which counts those that go before it.
template <bool ByScore> __global__ void list_kept(Row* out, Extent listed, const Row* boxes, const int* verdicts, Extent count) {
  const int i = thread_index() / 32, all = count;
  if (i > 0 && (i >= all || verdicts[i] != kept)) return;
  int place = 0, total = 0;
  for (int j = threadIdx.x % 32; j < all; j += 32) {
    if (verdicts[j] == kept) total++, place += ByScore && boxes[j].score != boxes[i].score ? boxes[j].score > boxes[i].score : j < i;
  }
  place = warp_sum(place), total = warp_sum(total);
  if (threadIdx.x % 32 != 0) return;
  if (i == 0) listed.set(total);
  if (i < all && verdicts[i] == kept && place < listed.capacity) out[place] = boxes[i];
}

INLINE float squared_gap(const Row& a, const Row& b) {
  float dx = a.center[0] - b.center[0], dy = a.center[1] - b.center[1];
  return __fmul_rn(dx, dx) + __fmul_rn(dy, dy);
}

// judge_circles is one block. In each round a box is settled once all earlier ones near it are.
// Verdicts never change, so it does not matter when a warp sees those of the others.
__global__ void __launch_bounds__(1024) judge_circles(volatile int* verdicts, const Row* boxes, Extent count, float radius) {
  const int all = count, lane = threadIdx.x % 32;
  for (int i = threadIdx.x; i < all; i += blockDim.x) verdicts[i] = undecided;
  for (bool waiting = true; __syncthreads_or(waiting);) {
    waiting = false;
    for (int i = threadIdx.x / 32; i < all; i += blockDim.x / 32) {
      if (verdicts[i] != undecided) continue;
      int seen = 0;
      for (int j = lane; j < i; j += 32) {
        if (squared_gap(boxes[i], boxes[j]) < radius * radius) seen |= verdicts[j];
      }
      seen = __reduce_or_sync(whole_warp, seen);
      if (lane == 0 && seen != undecided) verdicts[i] = seen & kept ? dropped : kept;
      waiting |= seen == undecided;
    }
  }
}

// overlap is IoU. In b's own axes, its sides are four limits on the coordinates of a's outline.
INLINE double overlap(const Row& a, const Row& b) {
  float apart = (a.size[0] + a.size[1] + b.size[0] + b.size[1]) / 2;
  if (squared_gap(a, b) > apart * apart) return 0;
  double sine, cosine, corners[2][20][2], dx = double(a.center[0]) - b.center[0], dy = double(a.center[1]) - b.center[1];
  sincos(double(b.yaw), &sine, &cosine);
  double x = dx * cosine + dy * sine, y = dy * cosine - dx * sine, shared = 0;
  sincos(double(a.yaw) - b.yaw, &sine, &cosine);
  int count = 4;
  for (int i = 0; i < count; i++) {
    double along = (i % 3 == 0 ? 0.5 : -0.5) * a.size[0], across = (i < 2 ? 0.5 : -0.5) * a.size[1];
    corners[0][i][0] = x + along * cosine - across * sine, corners[0][i][1] = y + along * sine + across * cosine;
  }
  for (int side = 0; side < 4; side++) {
    int axis = side / 2, left = 0;
    double sign = side % 2 ? -1 : 1, limit = b.size[axis] / 2.0, (*part)[2] = corners[1 - side % 2];
    for (int i = 0; i < count; i++) {
      const double *from = corners[side % 2][i], *to = corners[side % 2][(i + 1) % count];
      double here = limit - sign * from[axis], there = limit - sign * to[axis];
      if (here >= 0) part[left][0] = from[0], part[left++][1] = from[1];
      if (here * there >= 0 || isnan(here * there)) continue;
      double t = here / (here - there);
      part[left][0] = from[0] + t * (to[0] - from[0]), part[left++][1] = from[1] + t * (to[1] - from[1]);
    }
    count = left;
  }
  for (int i = 0; i < count; i++) shared += (corners[0][i][0] * corners[0][(i + 1) % count][1] - corners[0][(i + 1) % count][0] * corners[0][i][1]) / 2;
  return shared <= 0 ? 0 : fmin(shared / (double(a.size[0]) * a.size[1] + double(b.size[0]) * b.size[1] - shared), 1.0);
}

// judge_overlaps gives each box a warp. As a template it is compiled only where it is used.
template <int = 0> __global__ void judge_overlaps(int* verdicts, const Row* boxes, Extent count, float threshold, float reach, const int* groups, int classes) {
  const int i = thread_index() / 32;
  if (i >= count) return;
  auto group = [&](const Row& box) { return box.label >= 0 && box.label < classes ? groups[int(box.label)] : 0; };
  bool beaten = false;
  for (int j = threadIdx.x % 32; j < i && !beaten; j += 32) {
    beaten = squared_gap(boxes[i], boxes[j]) <= reach * reach && group(boxes[i]) == group(boxes[j]) && overlap(boxes[i], boxes[j]) > threshold;
  }
  beaten = __any_sync(whole_warp, beaten);
  if (threadIdx.x % 32 == 0) verdicts[i] = beaten ? dropped : kept;
}
