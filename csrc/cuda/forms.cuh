// A small matrix applied to every row: scores uᵀAu, and products w Au, with u = (1, z).
//
// A persistent block takes 128 rows, and a strip of 16 packs of Au at a time. Steps of 4 packs of
// z, and the matching rows of A, wait in registers while the last step is multiplied. A thread
// holds 8 rows × 2 packs. A is symmetric for scores, so steps past the strip are skipped and those
// before it count twice.
#pragma once

#include "cuda/narrow.cuh"

namespace stablefit::cuda {

constexpr int kFormThreads = 128, kFormRows = 128, kFormResident = 2;
constexpr int kStrip = 16, kFormStep = 4;  // in packs

// Aᵀ without the output for the 1, with zeros up to whole strips and steps. Row 0 meets the 1.
struct Padding {
  int rows, packs;

  template <class T>
  static Padding of(const Source<T>& source) {
    const Index depth = round_up(source.packs(), kFormStep) * Pack<T>::kSize;
    return {1 + static_cast<int>(depth), static_cast<int>(round_up(source.packs(), kStrip))};
  }
};

// `matrix` is (width, 1 + width). If it is `folded`, what lies before a strip counts twice.
template <class T>
__global__ void pad_kernel(const T* matrix, int width, Padding padding, bool folded, T* out) {
  const Index e = global_thread(), pitch = padding.packs * Pack<T>::kSize;
  const Index k = e / pitch, j = e % pitch;
  const T factor = folded && k <= j - j % (kStrip * Pack<T>::kSize) ? 2 : 1;
  if (k < padding.rows) out[e] = j < width && k <= width ? factor * matrix[j * (width + 1) + k] : 0;
}

// `given` is A's first entry for scores, and the weights for products.
template <class T, bool Aligned, bool Scores>
__global__ void __launch_bounds__(kFormThreads, kFormResident)
    forms_kernel(Source<T> source, const Pack<T>* matrix, Padding padding, const T* given, T* out) {
  constexpr int kPack = Pack<T>::kSize, kDepth = kFormStep * kPack, kOwn = 8;
  constexpr int kRowLoads = kFormRows * kFormStep / kFormThreads;
  constexpr int kMatrixLoads = kDepth * kStrip / kFormThreads;
  __shared__ Pack<T> tile[kFormRows][kFormStep + 1], factors[kDepth][kStrip];

  // Four neighbours are 2 rows × 2 columns of threads, so that pairs read the same address.
  const int thread = threadIdx.x, width = source.width(), steps = (padding.rows - 1) / kDepth;
  const int across = thread % 2 + thread / 4 % 4 * 2, down = thread / 2 % 2 + thread / 16 * 2;

  for (Index top = Index{blockIdx.x} * kFormRows; top < source.x.rows;
       top += Index{gridDim.x} * kFormRows) {
    T score = 0;  // of row down + 16 * across
    for (int strip = 0; strip < padding.packs; strip += kStrip) {
      Reader<T, Aligned> reader;
      Pack<T> ahead[kRowLoads], next_factors[kMatrixLoads];
      const auto fetch = [&](int step) {
        reader = Reader<T, Aligned>(source, step * kFormStep + thread % kFormStep);
#pragma unroll
        for (int load = 0; load < kRowLoads; ++load)
          ahead[load] = reader.load(source, source.row(top + thread / kFormStep + 32 * load));
#pragma unroll
        for (int load = 0; load < kMatrixLoads; ++load) {
          const int k = 1 + step * kDepth + thread / kStrip + 8 * load;
          next_factors[load] = matrix[k * padding.packs + strip + thread % kStrip];
        }
      };
      fetch(0);

      T sums[kOwn][2 * kPack];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Pack<T> linear = matrix[strip + across + 8 * half];
#pragma unroll
        for (int e = 0; e < kOwn * kPack; ++e)
          sums[e / kPack][half * kPack + e % kPack] = linear.at[e % kPack];
      }
      const int end =
          Scores ? static_cast<int>(smaller(steps, (strip + kStrip) / kFormStep)) : steps;
#pragma unroll 1
      for (int step = 0; step < end; ++step) {
        __syncthreads();
#pragma unroll
        for (int load = 0; load < kRowLoads; ++load)
          tile[thread / kFormStep + 32 * load][thread % kFormStep] =
              reader.finish(source, ahead[load]);
#pragma unroll
        for (int load = 0; load < kMatrixLoads; ++load)
          factors[thread / kStrip + 8 * load][thread % kStrip] = next_factors[load];
        if (step + 1 < end) fetch(step + 1);
        __syncthreads();
#pragma unroll
        for (int pack = 0; pack < kFormStep; ++pack) {
          Pack<T> z[kOwn];
#pragma unroll
          for (int r = 0; r < kOwn; ++r) z[r] = tile[down + 16 * r][pack];
#pragma unroll
          for (int k = 0; k < kPack; ++k) {
            const Pack<T> a[] = {factors[pack * kPack + k][across],
                                 factors[pack * kPack + k][across + 8]};
#pragma unroll
            for (int r = 0; r < kOwn; ++r) {
#pragma unroll
              for (int j = 0; j < 2 * kPack; ++j)
                sums[r][j] += z[r].at[k] * a[j / kPack].at[j % kPack];
            }
          }
        }
      }

      T scores[kOwn] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int pack = strip + across + 8 * half;
        if (pack * kPack >= width) continue;
        if constexpr (Scores) reader = Reader<T, Aligned>(source, pack);
#pragma unroll
        for (int r = 0; r < kOwn; ++r) {
          const Index i = top + down + 16 * r;
          if constexpr (Scores) {
            const Pack<T> z = reader.finish(source, reader.load(source, source.row(i)));
#pragma unroll
            for (int e = 0; e < kPack; ++e) scores[r] += sums[r][half * kPack + e] * z.at[e];
          } else if (i < source.x.rows) {
            Pack<T> products;
#pragma unroll
            for (int e = 0; e < kPack; ++e) products.at[e] = given[i] * sums[r][half * kPack + e];
            T* to = out + i * width + pack * kPack;
            if constexpr (Aligned) *reinterpret_cast<Pack<T>*>(to) = products;
#pragma unroll
            for (int e = 0; e < kPack; ++e) {
              if (!Aligned && pack * kPack + e < width) to[e] = products.at[e];
            }
          }
        }
      }
#pragma unroll
      for (int r = 0; Scores && r < kOwn; ++r) {
        scores[r] += __shfl_xor_sync(~0u, scores[r], 1);
        scores[r] += __shfl_xor_sync(~0u, scores[r], 4);
        scores[r] += __shfl_xor_sync(~0u, scores[r], 8);
        if (across == r) score += scores[r];
      }
    }
    const Index own = top + down + 16 * across;
    if (Scores && own < source.x.rows) out[own] = score + given[0];
  }
}

