// Arithmetic on whole columns, for the searches that work on a column-major float64 copy of the
// rows. A row x is taken as u = (1, x). Null weights mean ones, and `out` has a row stride of 1.
#pragma once

#include "core/tile_ops.hpp"

namespace stablefit {

// out = x through one affine map a column, in float64. `out` may be x itself.
template <class T>
void map_columns(Matrix<const T> x, const Affine<double>* maps, Matrix<double> out);

// outᵢ = uᵢᵀ matrix, for a row-major (1 + x.columns, out.columns) matrix. A column of x is read
// only where its coefficient is not 0.
void combine_columns(Matrix<const double> x, const double* matrix, Matrix<double> out);

// moments = Σᵢ wᵢ vᵢvᵢᵀ, where vᵢ = (1, each entry of leftᵢ times each entry of rightᵢ). The
// products exist for a block of rows at a time.
void product_moments(Matrix<const double> left, Matrix<const double> right, const double* weights,
                     double* moments);

// sumsⱼₖ = Σᵢ wᵢ (leftⱼ · uᵢ)² (rightₖ · uᵢ)², as a sandwich variance needs. `left` and `right` are
// row-major, with a linear map of u in each row.
void squared_products(Matrix<const double> x, const double* weights, Matrix<const double> left,
                      Matrix<const double> right, double* sums);

}  // namespace stablefit
