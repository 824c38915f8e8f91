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
bool is_narrow(const TileOps<T>& ops, SideBySide<const T> both, const FeatureMap<T>& map) {
  if (both.left.columns) return false;
  const Matrix<const T> x = both.right;
  const bool fills = x.columns <= ops.lanes && 2 * x.columns > ops.lanes && ops.lanes >= 8;
  return fills && x.column_stride == 1 && x.row_stride >= x.columns && map.affine();
}

constexpr Index kNarrowRows = 16384;  // in a task

template <class T>
int narrow_workers(Matrix<const T> x) {
  return worker_count(ceil_div(x.rows, kNarrowRows), 16.0 * x.rows * x.columns);
}

// Whether the form's leading rows are so few that taking them one by one beats a whole triangle.
bool has_few_rows(Form form, Index size) { return form.leading == 1 || 4 * form.leading <= size; }

Form with_leading_rows(const double* matrix, Index size) {
  const auto is_zero = [](double value) { return value == 0; };
  Index leading = size;
  for (; leading > 1; --leading) {
    const double* row = matrix + (leading - 1) * size;
    if (!std::all_of(row + leading - 1, row + size, is_zero)) break;
  }
  return {matrix, leading};
}

// Writes a tile's scores, in whichever way suits the form.
template <class T>
class Scorer {
 public:
  Scorer(const TileOps<T>& ops, Form form, Index size)
      : ops_(ops),
        leading_(has_few_rows(form, size) ? form.leading : 0),
        packed_(leading_ ? Buffer<T>(leading_ * size) : packed_form(ops, form.matrix, size)) {
    for (Index a = 0; a < leading_; ++a) {
      for (Index j = a; j < size; ++j)
        packed_[a * size + j] = static_cast<T>((j == a ? 1 : 2) * form.matrix[a * size + j]);
    }
  }

  void operator()(Tile<T> tile, T* scores, Lookahead ahead) const {
    if (leading_) return ops_.leading_form(tile, packed_.data(), leading_, scores, ahead);
    ops_.quadratic_form(tile, packed_.data(), scores, ahead);
  }

 private:
  const TileOps<T>& ops_;
  Index leading_;  // 0 for a whole triangle
  Buffer<T> packed_;
};

void expand_leading(const double* sums, Index leading, Index size, double* moments) {
  std::fill_n(moments, size * size, 0.0);
  for (Index a = 0; a < leading; ++a) {
    for (Index j = a; j < size; ++j)
      moments[a * size + j] = moments[j * size + a] = sums[a * size + j];
  }
}

}  // namespace

template <class T>
void weighted_moments(SideBySide<const T> both, const T* weights, const FeatureMap<T>& map,
                      double* moments) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index size = 1 + map.features();
  if (weights && is_narrow(ops, both, map)) {
    const Matrix<const T> x = both.right;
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
      sweep(ops, both, weights, map, {kMaxPanel, triangle_size(size)}, [&](const Step<T>& step) {
        ops.add_gram(step.tile, step.weights, step.scratch.data, step.sums, step.ahead);
      });
  ops.expand_gram(totals.data(), size, moments);
}

template <class T>
void row_scores(SideBySide<const T> both, const FeatureMap<T>& map, const double* form, T* scores) {
  const TileOps<T>& ops = tile_ops<T>();
  if (is_narrow(ops, both, map)) {
    const Matrix<const T> x = both.right;
    return parallel_for(ceil_div(x.rows, kNarrowRows), narrow_workers(x), [&](Index task, int) {
      const Index first = task * kNarrowRows;
      ops.narrow_scores(slice(x, first, kNarrowRows), map.affine(), form, scores + first);
    });
  }
  const Index size = 1 + map.features();
  const Scorer<T> score(ops, with_leading_rows(form, size), size);
  sweep<T>(ops, both, nullptr, map, {.scratch_columns = 1}, [&](const Step<T>& step) {
    score(step.tile, step.scratch.data, step.ahead);
    std::copy_n(step.scratch.data, step.rows, scores + step.first_row);
  });
}

