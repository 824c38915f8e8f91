#include "cuda/api.hpp"
#include "cuda/forms.cuh"
#include "cuda/loss.cuh"
#include "cuda/moments.cuh"
#include "cuda/rff.cuh"
#include "cuda/step.cuh"

namespace stablefit::cuda {
namespace {

template <class T>
struct Typed {
  const Call& call;

  static T* at(Address address) { return reinterpret_cast<T*>(address); }
  Queue queue() const { return {call.device, call.stream, call.processors}; }
  Matrix<const T> x() const {
    return {at(call.x), call.rows, call.columns, call.row_stride, call.column_stride};
  }
  Source<T> source() const {
    return {x(), at(call.shift), at(call.frequencies), at(call.phases), call.count};
  }
  Fourier<T> fourier() const { return {x(), at(call.frequencies), at(call.phases), call.count}; }
  Loss<T> loss() const {
    Loss<T> job{};
    job.source = source();
    return job;
  }
  Step<T> step(MemoryAt memory) const {
    const auto [features, weights, variance, steps, size, is_queue, momentum] = memory;
    Step<T> step{};
    step.x = x();
    step.memory = {at(features), at(weights), at(variance), Typed<std::int64_t>::at(steps),
                   size,         is_queue,    momentum};
    step.frequencies = at(call.frequencies);
    step.phases = at(call.phases);
    step.count = call.count;
    return step;
  }
};

template <class F>
auto in_precision(const Call& call, F f) {
  return call.is_double ? f(Typed<double>{call}) : f(Typed<float>{call});
}

double* doubles(Address address) { return Typed<double>::at(address); }

}  // namespace

void Call::moments(Address weights, Address workspace, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::moments(t.queue(), t.source(), t.at(weights), doubles(workspace), doubles(out));
  });
}

void Call::scores(Address form, Address workspace, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::scores(t.queue(), t.source(), t.at(form), doubles(workspace), t.at(out));
  });
}

void Call::products(Address weights, Address matrix, Address workspace, Address out) const {
  in_precision(*this, [&](auto t) {
    cuda::products(t.queue(), t.source(), t.at(weights), t.at(matrix), doubles(workspace),
                   t.at(out));
  });
}

void Call::loss(Address weights, Address groups, Address workspace, std::array<Address, 3> results,
                Address status, bool again) const {
  in_precision(*this, [&](auto t) {
    auto job = t.loss();
    job.weights = t.at(weights);
    job.groups = Typed<std::int64_t>::at(groups);
    job.loss = t.at(results[0]);
    job.grad_x = t.at(results[1]);
    job.grad_w = t.at(results[2]);
    job.status = doubles(status);
    cuda::loss(t.queue(), job, doubles(workspace), again);
  });
}

void Call::rff(Address out) const {
  in_precision(*this, [&](auto t) { cuda::rff(t.queue(), t.fourier(), t.at(out)); });
}

void Call::rff_grad(Address upstream, Address workspace, Address grad_x, Address grad_waves) const {
  in_precision(*this, [&](auto t) {
    cuda::rff_grad(t.queue(), t.fourier(), t.at(upstream), doubles(workspace), t.at(grad_x),
                   t.at(grad_waves));
  });
}

void Call::weigh(MemoryAt memory, bool remember, double largest, std::array<double, 3> limits,
                 int max_iter, Address workspace, Address weights, Address status) const {
  in_precision(*this, [&](auto t) {
    auto step = t.step(memory);
    step.largest = largest;
    step.limits = {limits[0], limits[1], limits[2]};
    step.max_iter = max_iter;
    step.workspace = doubles(workspace);
    step.weights = t.at(weights);
    step.status = doubles(status);
    cuda::weigh(t.queue(), step, remember);
  });
}

Index Call::moments_workspace() const {
  return in_precision(*this, [](auto t) { return cuda::moments_workspace(t.queue(), t.source()); });
}
Index Call::forms_workspace() const {
  return in_precision(*this, [](auto t) { return cuda::forms_workspace(t.source()); });
}
Index Call::loss_workspace() const {
  return in_precision(*this, [](auto t) { return t.loss().lay_out(t.queue(), nullptr); });
}
Index Call::loss_status() const {
  return kLossFlags + loss_blocks({device, stream, processors}, rows);
}
Index Call::rff_workspace() const { return cuda::rff_workspace(rows, columns * count); }
Index Call::weigh_workspace(Index memory_size) const {
  return in_precision(
      *this, [&](auto t) { return t.step({0, 0, 0, 0, memory_size, false, 0}).workspace_size(); });
}

Index launch_count() { return launches; }

}  // namespace stablefit::cuda
