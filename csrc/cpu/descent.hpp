// Minimises a convex quadratic over weights with mean 1, bounds and a floor on the ESS.
#pragma once

#include <functional>
#include <vector>

namespace stablefit {

struct WeightLimits {
  double min_ess;
  double low;
  double high;
};

// Returns the value at `weights`, and sets `slope` to half the gradient.
using Quadratic =
    std::function<double(const std::vector<double>& weights, std::vector<double>& slope)>;

struct Descent {
  std::vector<double> weights;
  double before;  // the value at uniform weights
  double after;
};

// Evaluates the quadratic at most max_iter + 1 times.
Descent descend(const Quadratic& quadratic, std::size_t size, WeightLimits limits, int max_iter);

}  // namespace stablefit
