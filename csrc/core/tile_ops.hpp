// The interface between the portable drivers and the code compiled per instruction set.
//
// Every kernel works on tiles: a few hundred rows, stored column by column, so that a vector holds
// neighbouring rows and no lane is wasted at any width. Column 0 of a feature tile is all ones. One
// Gram product therefore yields the weights' sum with the first and second moments, and one
// quadratic form holds a constant, a linear and a quadratic term.
#pragma once

#include "core/views.hpp"

namespace stablefit {

// A tile's rows are padded to a multiple of this many bytes. Padding is finite and has weight 0.
constexpr Index kStripBytes = 256;
// The most columns that a register block spans on any instruction set.
constexpr Index kMaxPanel = 6;
// Elements past the end of an array of sums that an operation may read and write back.
constexpr Index kSumsSlack = 16;
// Knots in a column's piecewise linear rank function.
constexpr int kKnots = 64;
// The most columns of a mixture that needs no tile.
constexpr int kNarrowMixtureColumns = 3;

template <class T>
struct Tile {
  T* data;
  Index rows;  // padded
  Index columns;
  Index stride;  // between columns
};

template <class T>
static constexpr Tile<T> columns_of(Tile<T> tile, Index first, Index count) {
  return {tile.data + first * tile.stride, tile.rows, count, tile.stride};
}

// The memory that the next tile will be packed from: `runs` runs of `lines` cache lines. The
// products prefetch it a little at a time, so that the wait for memory hides behind their
// arithmetic.
struct Lookahead {
  const char* start;
  Index runs;
  Index lines;
  Index run_stride;  // in bytes
};

template <class T>
struct Affine {  // (x - shift) * scale + offset
  T shift;
  T scale;
  T offset;
};

template <class T>
struct Wave {  // amplitude * cos(frequency * x + phase) + offset
  T frequency;
  T phase;
  T amplitude;
  T offset;
};

// How a score s becomes a weight, under an objective that minimises the mean of φ(w).
//   quadratic: φ = (w - 1)² / 2, and w = clip(s, low, high)
//   entropy:   φ = w log w - w + 1, and log w = clip(s - 1, low, high)
template <class T>
struct Link {
  T low;
  T high;
  bool is_entropy;
};

template <class T>
struct alignas(64) KnotTable {
  // The knots as a binary search tree, with the children of node i at 2i and 2i + 1.
  // Node 0 holds the first knot.
  T tree[kKnots];
  T values[kKnots];
  T slopes[kKnots];
  T last;
};

template <class T>
struct TileOps {
  // Copies x into the tile through one affine map a column, and zeroes the padding.
  void (*pack)(Matrix<const T> x, const Affine<T>* maps, Tile<T> tile);
  // Copies the tile's first out.rows rows into `out`, one of whose strides is 1.
  void (*unpack)(Tile<T> tile, Matrix<T> out);
  // Replaces each column by its piecewise linear function, which is flat outside the knots.
  void (*interpolate)(const KnotTable<T>* tables, Tile<T> tile);

  // Replaces the first tile.columns / count columns by `count` waves of each, side by side.
  void (*expand_waves)(const Wave<T>* waves, Index count, Tile<T> tile);
  // The gradients of Σ upstream ∘ waves(x). Adds those in frequency and phase to `sums`, in pairs.
  void (*wave_gradients)(const Wave<T>* waves, Index count, Tile<T> x, Tile<T> upstream,
                         Tile<T> grad_x, T* sums);
  // Along one row: angles = amplitude * cos(angles + phases). Fetches as much of `ahead` meanwhile.
  void (*cosines)(const T* phases, T amplitude, Index count, T* angles, const T* ahead);
  // angles = upstream ∘ the derivative of that.
  void (*cosine_slopes)(const T* phases, T amplitude, const T* upstream, Index count, T* angles);
  // Along one row: rescales the angles frequency * x + phases to run from 0 to π/2, and writes
  // √2 (cos + sin) of them. Angles that are all equal count as 0.
  void (*quarter_waves)(const T* x, T frequency, const T* phases, Index count, T* out);

  // triangle += Σᵢ wᵢ uᵢuᵢᵀ, in a packed order. `panel` is scratch for kMaxPanel columns.
  void (*add_gram)(Tile<T> tile, const T* weights, T* panel, T* triangle, Lookahead ahead);
  // Expands a triangle in add_gram's order into a symmetric (size, size) matrix.
  void (*expand_gram)(const double* triangle, Index size, double* matrix);

