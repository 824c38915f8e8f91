// Σᵢ wᵢ uᵢuᵢᵀ with u = (1, z), in one pass.
//
// A persistent block takes every gridDim.x-th stage of rows. The next stage's packs wait in
// registers while the last is multiplied, and are shifted and weighted once, on their way to shared
// memory. A thread holds 2 × 2 packs of sums, and four neighbours a square of 4 × 4 packs, so that
// pairs of lanes read the same address. Only squares of the lower triangle are computed. The 1 is
// not in the tile: the thread that loads a pack adds it up.
//
// Sums go to float64 after each run of stages. Blocks write parts, which are added in order. There
// are no atomics, so results repeat exactly on one model of GPU.
#pragma once

#include "cuda/narrow.cuh"

namespace stablefit::cuda {

constexpr int kMostPacks = 64;  // in a row

template <class T, int Packs, int Threads>
struct Tiling {
  static constexpr int kPacks = Packs, kThreads = Threads;
  static constexpr int kResident = 2;  // blocks on a multiprocessor. With more, the sums spill
  static constexpr int kPack = Pack<T>::kSize, kSide = 2 * kPack, kLoads = 4, kRun = 128;
  static constexpr int kTeam = 4 * (Packs / 4) * (Packs / 4 + 1) / 2;  // threads for a triangle
  // A small triangle has several teams, which share out the rows. A large one has several blocks.
  static constexpr int kTeams = Threads < kTeam ? 1 : Threads / kTeam;
  static constexpr int kBlocks = (kTeam + Threads - 1) / Threads;
  static constexpr int kStep = Threads / Packs, kRows = kLoads * kStep;
  static_assert(Threads % Packs == 0 && kRows % kTeams == 0);
  // A part holds the products, sum by sum for the threads of a team, then Σ w z, then Σ w.
  static constexpr int kProducts = kSide * kSide * kTeam, kSize = kProducts + Packs * kPack + 1;

  // A thread's first pack on each side. Its second is Packs / 2 further on.
  __device__ static void corner(int member, int& down, int& across) {
    narrow::Layout::place(member / 4, down, across);
    down = 2 * down + member / 2 % 2;
    across = 2 * across + member % 2;
  }

  // Where an entry of a part belongs in the moments. j is -1 for one that another entry repeats.
  __device__ static void place(int entry, int& j, int& k) {
    if (entry >= kProducts) {
      j = entry + 1 == kSize ? 0 : 1 + entry - kProducts;
      k = 0;
      return;
    }
    int down, across;
    corner(entry % kTeam, down, across);
    const int a = entry / kTeam / kSide, b = entry / kTeam % kSide;
    j = 1 + (down + a / kPack * (Packs / 2)) * kPack + a % kPack;
    k = 1 + (across + b / kPack * (Packs / 2)) * kPack + b % kPack;
    if (down / 2 == across / 2 && k > j) j = -1;
  }

