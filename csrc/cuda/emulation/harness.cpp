// Runs every CUDA kernel on the CPU against plain float64 loops. It needs no Python, so that it can
// be built with ThreadSanitizer or AddressSanitizer. Buffers have their exact size, and outputs
// start as NaN. No count of rows is a multiple of a warp or a tile.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "cuda/forms.cuh"
#include "cuda/loss.cuh"
#include "cuda/moments.cuh"
#include "cuda/rff.cuh"
#include "cuda/step.cuh"

namespace {

using namespace stablefit;
using Doubles = std::vector<double>;

constexpr cuda::Queue kQueue{0, 0, 1};
std::mt19937 generator(0);
int passed = 0, failed = 0;

template <class T>
std::vector<T> uniform(Index size, double low = -1, double high = 1) {
  std::vector<T> values(size);
  for (T& value : values)
    value = static_cast<T>(std::uniform_real_distribution(low, high)(generator));
  return values;
}

template <class T>
std::vector<T> blank(Index size) {
  return std::vector<T>(size, NAN);
}

template <class T, class Actual>
void expect(const char* name, const Actual& actual, const Doubles& expected) {
  double largest = 0;
  for (double value : expected) largest = std::max(largest, std::abs(value));
  const auto close = [&](double a, double b) {
    return std::abs(a - b) <= (sizeof(T) == 4 ? 1e-4 : 1e-10) * largest;
  };
  const bool same = std::ranges::equal(actual, expected, close);
  if (!same) std::printf("FAILED: %s in float%zu\n", name, 8 * sizeof(T));
  ++(same ? passed : failed);
}

enum class Order { kRows, kColumns, kOffByOne, kEveryOther };

// With `count` over 1 the features are Fourier features.
template <class T>
void check_passes(Index n, Index p, Order order, int count = 1) {
  const Index q = p * count, size = 1 + q, skip = order == Order::kOffByOne;
  const Index pitch = order == Order::kEveryOther ? 2 * p : p;
  const auto stored = uniform<T>(skip + (n - 1) * pitch + p), weights = uniform<T>(n, 0, 1),
             shift = uniform<T>(q), frequencies = uniform<T>(q), phases = uniform<T>(q);
  const Matrix<const T> x = order == Order::kColumns
                                ? Matrix<const T>{stored.data(), n, p, 1, n}
                                : Matrix<const T>{stored.data() + skip, n, p, pitch, 1};
  const cuda::Source<T> source{x, shift.data(), count > 1 ? frequencies.data() : nullptr,
                               phases.data(), count};
  auto form = uniform<T>(size * size);
  for (Index e = 0; e < size * size; ++e) form[e] = form[e % size * size + e / size];

  Doubles scores(n), products(n * q), sums(size * size);
  for (Index i = 0; i < n; ++i) {
    Doubles u{1};
    for (Index f = 0; f < q; ++f) {
      const double raw = x.data[i * x.row_stride + f / count * x.column_stride];
      const double wave = std::sqrt(2.0) * std::cos(frequencies[f] * raw + phases[f]);
      u.push_back((count > 1 ? wave : raw) - shift[f]);
    }
    for (Index j = 0; j < size; ++j) {
      const double applied = std::inner_product(u.begin(), u.end(), &form[j * size], 0.0);
      scores[i] += u[j] * applied;
      if (j > 0) products[i * q + j - 1] = weights[i] * applied;
      for (Index k = 0; k < size; ++k) sums[j * size + k] += weights[i] * u[j] * u[k];
    }
  }

  auto workspace = blank<double>(cuda::moments_workspace(kQueue, source)),
       moments = blank<double>(size * size), padded = blank<double>(cuda::forms_workspace(source));
  auto by_row = blank<T>(n), table = blank<T>(n * q);
  cuda::moments(kQueue, source, weights.data(), workspace.data(), moments.data());
  expect<T>("moments", moments, sums);
  if (n > 1000) return;  // only the moments have runs
  cuda::scores(kQueue, source, form.data(), padded.data(), by_row.data());
  expect<T>("scores", by_row, scores);
  cuda::products(kQueue, source, weights.data(), &form[size], padded.data(), table.data());
  expect<T>("products", table, products);
}

// Pairs of neighbouring columns are groups. Several processors give the scans several blocks.
template <class T>
void check_loss(Index n, Index p, Index processors) {
  auto x = uniform<T>(n * p, 9, 11);
  const auto weights = uniform<T>(n, 0, 50);
  for (Index e = 0; e < n * p; ++e) x[e] += x[e - e % p];
  std::vector<std::int64_t> groups(p);
  for (Index j = 0; j < p; ++j) groups[j] = j / 2;

  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  Doubles means(p), cov(p * p), in_x(n * p), in_w(n);
  for (Index e = 0; e < n * p; ++e) means[e % p] += weights[e / p] / total * x[e];
  const auto centred = [&](Index i, Index j) { return x[i * p + j] - means[j]; };
  for (Index e = 0; e < n * p * p; ++e) {
    const Index i = e / (p * p), j = e / p % p, k = e % p;
    if (groups[j] != groups[k])
      cov[j * p + k] += weights[i] / total * centred(i, j) * centred(i, k);
  }
  const double value = std::inner_product(cov.begin(), cov.end(), cov.begin(), 0.0);
  for (Index e = 0; e < n * p * p; ++e) {
    const Index i = e / (p * p), j = e / p % p, k = e % p;
    in_x[i * p + j] += 4 * weights[i] / total * cov[j * p + k] * centred(i, k);
    in_w[i] += 2 / total * (centred(i, j) * centred(i, k) - cov[j * p + k]) * cov[j * p + k];
  }

  const cuda::Queue queue{0, 0, processors};
  auto loss = blank<T>(1), grad_x = blank<T>(n * p), grad_w = blank<T>(n);
  auto status = blank<double>(cuda::kLossFlags + cuda::loss_blocks(queue, n));
  cuda::Loss<T> job{};
  job.source = {{x.data(), n, p, p, 1}, nullptr, nullptr, nullptr, 1};
  job.weights = weights.data();
  job.groups = groups.data();
  job.loss = loss.data();
  job.grad_x = grad_x.data();
  job.grad_w = grad_w.data();
  job.status = status.data();
  auto workspace = blank<double>(job.lay_out(queue, nullptr));
  for (bool again : {false, true}) {
    cuda::loss(queue, job, workspace.data(), again);
    expect<T>("the loss", loss, {value});
    expect<T>("the loss's gradient in x", grad_x, in_x);
    expect<T>("the loss's gradient in w", grad_w, in_w);
    expect<T>("the loss's status", status, Doubles(status.size()));
  }
}

template <class T>
void check_rff(Index n, Index p, Index k) {
  const Index q = p * k;
  const auto x = uniform<T>(n * p, -9, 9), frequencies = uniform<T>(q), phases = uniform<T>(q),
             upstream = uniform<T>(n * q);
  Doubles features(n * q), in_x(n * p), in_waves(2 * q);
  for (Index e = 0; e < n * q; ++e) {
    const double value = x[e / k], angle = frequencies[e % q] * value + phases[e % q];
    const double in_angle = -std::sqrt(2.0) * std::sin(angle) * upstream[e];
    features[e] = std::sqrt(2.0) * std::cos(angle);
    in_x[e / k] += in_angle * frequencies[e % q];
    in_waves[e % q] += in_angle * value;
    in_waves[q + e % q] += in_angle;
  }
  const cuda::Fourier<T> fourier{{x.data(), n, p, p, 1}, frequencies.data(), phases.data(), k};
  auto out = blank<T>(n * q), grad_x = blank<T>(n * p), grad_waves = blank<T>(2 * q);
  auto workspace = blank<double>(cuda::rff_workspace(n, q));
  cuda::rff(kQueue, fourier, out.data());
  cuda::rff_grad(kQueue, fourier, upstream.data(), workspace.data(), grad_x.data(),
                 grad_waves.data());
  expect<T>("rff", out, features);
  expect<T>("rff's gradient in x", grad_x, in_x);
  expect<T>("rff's gradient in the waves", grad_waves, in_waves);
}

void standardise(Doubles& values) {
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / values.size();
  for (double& value : values) value -= mean;
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  for (double& value : values) value *= squares > 1e-20 ? std::sqrt(values.size() / squares) : 0;
}

// Each row's terms: its features, and their products between columns.
template <class T>
std::vector<Doubles> terms_of(std::vector<Doubles> columns, const T* frequencies, const T* phases,
                              std::size_t k) {
  std::vector<Doubles> z, terms(columns[0].size());
  for (std::size_t f = 0; f < columns.size() * k; ++f) {
    standardise(z.emplace_back(columns[f / k]));
    for (double& value : z[f]) value = std::cos(frequencies[f] * value + phases[f]);
    standardise(z[f]);
  }
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (std::size_t f = 0; f < z.size(); ++f) {
      terms[i].push_back(z[f][i]);
      for (std::size_t g = 0; g < z.size(); ++g) {
        if (f / k != g / k) terms[i].push_back(z[f][i] * z[g][i]);
      }
    }
  }
  return terms;
}

