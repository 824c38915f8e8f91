// Runs every CUDA kernel on the CPU against plain float64 loops. It needs no Python, so that it can
// be built with ThreadSanitizer or AddressSanitizer. Buffers have their exact size, and outputs
// start as NaN. No size is a multiple of a warp or a tile.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "cuda/descent.cuh"
#include "cuda/moments.cuh"
#include "cuda/rff.cuh"

namespace {

using namespace stablefit;
using Doubles = std::vector<double>;

constexpr cuda::Queue kQueue{};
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

// With `count` over 1 the rows go through all three stages of a feature map.
template <class T>
void check_passes(Index n, Index p, int count, bool by_column) {
  const Index size = 1 + p * count, width = 35;
  const auto x = uniform<T>(n * p), base = uniform<T>(n, 0, 1), matrix = uniform<T>(width * size);
  const std::vector<Affine<T>> affine(p, {0.25, 2, 0.5});
  std::vector<T> knots;  // of 3x on [-1, 63/32 - 1]
  for (Index e = 0; e < p * 2 * kKnots; ++e)
    knots.push_back((e % kKnots / T{32} - 1) * (e / kKnots % 2 ? 3 : 1));
  std::vector<Wave<T>> waves;
  for (T value : uniform<T>(p * count)) waves.push_back({value, 1, 2, -value});
  cuda::Source<T> source{
      {x.data(), n, p, by_column ? 1 : p, by_column ? n : 1}, nullptr, nullptr, nullptr, 1};
  if (count > 1) source = {source.x, affine.data(), knots.data(), waves.data(), count};
  auto form = uniform<T>(size * size, -3.0 / size, 3.0 / size);
  for (Index e = 0; e < size * size; ++e) form[e] = form[e % size * size + e / size];
  form[0] = 1;

  Doubles scores(n), clipped(n), products(n * width), plain(size * size), fused(size * size);
  for (Index i = 0; i < n; ++i) {
    Doubles u{1};
    for (Index f = 0; f < p * count; ++f) {
      const double raw = x[by_column ? f / count * n + i : i * p + f / count];
      const double ranked = 3 * std::clamp((raw - 0.25) * 2 + 0.5, -1.0, 63.0 / 32 - 1);
      u.push_back(count > 1 ? 2 * std::cos(waves[f].frequency * ranked + 1) + waves[f].offset
                            : raw);
    }
    for (Index e = 0; e < size * size; ++e) scores[i] += u[e / size] * form[e] * u[e % size];
    clipped[i] = std::clamp(scores[i], 0.5, 1.25);
    for (Index e = 0; e < size * size; ++e) {
      plain[e] += base[i] * u[e / size] * u[e % size];
      fused[e] += base[i] * clipped[i] * u[e / size] * u[e % size];
    }
    for (Index e = 0; e < width * size; ++e)
      products[i * width + e / size] += base[i] * matrix[e] * u[e % size];
  }

  auto workspace = blank<double>(cuda::moments_workspace(n, size)),
       moments = blank<double>(size * size);
  auto by_row = blank<T>(n), table = blank<T>(n * width);
  cuda::moments<T>(kQueue, source, {base.data(), nullptr, 0, 0, nullptr}, workspace.data(),
                   moments.data());
  expect<T>("moments", moments, plain);
  cuda::moments<T>(kQueue, source, {base.data(), form.data(), 0.5, 1.25, by_row.data()},
                   workspace.data(), moments.data());
  expect<T>("fused pass", moments, fused);
  expect<T>("fused pass's weights", by_row, clipped);
  cuda::scores(kQueue, source, form.data(), by_row.data());
  expect<T>("scores", by_row, scores);
  cuda::products(kQueue, source, base.data(), matrix.data(), width, table.data());
  expect<T>("products", table, products);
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

// The oracle is the serial descent, which the Python tests hold against a general solver.
template <class T>
void check_descent(Index batch, int steps) {
  const Index size = batch + 1, rank = 9;
  const auto factors = uniform<double>(size * rank, -0.5, 1);
  std::vector<T> q(size * size);
  for (Index e = 0; e < size * size; ++e) {
    const double *a = &factors[e / size * rank], *b = &factors[e % size * rank];
    q[e] = static_cast<T>(std::inner_product(a, a + rank, b, 0.0));
  }
  const auto quadratic = [&](const double* weights, double* slope) {
    double value = 0;
    for (Index i = 0; i < size; ++i) {
      const double sum =
          std::inner_product(weights, weights + batch, &q[i * size], double{q[i * size + batch]});
      if (i < batch) slope[i] = sum;
      value += (i < batch ? weights[i] : 1) * sum;
    }
    return value;
  };
  const WeightLimits limits{0.7, 0.2, 2};
  auto workspace = blank<double>(kDescentVectors * batch), expected = blank<double>(batch),
       out = blank<double>(batch + 2);
  const Values values =
      descend(SerialTeam{batch}, quadratic, limits, steps, workspace.data(), expected.data());
  std::ranges::fill(workspace, NAN);
  cuda::descend(kQueue, q.data(), batch, limits, steps, workspace.data(), out.data());
  expect<T>("descent", Doubles(out.begin(), out.end() - 2), expected);
  expect<T>("descent's values", Doubles(out.end() - 2, out.end()), {values.before, values.after});
}

template <class T>
void check_all() {
  check_passes<T>(1, 1, 1, false);
  check_passes<T>(419, 17, 1, false);
  check_passes<T>(131, 5, 3, true);
  check_passes<T>(263, 35, 2, false);
  check_passes<T>(45, 33, 1, true);
  check_rff<T>(1, 1, 1);
  check_rff<T>(37, 11, 5);
  check_descent<T>(5, 6);
  check_descent<T>(131, 2);
}

// Long enough for a span to hold several runs, each added to the float64 totals.
void check_long_spans() {
  const Index n = 528 * 512 + 77;
  const auto x = uniform<float>(n);
  Doubles expected(4), moments = blank<double>(4),
                       workspace = blank<double>(cuda::moments_workspace(n, 2));
  for (double value : x)
    expected = {expected[0] + 1, expected[1] + value, expected[2] + value,
                expected[3] + value * value};
  cuda::moments<float>(kQueue, {{x.data(), n, 1, 1, 1}, nullptr, nullptr, nullptr, 1}, {},
                       workspace.data(), moments.data());
  expect<float>("moments of long spans", moments, expected);
}

}  // namespace

// Any argument leaves out the one slow check.
int main(int arguments, char**) {
  check_all<float>();
  check_all<double>();
  if (arguments == 1) check_long_spans();
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
}
