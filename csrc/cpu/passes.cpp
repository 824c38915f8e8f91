#include "cpu/passes.hpp"

#include "cpu/sweep.hpp"

namespace stablefit {
namespace {

Index triangle_size(Index size) { return size * (size + 1) / 2; }

template <class T>
Buffer<T> packed_form(const TileOps<T>& ops, const double* form, Index size) {
  Buffer<T> packed(size * (size + kMaxPanel));
  ops.pack_form(form, size, packed.data());
  return packed;
}

// Whether a row is most of one vector. With fewer columns a tile wastes less.
template <class T>
bool is_narrow(const TileOps<T>& ops, Matrix<const T> x, const FeatureMap<T>& map) {
  const bool fills = x.columns <= ops.lanes && 2 * x.columns > ops.lanes && ops.lanes >= 8;
  return fills && x.column_stride == 1 && x.row_stride >= x.columns && map.affine();
}

constexpr Index kNarrowRows = 16384;  // in a task

template <class T>
int narrow_workers(Matrix<const T> x) {
  return worker_count(ceil_div(x.rows, kNarrowRows), 16.0 * x.rows * x.columns);
}

}  // namespace

template <class T>
void weighted_moments(Matrix<const T> x, const T* weights, const FeatureMap<T>& map,
                      double* moments) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index size = 1 + map.features();
  if (weights && is_narrow(ops, x, map)) {
    const int workers = narrow_workers(x);
    const Index area = size * size, room = round_up(area, 8);
    const Buffer<double> sums(workers * room);
    std::fill_n(moments, area, 0.0);
    const auto run = [&](Index task, int worker) {
      const Index first = task * kNarrowRows;
      std::fill_n(&sums[worker * room], area, 0.0);
      ops.add_narrow_moments(slice(x, first, kNarrowRows), weights + first, map.affine(),
                             &sums[worker * room]);
    };
    return parallel_for(ceil_div(x.rows, kNarrowRows), workers, run, [&](int worker) {
      for (Index i = 0; i < area; ++i) moments[i] += sums[worker * room + i];
    });
  }
  const auto totals =
      sweep(ops, x, weights, map, {kMaxPanel, triangle_size(size)}, [&](const Step<T>& step) {
        ops.add_gram(step.tile, step.weights, step.scratch.data, step.sums, step.ahead);
      });
  ops.expand_gram(totals.data(), size, moments);
}

template <class T>
void row_scores(Matrix<const T> x, const FeatureMap<T>& map, const double* form, T* scores) {
  const TileOps<T>& ops = tile_ops<T>();
  if (is_narrow(ops, x, map)) {
    return parallel_for(ceil_div(x.rows, kNarrowRows), narrow_workers(x), [&](Index task, int) {
      const Index first = task * kNarrowRows;
      ops.narrow_scores(slice(x, first, kNarrowRows), map.affine(), form, scores + first);
    });
  }
  const Buffer<T> packed = packed_form(ops, form, 1 + map.features());
  sweep<T>(ops, x, nullptr, map, {.scratch_columns = 1}, [&](const Step<T>& step) {
    ops.quadratic_form(step.tile, packed.data(), step.scratch.data, step.ahead);
    std::copy_n(step.scratch.data, step.rows, scores + step.first_row);
  });
}

template <class T>
double dual_pass(Matrix<const T> x, const T* base, const FeatureMap<T>& map, const double* form,
                 T low, T high, double* moments) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index size = 1 + map.features();
  const Buffer<T> packed = packed_form(ops, form, size);
  const auto totals =
      sweep(ops, x, base, map, {kMaxPanel, 1 + triangle_size(size)}, [&](const Step<T>& step) {
        ops.quadratic_form(step.tile, packed.data(), step.scratch.data, {});
        step.sums[0] +=
            ops.clip_weights(step.scratch.data, step.tile.rows, low, high, step.weights);
        ops.add_gram(step.tile, step.weights, step.scratch.data, step.sums + 1, step.ahead);
      });
  ops.expand_gram(totals.data() + 1, size, moments);
  return totals[0];
}