// The descent is the serial one, which the Python tests hold against a general solver.
template <class T>
void check_step(Index batch, Index size, Index filled, Index p, int k, bool is_queue) {
  auto x = uniform<T>(batch * p), features = uniform<T>(size * p), weights = uniform<T>(size, 0, 2),
       variance = uniform<T>(size, 0.2, 1);
  const auto frequencies = uniform<T>(p * k, 0.5, 1.5), phases = uniform<T>(p * k);
  for (Index slot = filled; slot < size; ++slot) weights[slot] = variance[slot] = 0;
  std::vector<Doubles> columns(p);
  for (Index j = 0; j < p; ++j) {
    double mean = 0;
    for (Index i = 0; i < batch; ++i) columns[j].push_back(x[i * p + j]);
    for (Index i = 0; i < filled; ++i) mean += double{features[i * p + j]} / filled;
    for (Index i = 0; i < filled; ++i) {
      const double stretch = is_queue ? 1 : 1 / std::sqrt(double{variance[i]});
      columns[j].push_back(mean + (features[i * p + j] - mean) * stretch);
    }
  }
  const auto terms = terms_of(columns, frequencies.data(), phases.data(), k);
  const auto quadratic = [&](const double* own, double* slope) {
    Doubles sums(terms[0].size());
    for (Index i = 0; i < batch + filled; ++i) {
      for (std::size_t t = 0; t < sums.size(); ++t)
        sums[t] += (i < batch ? own[i] : weights[i - batch]) * terms[i][t];
    }
    for (Index i = 0; i < batch; ++i)
      slope[i] = std::inner_product(sums.begin(), sums.end(), terms[i].begin(), 0.0);
    return std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0);
  };
  const WeightLimits limits{0.8, 0.2, 2};
  auto scratch = blank<double>(kDescentVectors * batch), solved = blank<double>(batch);
  const Values values =
      descend(SerialTeam{batch}, quadratic, limits, 2, scratch.data(), solved.data());
  const double total = std::accumulate(weights.begin(), weights.end(), 1.0 * batch);
  const double scale = 1 / (total * total * terms[0].size());
  Doubles remembered(size * p);
  for (Index e = 0; e < size * p; ++e) {
    const double kept = !is_queue && e < filled * p ? 0.75 : 0;
    remembered[e] =
        e < batch * p ? kept * features[e] + (1 - kept) * x[e] : features[e - is_queue * batch * p];
  }

  std::int64_t steps = 7;
  auto out = blank<T>(batch);
  auto status = blank<double>(cuda::kStatusSize);
  const cuda::Memory<T> memory{
      features.data(), weights.data(), variance.data(), &steps, size, is_queue, 0.75};
  cuda::Step<T> step{{x.data(), batch, p, p, 1},
                     memory,
                     frequencies.data(),
                     phases.data(),
                     k,
                     1e30,
                     limits,
                     2,
                     nullptr,
                     out.data(),
                     status.data()};
  auto workspace = blank<double>(step.workspace_size());
  step.workspace = workspace.data();
  cuda::weigh(kQueue, step, true);
  expect<T>("a step's weights", out, solved);
  expect<T>("a step's values", Doubles{status[cuda::kBefore], status[cuda::kAfter]},
            {scale * values.before, scale * values.after});
  expect<T>("a step's memory", features, remembered);
  x[3 * p + 1] = NAN;
  cuda::weigh(kQueue, step, true);
  expect<T>("a bad step's weights", out, Doubles(batch, 1));
  expect<T>("a bad step's memory", features, remembered);
  expect<T>("a bad step's place",
            Doubles{status[cuda::kBadRow], status[cuda::kBadColumn], 1.0 * steps}, {3, 1, 8});
}

