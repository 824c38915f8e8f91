// With d = x - μ and K = ddᵀ, ‖C‖² = πᵀ(K ∘ K)π and (Cdᵢ) = Σₗ Kᵢₗ πₗ dₗ. What the loss leaves out,
// the diagonal and the groups' own blocks, lies in a narrow band of C. It is computed diagonal by
// diagonal and subtracted.
#include "cpu/wide.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "core/buffer.hpp"
#include "cpu/dot.hpp"
#include "cpu/passes.hpp"
#include "cpu/strips.hpp"

namespace stablefit {
namespace {

// The greatest distance between two columns of one group.
Index band_width(const std::int64_t* groups, Index p) {
  std::unordered_map<std::int64_t, Index> first;
  Index width = 0;
  for (Index j = 0; groups && j < p; ++j) {
    width = std::max(width, j - first.try_emplace(groups[j], j).first->second);
  }
  return width;
}

// Calls visit(first, count) for runs of up to 512 of the `size` columns or rows, each `depth` long.
template <class Visit>
void for_runs(Index size, Index depth, Visit visit) {
  constexpr Index kRun = 512;
  const int workers = worker_count(size / 64, 16.0 * size * depth);
  const Index run = std::min(kRun, round_up(ceil_div(size, workers), 64));
  parallel_for(ceil_div(size, run), workers,
               [&](Index task, int) { visit(task * run, std::min(run, size - task * run)); });
}

// Sets d = (x - μ) / unit, row-major, and returns the unit: a power of two near the largest |d|.
template <class T>
double centre(const TileOps<T>& ops, Matrix<const T> x, const std::vector<T>& share, T* d) {
  const Index n = x.rows, p = x.columns;
  if (x.column_stride != 1) {
    write_features<T>(transposed(x), FeatureMap<T>::identity(n), {d, p, n, 1, p});
    x = {d, n, p, p, 1};
  }
  const T* heaviest = x.data + (std::ranges::max_element(share) - share.begin()) * x.row_stride;
  const std::vector<T> origin(heaviest, heaviest + p);
  std::vector<T> mean(p), reach(p);
  for_runs(p, n, [&](Index j, Index count) {
    for (Index i = 0; i < n; ++i) {
      ops.add_deviations(x.data + i * x.row_stride + j, &origin[j], share[i], count, &mean[j],
                         &reach[j]);
    }
  });
  const T largest = std::ranges::max(reach);
  const T unit = std::isnormal(largest) ? std::ldexp(T{1}, std::ilogb(largest)) : 1;
  for_runs(n, p, [&](Index first, Index count) {
    for (Index i = first; i < first + count; ++i)
      ops.centre_row(x.data + i * x.row_stride, origin.data(), mean.data(), 1 / unit, p, d + i * p);
  });
  return unit;
}

// Row o holds C[j, j + o] where the loss leaves that pair out, and 0 elsewhere.
template <class T>
std::vector<T> own_band(const TileOps<T>& ops, const T* d, const std::vector<T>& share,
                        const std::int64_t* groups, Index p, Index width) {
  std::vector<T> band((width + 1) * p);
  for (Index o = 0; o <= width; ++o) {
    T* cov = &band[o * p];
    for_runs(p - o, std::ssize(share), [&](Index j, Index count) {
      for (Index i = 0; i < std::ssize(share); ++i)
        ops.add_products(share[i], d + i * p + j, d + i * p + j + o, count, cov + j);
    });
    for (Index j = 0; o > 0 && j + o < p; ++j) cov[j] *= groups[j] == groups[j + o];
  }
  return band;
}

// out -= (the band as a symmetric matrix) * row.
template <class T>
void subtract_band(const TileOps<T>& ops, const std::vector<T>& band, const T* row, Index p,
                   T* out) {
  for (Index o = 0; o * p < std::ssize(band); ++o) {
    ops.add_products(-1, &band[o * p], row + o, p - o, out);
    if (o > 0) ops.add_products(-1, &band[o * p], row, p - o, out + o);
  }
}

}  // namespace

template <class T>
RowGram<T>::RowGram(Matrix<const T> x) : size_(x.rows), values_(size_ * size_) {
  Strips<T>(transposed(x), [](T*, Index) {}).gram(nullptr, values_.data());
}

template <class T, class Out>
bool wide_cov(Matrix<const T> x, const T* weights, Out* cov) {
  constexpr Index kSide = Strips<T>::kSide;
  const Index n = x.rows;
  if (x.columns < 200 || n > std::min<Index>(4096, 8 * x.columns)) return false;
  const double total = std::accumulate(weights, weights + n, 0.0);
  const Index heaviest = std::max_element(weights, weights + n) - weights;
  std::vector<T> share(n), root(n);
  for (Index i = 0; i < n; ++i) {
    share[i] = static_cast<T>(weights[i] / total);
    root[i] = static_cast<T>(std::sqrt(weights[i] / total));
  }
  std::vector<double> units(round_up(x.columns, kSide));
  const auto standardise = [&](T* strip, Index first) {
    T origin[kSide], mean[kSide] = {}, reach[kSide] = {}, scale[kSide];
    std::copy_n(strip + heaviest * kSide, kSide, origin);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < kSide; ++j) {
        const T value = strip[i * kSide + j] - origin[j], size = std::abs(value) * root[i];
        mean[j] += share[i] * value;
        reach[j] = size > reach[j] ? size : reach[j];
      }
    }
    for (Index j = 0; j < kSide; ++j) units[first + j] = 1.0 / (scale[j] = scale_for<T>(reach[j]));
    for (Index i = 0; i < n; ++i) {
      const T factor = root[i];
      for (Index j = 0; j < kSide; ++j) {
        strip[i * kSide + j] = (strip[i * kSide + j] - origin[j] - mean[j]) * factor * scale[j];
      }
    }
  };
  Strips<T>(x, standardise).gram(units.data(), cov);
  return true;
}

