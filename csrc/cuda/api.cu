#include "cuda/api.hpp"
#include "cuda/descent.cuh"
#include "cuda/moments.cuh"
#include "cuda/rff.cuh"

namespace stablefit::cuda {
namespace {

template <class T>
struct Typed {
  const Call& call;

  static T* at(Address address) { return reinterpret_cast<T*>(address); }
  Queue queue() const { return {call.device, call.stream}; }
  Matrix<const T> x() const {
    return {at(call.x), call.rows, call.columns, call.row_stride, call.column_stride};
  }
  Source<T> source(Call::Map map) const {
    return {x(), Typed<Affine<T>>::at(map.affine), at(map.knots), Typed<Wave<T>>::at(map.waves),
            map.count};
  }
  Fourier<T> fourier(Address frequencies, Address phases, Index count) const {
    return {x(), at(frequencies), at(phases), count};
  }
  Weighting<T> weighting(Address base, Address form, double low, double high,
                         Address clipped) const {
    return {at(base), at(form), static_cast<T>(low), static_cast<T>(high), at(clipped)};
  }
};

template <class F>
void in_precision(const Call& call, F f) {
  call.is_double ? f(Typed<double>{call}) : f(Typed<float>{call});
}

double* doubles(Address address) { return Typed<double>::at(address); }

}  // namespace

void Call::moments(Map map, Address base, Address form, double low, double high, Address clipped,
                   Address workspace, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::moments(t.queue(), t.source(map), t.weighting(base, form, low, high, clipped),
                  doubles(workspace), doubles(out));
  });
}

void Call::scores(Map map, Address form, Address out) const {
  in_precision(*this,
               [&](auto t) { cuda::scores(t.queue(), t.source(map), t.at(form), t.at(out)); });
}

void Call::products(Map map, Address weights, Address matrix, Index width, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::products(t.queue(), t.source(map), t.at(weights), t.at(matrix), width, t.at(out));
  });
}

void Call::rff(Address frequencies, Address phases, Index count, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::rff(t.queue(), t.fourier(frequencies, phases, count), t.at(out));
  });
}

void Call::rff_grad(Address frequencies, Address phases, Index count, Address upstream,
                    Address workspace, Address grad_x, Address grad_waves) const {
  in_precision(*this, [&](auto t) {
    cuda::rff_grad(t.queue(), t.fourier(frequencies, phases, count), t.at(upstream),
                   doubles(workspace), t.at(grad_x), t.at(grad_waves));
  });
}

void Call::descend(double min_ess, double low, double high, int max_iter, Address workspace,
                   Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::descend(t.queue(), t.x().data, rows - 1, {min_ess, low, high}, max_iter,
                  doubles(workspace), doubles(out));
  });
}

Index Call::moments_workspace(Map map) const {
  return cuda::moments_workspace(rows, 1 + columns * map.count);
}
Index Call::rff_workspace(Index count) const { return cuda::rff_workspace(rows, columns * count); }
Index Call::descend_workspace() const { return kDescentVectors * (rows - 1); }

}  // namespace stablefit::cuda