template <class T>
WeightSums dual_pass(SideBySide<const T> x, const T* base, const FeatureMap<T>& map, Form form,
                     WeightRule rule, double* moments, double* slope_moments) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index size = 1 + map.features();
  const bool is_leading = has_few_rows(form, size);
  const Scorer<T> score(ops, form, size);
  const Link<T> link = rule.link<T>();
  const Index n_products = is_leading ? form.leading * size : triangle_size(size);
  const Index n_slope_products = slope_moments ? triangle_size(size) : 0;
  const auto visit = [&](const Step<T>& step) {
    T *const scratch = step.scratch.data, *const products = step.sums + 2;
    T* const slopes = slope_moments ? columns_of(step.scratch, kMaxPanel, 1).data : nullptr;
    score(step.tile, scratch, {});
    ops.weigh_scores(scratch, step.tile.rows, link, step.weights, slopes, step.sums);
    if (slopes) ops.add_gram(step.tile, slopes, scratch, products + n_products, step.ahead);
    const Lookahead ahead = slopes ? Lookahead{} : step.ahead;
    if (is_leading) {
      ops.add_leading_moments(step.tile, step.weights, form.leading, scratch, products, ahead);
    } else {
      ops.add_gram(step.tile, step.weights, scratch, products, ahead);
    }
  };
  const SweepSizes sizes{kMaxPanel + 1, 2 + n_products + n_slope_products};
  const auto totals = sweep(ops, x, base, map, sizes, visit);
  if (slope_moments) ops.expand_gram(totals.data() + 2 + n_products, size, slope_moments);
  if (is_leading) {
    expand_leading(totals.data() + 2, form.leading, size, moments);
  } else {
    ops.expand_gram(totals.data() + 2, size, moments);
  }
  return {totals[0], totals[1]};
}

template <class T>
void group_sums(SideBySide<const T> x, const T* weights, const FeatureMap<T>& map,
                const double* codes, Index count, double* sums) {
  const TileOps<T>& ops = tile_ops<T>();
  const Index length = 2 * (1 + map.features()) + 1;
  const auto totals = sweep(ops, x, weights, map, {2, count * length}, [&](const Step<T>& step) {
    T *const tile_codes = step.scratch.data, *const panel = tile_codes + step.scratch.stride;
    std::fill_n(tile_codes, step.tile.rows, T{0});
    if (codes) std::copy_n(codes + step.first_row, step.rows, tile_codes);
    for (Index group = 0; group < count; ++group) {
      ops.add_group_sums(step.tile, step.weights, tile_codes, static_cast<T>(group), panel,
                         step.sums + group * length, group == 0 ? step.ahead : Lookahead{});
    }
  });
  std::copy_n(totals.data(), count * length, sums);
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
void write_features(SideBySide<const T> x, const FeatureMap<T>& map, Matrix<T> out) {
  const TileOps<T>& ops = tile_ops<T>();
  sweep<T>(ops, x, nullptr, map, {}, [&](const Step<T>& step) {
    ops.unpack(columns_of(step.tile, 1, out.columns), slice(out, step.first_row, step.rows));
  });
}

#define STABLEFIT_INSTANTIATE(T)                                                                \
  template void weighted_moments(SideBySide<const T>, const T*, const FeatureMap<T>&, double*); \
  template void row_scores(SideBySide<const T>, const FeatureMap<T>&, const double*, T*);       \
  template WeightSums dual_pass(SideBySide<const T>, const T*, const FeatureMap<T>&, Form,      \
                                WeightRule, double*, double*);                                  \
  template void group_sums(SideBySide<const T>, const T*, const FeatureMap<T>&, const double*,  \
                           Index, double*);                                                     \
  template void row_products(Matrix<const T>, const T*, const FeatureMap<T>&, const T*,         \
                             Matrix<T>);                                                        \
  template void write_features(SideBySide<const T>, const FeatureMap<T>&, Matrix<T>);
STABLEFIT_INSTANTIATE(float)
STABLEFIT_INSTANTIATE(double)

}  // namespace stablefit