template <class T>
std::optional<double> wide_decorrelation(Matrix<const T> x, const T* weights, Pairs pairs,
                                         T* grad_w, T* grad_x) {
  const Index n = x.rows, p = x.columns;
  // The tall form takes np² flops for the loss and as many for ∂L/∂w, and this one n²p for both.
  const double least_ratio = grad_w && !grad_x ? 0.75 : 1.25;
  if (pairs.weights || p < 64 || p < least_ratio * n) return {};
  const Index width = band_width(pairs.groups, p);
  if (32 * width > p) return {};

  const double total = std::accumulate(weights, weights + n, 0.0);
  const TileOps<T>& ops = tile_ops<T>();
  std::vector<T> share(n);
  for (Index i = 0; i < n; ++i) share[i] = static_cast<T>(weights[i] / total);
  const Buffer<T> d(n * p);
  const double unit = centre(ops, x, share, d.data());
  const std::vector<T> band = own_band(ops, d.data(), share, pairs.groups, p, width);
  const Matrix<const T> centred{d.data(), n, p, p, 1};
  const RowGram gram(centred);

  std::vector<double> wholes(n), forms(n);  // dᵢᵀCdᵢ and dᵢᵀGdᵢ
  for_runs(n, n + p * (1 + width), [&](Index first, Index count) {
    for (Index i = first; i < first + count; ++i) {
      const T* row = d.data() + i * p;
      forms[i] = wholes[i] = ops.sum_of_products(share.data(), gram.row(i), gram.row(i), n);
      for (Index o = 0; o <= width; ++o)
        forms[i] -= (o ? 2 : 1) * ops.sum_of_products(&band[o * p], row, row + o, p - o);
    }
  });
  const double loss = dot(share.data(), forms.data(), n),
               whole = dot(share.data(), wholes.data(), n);
  const double largest_whole = std::ranges::max(wholes);
  double largest_form = 0;
  for (double form : forms) largest_form = std::max(largest_form, std::abs(form - loss));
  // A few columns far larger than the rest would leave the differences with too few digits.
  const double tolerated = sizeof(T) == 4 ? 30 : 1e4;
  if (!(whole < tolerated * loss && largest_whole < tolerated * largest_form)) return {};

  const double square = unit * unit;
  for (Index i = 0; grad_w && i < n; ++i) {
    grad_w[i] = static_cast<T>(2 * (forms[i] - loss) / total * square * square);
  }
  if (grad_x) {
    std::vector<T> matrix(n * (n + 1));
    for (Index i = 0; i < n; ++i) {
      for (Index l = 0; l < n; ++l)
        matrix[i * (n + 1) + l + 1] = static_cast<T>(gram.row(i)[l] * share[l]);
    }
    row_products<T>(transposed(centred), nullptr, FeatureMap<T>::identity(n), matrix.data(),
                    {grad_x, p, n, 1, p});
    for (Index i = 0; i < n; ++i) {
      const double factor = 4 * share[i] * square * unit;
      T* row = grad_x + i * p;
      subtract_band(ops, band, d.data() + i * p, p, row);
      for (Index j = 0; j < p; ++j) row[j] = static_cast<T>(row[j] * factor);
    }
  }
  return loss * square * square;
}

#define STABLEFIT_INSTANTIATE(T)                              \
  template class RowGram<T>;                                  \
  template bool wide_cov(Matrix<const T>, const T*, float*);  \
  template bool wide_cov(Matrix<const T>, const T*, double*); \
  template std::optional<double> wide_decorrelation(Matrix<const T>, const T*, Pairs, T*, T*);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
