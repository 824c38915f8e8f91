// Compiled once for each instruction set. Its only visible symbol is paths::STABLEFIT_PATH.
#include "cpu/simd/block.hpp"
#include "cpu/simd/elementwise.hpp"
#include "cpu/simd/forms.hpp"
#include "cpu/simd/fourier.hpp"
#include "cpu/simd/gram.hpp"
#include "cpu/simd/narrow.hpp"
#include "cpu/simd/pack.hpp"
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
    .add_gram = add_gram<T>,
    .expand_gram = expand_gram,
    .add_block_product = add_block_product<T>,
    .pack_form = pack_form<T>,
    .quadratic_form = quadratic_form<T>,
    .weighted_product = weighted_product<T>,
    .lanes = kLanes<T>,
    .add_narrow_moments = add_narrow_moments<T>,
    .narrow_scores = narrow_scores<T>,
    .add_deviations = add_deviations<T>,
    .centre_row = centre_row<T>,
    .add_products = add_products<T>,
    .sum_of_products = sum_of_products<T>,
    .extremes = extremes<T>,
    .clip_weights = clip_weights<T>,
    .add_linear = add_linear<T>,
};

}  // namespace

constinit const SimdPath paths::STABLEFIT_PATH{kOps<float>, kOps<double>, softmax};

}  // namespace stablefit