template <class T>
double linear_pass(Matrix<const T> x, const T* base, const FeatureMap<T>& map, const double* form,
                   T low, T high, double* moments) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index size = 1 + map.features();
  std::vector<T> slopes(size);
  for (Index j = 0; j < size; ++j) slopes[j] = static_cast<T>((j ? 2 : 1) * form[j]);
  const auto totals = sweep(ops, x, base, map, {0, 1 + size}, [&](const Step<T>& step) {
    step.sums[size] +=
        ops.add_linear(step.tile, slopes.data(), low, high, step.weights, step.sums, step.ahead);
  });
  std::fill_n(moments, size * size, 0.0);
  std::copy_n(totals.data(), size, moments);
  return totals[size];
}

double mixture_pass(Matrix<const double> x, const double* weights, const double* forms, Index count,
                    double* moments) {
  const SimdPath& path = active_path();
  const TileOps<double>& ops = path.float64;
  const Index size = 1 + x.columns, triangle = triangle_size(size);
  std::vector<Buffer<double>> packed;
  for (Index k = 0; k < count; ++k)
    packed.push_back(packed_form(ops, forms + k * size * size, size));
  const auto visit = [&](const Step<double>& step) {
    const auto column = [&](Index k) { return columns_of(step.scratch, k, 1).data; };
    for (Index k = 0; k < count; ++k)
      ops.quadratic_form(step.tile, packed[k].data(), column(k), {});
    step.sums[0] += path.softmax(columns_of(step.scratch, 0, count), step.weights);
    for (Index k = 0; k < count; ++k) {
      ops.add_gram(step.tile, column(k), column(count), step.sums + 1 + k * triangle,
                   k == 0 ? step.ahead : Lookahead{});
    }
  };
  const auto totals = sweep(ops, x, weights, FeatureMap<double>::identity(x.columns),
                            {count + kMaxPanel, 1 + count * triangle}, visit);
  for (Index k = 0; k < count; ++k)
    ops.expand_gram(&totals[1 + k * triangle], size, moments + k * size * size);
  return totals[0];
}

template <class T>
void row_products(Matrix<const T> x, const T* weights, const FeatureMap<T>& map, const T* matrix,
                  Matrix<T> out) {
  const TileOps<T>& ops = tile_ops<T>();
  sweep(ops, x, weights, map, {.scratch_columns = out.columns}, [&](const Step<T>& step) {
    ops.weighted_product(step.tile, matrix, step.weights, step.scratch);
    ops.unpack(step.scratch, slice(out, step.first_row, step.rows));
  });
}

template <class T>
void write_features(Matrix<const T> x, const FeatureMap<T>& map, Matrix<T> out) {
  const TileOps<T>& ops = tile_ops<T>();
  sweep<T>(ops, x, nullptr, map, {}, [&](const Step<T>& step) {
    ops.unpack(columns_of(step.tile, 1, out.columns), slice(out, step.first_row, step.rows));
  });
}

#define STABLEFIT_INSTANTIATE(T)                                                                  \
  template void weighted_moments(Matrix<const T>, const T*, const FeatureMap<T>&, double*);       \
  template void row_scores(Matrix<const T>, const FeatureMap<T>&, const double*, T*);             \
  template double dual_pass(Matrix<const T>, const T*, const FeatureMap<T>&, const double*, T, T, \
                            double*);                                                             \
  template double linear_pass(Matrix<const T>, const T*, const FeatureMap<T>&, const double*, T,  \
                              T, double*);                                                        \
  template void row_products(Matrix<const T>, const T*, const FeatureMap<T>&, const T*,           \
                             Matrix<T>);                                                          \
  template void write_features(Matrix<const T>, const FeatureMap<T>&, Matrix<T>);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
