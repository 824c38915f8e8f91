// Compiled once for each instruction set. Its only visible symbol is paths::STABLEFIT_PATH.
#include "cpu/simd/elementwise.hpp"
#include "cpu/simd/forms.hpp"
#include "cpu/simd/fourier.hpp"
#include "cpu/simd/gram.hpp"
#include "cpu/simd/leading.hpp"
#include "cpu/simd/link.hpp"
#include "cpu/simd/narrow.hpp"
#include "cpu/simd/narrow_mixture.hpp"
#include "cpu/simd/pack.hpp"
#include "cpu/simd/product.hpp"
#include "cpu/simd/rows.hpp"
#include "cpu/simd/softmax.hpp"

namespace stablefit {
namespace {

template <class T>
constexpr TileOps<T> kOps{
    .pack = pack<T>,
    .unpack = unpack<T>,
    .interpolate = interpolate<T>,
    .expand_waves = expand_waves<T>,
    .wave_gradients = wave_gradients<T>,
    .cosines = cosines<T>,
    .cosine_slopes = cosine_slopes<T>,
    .quarter_waves = quarter_waves<T>,
    .add_gram = add_gram<T>,
    .expand_gram = expand_gram,
    .pack_strips = pack_strips<T>,
    .multiply_strips = multiply_strips<T>,
    .pack_form = pack_form<T>,
    .quadratic_form = quadratic_form<T>,
    .weighted_product = weighted_product<T>,
    .lanes = kLanes<T>,
    .add_narrow_moments = add_narrow_moments<T>,
    .narrow_scores = narrow_scores<T>,
    .add_deviations = add_deviations<T>,
    .centre_row = centre_row<T>,
    .scale_row = scale_row<T>,
    .scale_each = scale_each<T>,
    .add_products = add_products<T>,
    .sum_of_products = sum_of_products<T>,
    .extremes = extremes<T>,
    .weigh_scores = weigh_scores<T>,
    .leading_form = leading_form<T>,
    .add_leading_moments = add_leading_moments<T>,
    .add_group_sums = add_group_sums<T>,
};

}  // namespace

constinit const SimdPath paths::STABLEFIT_PATH{kOps<float>, kOps<double>, softmax, narrow_mixture};

}  // namespace stablefit