  static Index spans(Queue queue, Index rows) {
    return smaller(ceil_div(rows, kRows), ceil_div(kResident * queue.processors, kBlocks));
  }
};

// Calls f with the narrowest tiling that holds a row.
template <class T, class F>
auto with_tiling(int packs, F f) {
  if (packs <= 8) return f(Tiling<T, 8, 192>{});
  if (packs <= 16) return f(Tiling<T, 16, 160>{});
  if (packs <= 24) return f(Tiling<T, 24, 192>{});
  if (packs <= 32) return f(Tiling<T, 32, 160>{});
  if (packs > kMostPacks) throw std::invalid_argument("a row is too wide for the CUDA kernels");
  return f(Tiling<T, kMostPacks, 192>{});
}

template <class T, class Tile, bool Aligned>
__global__ void __launch_bounds__(Tile::kThreads, Aligned ? Tile::kResident : 1)
    moments_kernel(Source<T> source, const T* weights, double* parts) {
  constexpr int kPack = Tile::kPack, kSide = Tile::kSide, kPacks = Tile::kPacks;
  __shared__ Pack<T> plain[Tile::kRows][kPacks + 2], weighted[Tile::kRows][kPacks + 2];

  const int thread = threadIdx.x, pack = thread % kPacks, top = thread / kPacks;
  const int number = thread + blockIdx.y * Tile::kThreads, member = number % Tile::kTeam;
  const int team = number / Tile::kTeam;  // threads past the last team repeat its work, unheard
  int down, across;
  Tile::corner(member, down, across);
  const Pack<T>* left = &weighted[team % Tile::kTeams][down];
  const Pack<T>* right = &plain[team % Tile::kTeams][across];

  const Reader<T, Aligned> reader(source, pack);
  const Index rows = source.x.rows, step = Index{gridDim.x} * Tile::kRows;
  Pack<T> ahead[Tile::kLoads];
  T weight[Tile::kLoads];
  const auto fetch = [&](Index first) {
#pragma unroll
    for (int load = 0; load < Tile::kLoads; ++load) {
      const Index i = first + top + load * Tile::kStep;
      ahead[load] = reader.load(source, source.row(i));
      weight[load] = i < rows ? weights[i] : 0;
    }
  };

  double* part = parts + Index{blockIdx.x} * Tile::kSize;
  Index first = Index{blockIdx.x} * Tile::kRows;
  fetch(first);
  for (bool fresh = true; first < rows; fresh = false) {
    T sums[kSide][kSide] = {}, total = 0;
    Pack<T> means = {};
#pragma unroll 1
    for (int stage = 0; stage < Tile::kRun && first < rows; ++stage) {
      __syncthreads();
#pragma unroll
      for (int load = 0; load < Tile::kLoads; ++load) {
        Pack<T> z = reader.finish(source, ahead[load]);
        plain[top + load * Tile::kStep][pack] = z;
#pragma unroll
        for (int e = 0; e < kPack; ++e) means.at[e] += z.at[e] *= weight[load];
        weighted[top + load * Tile::kStep][pack] = z;
        total += weight[load];
      }
      fetch(first += step);
      __syncthreads();
#pragma unroll
      for (int r = 0; r < Tile::kRows; r += Tile::kTeams) {
        const int at = r * (kPacks + 2);
        const Pack<T> a[] = {left[at], left[at + kPacks / 2]};
        const Pack<T> b[] = {right[at], right[at + kPacks / 2]};
#pragma unroll
        for (int j = 0; j < kSide; ++j) {
#pragma unroll
          for (int k = 0; k < kSide; ++k)
            sums[j][k] += a[j / kPack].at[j % kPack] * b[k / kPack].at[k % kPack];
        }
      }
    }

    // A row of each thread's sums at a time goes through shared memory, where the teams' add up.
    __shared__ T staged[kSide][Tile::kThreads];
#pragma unroll
    for (int j = 0; j < kSide; ++j) {
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kSide; ++k) staged[k][thread] = sums[j][k];
      __syncthreads();
#pragma unroll 1
      for (int k = team; number < Tile::kTeams * Tile::kTeam && k < kSide; k += Tile::kTeams) {
        double* entry = part + (j * kSide + k) * Tile::kTeam + member;
        double sum = fresh ? 0 : *entry;
        for (int other = 0; other < Tile::kTeams; ++other)
          sum += staged[k][thread + (other - team) * Tile::kTeam];
        *entry = sum;
      }
    }
    plain[top][pack] = means;
    if (pack == 0) plain[top][kPacks].at[0] = total;
    __syncthreads();
    for (int e = thread; blockIdx.y == 0 && e <= kPacks * kPack; e += Tile::kThreads) {
      double sum = fresh ? 0 : part[Tile::kProducts + e];
      for (int r = 0; r < Tile::kStep; ++r) sum += plain[r][e / kPack].at[e % kPack];
      part[Tile::kProducts + e] = sum;
    }
  }
}

constexpr int kGatherWarps = 8;

// Adds up the parts, 32 entries to a block, and writes both triangles of the moments.
template <class Layout>
__global__ void __launch_bounds__(32 * kGatherWarps)
    gather_kernel(const double* parts, Index count, int size, double* out) {
  __shared__ double by_warp[kGatherWarps][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = blockDim.x / 32;
  for (int first = 32 * blockIdx.x; first < Layout::kSize; first += 32 * gridDim.x) {
    const int entry = first + lane;
    double sum = 0;
    for (Index s = warp; entry < Layout::kSize && s < count; s += warps)
      sum += parts[s * Layout::kSize + entry];
    __syncthreads();
    by_warp[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || entry >= Layout::kSize) continue;
    for (int other = 1; other < warps; ++other) sum += by_warp[other][lane];
    int j, k;
    Layout::place(entry, j, k);
    if (j >= 0 && j < size && k < size) out[j * size + k] = out[k * size + j] = sum;
  }
}

template <class Layout>
void gather(Queue queue, const double* parts, Index count, int size, double* out) {
  const Grid grid{smaller(ceil_div(Layout::kSize, 32), 8 * queue.processors)};
  const int threads = 32 * static_cast<int>(smaller(kGatherWarps, count));
  launch(queue, gather_kernel<Layout>, grid, threads, parts, count, size, out);
}

// In doubles.
template <class T>
Index moments_workspace(Queue queue, const Source<T>& source) {
  const Index rows = source.x.rows;
  if (narrow::suits(source)) return narrow::blocks(queue, rows) * narrow::kWarps * narrow::kEntries;
  return with_tiling<T>(source.packs(),
                        [&](auto tile) { return tile.spans(queue, rows) * tile.kSize; });
}

template <class T>
void moments(Queue queue, Source<T> source, const T* weights, double* workspace, double* out) {
  const int size = source.width() + 1;
  if constexpr (std::is_same_v<T, float>) {
    if (narrow::suits(source)) {
      const Index blocks = narrow::blocks(queue, source.x.rows);
      launch(queue, source.aligned() ? narrow::moments_kernel<true> : narrow::moments_kernel<false>,
             {blocks}, narrow::kThreads, source, weights, workspace);
      return gather<narrow::Layout>(queue, workspace, blocks * narrow::kWarps, size, out);
    }
  }
  with_tiling<T>(source.packs(), [&]<class Tile>(Tile) {
    const Index spans = Tile::spans(queue, source.x.rows);
    launch(queue, source.aligned() ? moments_kernel<T, Tile, true> : moments_kernel<T, Tile, false>,
           {spans, Tile::kBlocks}, Tile::kThreads, source, weights, workspace);
    gather<Tile>(queue, workspace, spans, size, out);
  });
}

}  // namespace stablefit::cuda