template <class T>
void check_all() {
  constexpr Index kPack = cuda::Pack<T>::kSize;
  check_passes<T>(1, 1, Order::kRows);
  check_passes<T>(777, 4 * kPack, Order::kRows);
  check_passes<T>(301, 3 * kPack, Order::kEveryOther);
  check_passes<T>(301, 4 * kPack, Order::kOffByOne);
  check_passes<T>(45, 13, Order::kColumns);
  for (Index packs : {5, 16, 17, 32, 64}) {
    check_passes<T>(packs < 32 ? 263 : 51, packs * kPack, Order::kRows);
    check_passes<T>(45, packs * kPack - 1, packs % 2 ? Order::kRows : Order::kColumns);
  }
  check_passes<T>(131, 5, Order::kColumns, 3);
  check_passes<T>(45, 17, Order::kRows, 5);
  check_loss<T>(1301, 4, 5);
  check_loss<T>(45, 21, 1);
  check_rff<T>(1, 1, 1);
  check_rff<T>(37, 11, 5);
  check_step<T>(5, 0, 0, 2, 1, false);
  check_step<T>(131, 20, 13, 3, 2, false);
  check_step<T>(9, 37, 30, 14, 5, true);
}

// Long enough for a block to add several runs to its float64 totals.
void check_runs() {
  check_passes<float>(2 * 128 * 40 + 77, 36, Order::kRows);
  check_passes<float>(128 * 12 + 5, 132, Order::kRows);
  check_passes<float>(2 * 128 * 1024 + 77, 2, Order::kRows);
}

}  // namespace

int main() {
  check_all<float>();
  check_all<double>();
  check_runs();
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
}