  // Copies `right` through one affine map a row, in the order that multiply_strips reads. Its rows
  // are padded to a multiple of kStripBytes at most.
  void (*pack_strips)(Matrix<const T> right, const Affine<T>* row_maps, T* strips);
  // Sets `out` to left · right, or adds that. Both `left` and `out` have a column stride of 1.
  // Entries (i, j) with j > i + diagonal are not needed, and may be left with any value.
  void (*multiply_strips)(Matrix<const T> left, const T* strips, bool add, Index diagonal,
                          Matrix<T> out);

  // Packs a symmetric (size, size) matrix A into size * (size + kMaxPanel) elements at most.
  void (*pack_form)(const double* matrix, Index size, T* packed);
  // outᵢ = uᵢᵀAuᵢ.
  void (*quadratic_form)(Tile<T> tile, const T* packed, T* out, Lookahead ahead);
  // outᵢ = wᵢ Auᵢ, for a row-major (out.columns, tile.columns) matrix A.
  void (*weighted_product)(Tile<T> tile, const T* matrix, const T* weights, Tile<T> out);

  // For rows of up to `lanes` neighbouring values, which need no tile: the (1 + columns)² moments
  // are added to, and the scores of a symmetric form are written.
  Index lanes;
  void (*add_narrow_moments)(Matrix<const T> x, const T* weights, const Affine<T>* maps,
                             double* moments);
  void (*narrow_scores)(Matrix<const T> x, const Affine<T>* maps, const double* form, T* out);

  // Along one row. With d = row - origin: mean += weight * d, and reach = max(reach, factor * |d|).
  void (*add_deviations)(const T* row, const T* origin, T weight, T factor, Index count, T* mean,
                         T* reach);
  // out = (row - origin - mean) * factor ∘ scales.
  void (*centre_row)(const T* row, const T* origin, const T* mean, T factor, const T* scales,
                     Index count, T* out);
  // row *= factor, which need not be in T's range.
  void (*scale_row)(double factor, Index count, T* row);
  // row = row ∘ factors.
  void (*scale_each)(const T* factors, Index count, T* row);
  // out += weight * a ∘ b.
  void (*add_products)(T weight, const T* a, const T* b, Index count, T* out);
  // Σ a ∘ b ∘ c, in float64 throughout.
  double (*sum_of_products)(const T* a, const T* b, const T* c, Index count);

  // The least and the greatest value. Both are NaN if any value is.
  void (*extremes)(const T* values, Index count, T* ends);
  // Replaces the scores by their weights w, and multiplies `base` by those. Adds Σ base (w - 1)² to
  // sums[0], and the objective's Σ base φ(w) to sums[1]. Writes base · dw/ds to `slopes`, unless
  // that is null. The rows are padded.
  void (*weigh_scores)(T* scores, Index rows, Link<T> link, T* base, T* slopes, T* sums);

  // These two have a row-major (count, tile.columns) matrix, of which they use the part with j ≥ a.
  // outᵢ = Σ slopes[a, j] uᵢₐuᵢⱼ.
  void (*leading_form)(Tile<T> tile, const T* slopes, Index count, T* out, Lookahead ahead);
  // sums[a, j] += Σᵢ wᵢ uᵢₐuᵢⱼ. `panel` is scratch for one column.
  void (*add_leading_moments)(Tile<T> tile, const T* weights, Index count, T* panel, T* sums,
                              Lookahead ahead);
  // Over the rows whose code is `group`, adds Σ w u, then Σ w u², and last Σ w² to `sums`.
  void (*add_group_sums)(Tile<T> tile, const T* weights, const T* codes, T group, T* panel, T* sums,
                         Lookahead ahead);
};

struct SimdPath {
  TileOps<float> float32;
  TileOps<double> float64;
  // With one more score of 0 in each row: replaces the scores by weight * softmax, and returns
  // Σ weight * logsumexp.
  double (*softmax)(Tile<double> scores, const double* weights);
  // `mixture_pass` for one form, and a few columns with a row stride of 1.
  double (*narrow_mixture)(Matrix<const double> x, const double* weights, const double* form,
                           double* moments);
};

namespace paths {
extern const SimdPath baseline, avx2, avx512;
}

}  // namespace stablefit