// In doubles, and aligned to 16 bytes.
template <class T>
Index forms_workspace(const Source<T>& source) {
  const Padding padding = Padding::of(source);
  return Index{2} * padding.rows * padding.packs;
}

template <bool Scores, class T>
void apply_form(Queue queue, Source<T> source, const T* matrix, const T* given, double* workspace,
                T* out) {
  const Padding padding = Padding::of(source);
  const Index entries = Index{padding.rows} * padding.packs * Pack<T>::kSize;
  launch(queue, pad_kernel<T>, {ceil_div(entries, 256)}, 256, matrix, source.width(), padding,
         Scores, reinterpret_cast<T*>(workspace));
  const bool aligned = source.aligned() && is_aligned(out);
  const Index resident = kFormResident * queue.processors;
  launch(queue, aligned ? forms_kernel<T, true, Scores> : forms_kernel<T, false, Scores>,
         {smaller(ceil_div(source.x.rows, kFormRows), resident)}, kFormThreads, source,
         reinterpret_cast<const Pack<T>*>(workspace), padding, given, out);
}

// outᵢ = uᵢᵀ form uᵢ.
template <class T>
void scores(Queue queue, Source<T> source, const T* form, double* workspace, T* out) {
  if constexpr (std::is_same_v<T, float>) {
    if (narrow::suits(source)) {
      return launch(queue,
                    source.aligned() ? narrow::scores_kernel<true> : narrow::scores_kernel<false>,
                    {narrow::blocks(queue, source.x.rows)}, narrow::kThreads, source, form, out);
    }
  }
  apply_form<true>(queue, source, form + source.width() + 1, form, workspace, out);
}

// outᵢ = wᵢ matrix uᵢ. The matrix is (width, 1 + width), and it and `out` are row-major.
template <class T>
void products(Queue queue, Source<T> source, const T* weights, const T* matrix, double* workspace,
              T* out) {
  apply_form<false>(queue, source, matrix, weights, workspace, out);
}

}  // namespace stablefit::cuda
