// Each step draws new features z, and takes one step of gradient descent with momentum on
//
//     L(softmax of all the logits) / 70 + Σ (softmax of the batch's logits)²
//
// L is the sum of the squared weighted covariances of different columns of z. With d = z - its
// weighted mean, K = ddᵀ and v the variances, L = Σ πᵢfᵢ and ∂L/∂πᵢ = 2fᵢ + a constant, where
// fᵢ = Σₗ πₗKᵢₗ² - Σⱼ vⱼdᵢⱼ². So a step needs one triangle of K, and no matrix of columns.
#include "cpu/authors_batch.hpp"

#include <algorithm>
#include <cmath>

#include "core/dispatch.hpp"
#include "cpu/dot.hpp"
#include "cpu/product.hpp"

namespace stablefit {
namespace {

using Vector = std::vector<double>;

// The defaults of the released code. The learning rate falls to a tenth half way.
constexpr double kLossDivisor = 70, kMomentum = 0.9, kFirstRate = 1, kSecondRate = 0.1;

Vector softmax(const double* logits, Index count) {
  const double largest = *std::max_element(logits, logits + count);
  Vector shares(count);
  for (Index i = 0; i < count; ++i) shares[i] = std::exp(logits[i] - largest);
  const double total = sum_of(count, [&](Index i) { return shares[i]; });
  for (double& share : shares) share /= total;
  return shares;
}

template <class T>
class Dependence {
 public:
  explicit Dependence(Matrix<const T> x) : x_(x), d_(x.rows, x.columns), gram_(x.rows, x.rows) {}

  // Every row's f.
  Vector forms(T frequency, const T* phases, const Vector& exact_shares) const {
    const TileOps<T>& ops = tile_ops<T>();
    const Index n = x_.rows, p = x_.columns;
    const std::vector<T> shares(exact_shares.begin(), exact_shares.end()), ones(p, 1);
    std::vector<T> means(p), variances(p);
    for (Index i = 0; i < n; ++i) {
      ops.quarter_waves(&at(x_, i, 0), frequency, phases, p, d_.row(i));
      ops.add_products(shares[i], d_.row(i), ones.data(), p, means.data());
    }
    for (Index i = 0; i < n; ++i) {
      ops.add_products(-1, means.data(), ones.data(), p, d_.row(i));
      ops.add_products(shares[i], d_.row(i), d_.row(i), p, variances.data());
    }
    gram<T>(d_.in(), nullptr, gram_.out());
    Vector out(n);
    for (Index i = 0; i < n; ++i) {
      out[i] = ops.sum_of_products(shares.data(), gram_.row(i), gram_.row(i), n) -
               ops.sum_of_products(variances.data(), d_.row(i), d_.row(i), p);
    }
    return out;
  }

 private:
  Matrix<const T> x_;
  Workspace<T> d_, gram_;
};

}  // namespace

template <class T>
Logits authors_batch(Matrix<const T> x, Index batch, const double* memory_logits,
                     const T* frequencies, Matrix<const T> phases) {
  const Dependence<T> dependence(x);
  Vector logits(batch, 1), velocity(batch);
  logits.insert(logits.end(), memory_logits, memory_logits + x.rows - batch);
  Values values{};
  for (Index step = 0; step < phases.rows; ++step) {
    const Vector shares = softmax(logits.data(), x.rows), own = softmax(logits.data(), batch);
    const Vector forms = dependence.forms(frequencies[step], &at(phases, step, 0), shares);
    const double loss = dot(shares.data(), forms.data(), x.rows);
    const double penalty = dot(own.data(), own.data(), batch);
    const double rate = 2 * step < phases.rows ? kFirstRate : kSecondRate;
    for (Index i = 0; i < batch; ++i) {
      const double slope =
          2 * shares[i] * (forms[i] - loss) / kLossDivisor + 2 * own[i] * (own[i] - penalty);
      velocity[i] = kMomentum * velocity[i] + slope;
      logits[i] -= rate * velocity[i];
    }
    values.after = std::max(loss, 0.0);
    if (step == 0) values.before = values.after;
  }
  logits.resize(batch);
  return {std::move(logits), values};
}

template Logits authors_batch(Matrix<const float>, Index, const double*, const float*,
                              Matrix<const float>);
template Logits authors_batch(Matrix<const double>, Index, const double*, const double*,
                              Matrix<const double>);

}  // namespace stablefit
