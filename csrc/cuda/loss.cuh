// The decorrelation loss and its gradients, with all the small algebra on the device.
//
//   scan_kernel     each run of rows' heaviest row, and whether its weights are valid
//   prepare_kernel  the weights over the largest, and a shift near the weighted mean
//   moments         of the shifted rows
//   algebra_kernel  the loss, and the matrices that give the gradients from a row
//   scores          the gradient in w
//   products        the gradient in x
//
// The shift is the weighted mean of a few heavy rows from all over the table. A caller that waits
// learns whether it was too far from the mean, and can then run again from the mean itself.
#pragma once

#include "cuda/forms.cuh"
#include "cuda/moments.cuh"
#include "cuda/team.cuh"

namespace stablefit::cuda {

constexpr int kShiftRows = 32;
constexpr double kFurthest = 16;  // the largest squared distance of the shift, in variances

// The status has these entries, and then one for each block. All are 0 if the result is sound.
enum LossStatus { kIsFar, kLossFlags };

inline Index loss_blocks(Queue queue, Index rows) {
  return smaller(ceil_div(rows, kShiftRows), 8 * queue.processors);
}

template <class T>
struct Loss {
  Source<T> source;            // its shift is set here
  const T* weights;            // null means equal ones
  const std::int64_t* groups;  // for each feature. Null makes each a group of its own
  T *loss, *grad_x, *grad_w;   // a gradient that is null is not made
  double* status;              // or null, to skip the checks

  // These lie in the workspace.
  double *heaviest, *heaviest_rows;  // of each block's rows. NaN marks a bad weight
  double *largest, *moments, *means, *pulls, *scratch;
  T *shift, *next_shift, *scaled, *form, *matrix;

  // Points the members into `workspace`, and returns how many doubles they take.
  Index lay_out(Queue queue, double* workspace) {
    const Index width = source.width(), size = 1 + width, rows = source.x.rows;
    Index used = 0;
    const auto take = [&]<class U>(U*& member, Index count) {
      member = workspace ? reinterpret_cast<U*>(workspace + used) : nullptr;
      used += round_up(ceil_div(count * Index{sizeof(U)}, 8), 2);  // to keep 16-byte alignment
    };
    take(heaviest, loss_blocks(queue, rows));
    take(heaviest_rows, loss_blocks(queue, rows));
    take(largest, 1);
    take(moments, size * size);
    take(means, width);
    take(pulls, width);
    take(shift, width);
    take(next_shift, width);
    take(scaled, rows);
    take(form, size * size);
    take(matrix, width * size);
    const Index for_moments = moments_workspace(queue, source), for_forms = forms_workspace(source);
    take(scratch, for_moments > for_forms ? for_moments : for_forms);
    source.shift = shift;
    return used;
  }

  __device__ T weight(Index i) const { return weights ? weights[i] : 1; }
  __device__ bool is_paired(int j, int k) const { return groups ? groups[j] != groups[k] : j != k; }
  __device__ double feature(Index i, int f) const {
    const T value = source.row(i)[f / source.count * source.x.column_stride];
    if (!source.frequencies) return value;
    const T turns = (source.frequencies[f] * value + source.phases[f]) * static_cast<T>(kOverPi);
    return kRootTwo * cospi(turns);
  }
};

struct Largest {  // unlike with `Larger`, NaN wins
  __device__ double operator()(double a, double b) const { return a > b || a != a ? a : b; }
};

template <class T>
__global__ void __launch_bounds__(kTeamThreads) scan_kernel(Loss<T> job) {
  const Index run = (job.source.x.rows + gridDim.x - 1) / gridDim.x, first = run * blockIdx.x;
  const Index end = smaller(first + run, job.source.x.rows);
  T own = 0;
  Index row = 0;
  bool is_valid = true;
#pragma unroll 4
  for (Index i = first + threadIdx.x; i < end; i += kTeamThreads) {
    const T weight = job.weight(i);
    is_valid &= weight >= 0;
    row = weight > own ? i : row;
    own = weight > own ? weight : own;
  }
  const BlockTeam team{};
  double most[] = {is_valid ? double{own} : NAN};
  team.reduce(most, Largest{});
  double where[] = {own == most[0] ? static_cast<double>(row) : 0};
  team.reduce(where, Largest{});
  if (threadIdx.x > 0) return;
  job.heaviest[blockIdx.x] = most[0];
  job.heaviest_rows[blockIdx.x] = where[0];
}

// The grid is that of scan_kernel. With a bad weight, or none above 0, everything becomes NaN.
template <class T>
__global__ void __launch_bounds__(kTeamThreads) prepare_kernel(Loss<T> job) {
  const BlockTeam team{gridDim.x};
  double largest[] = {0};
  team.each([&](Index block) { largest[0] = Largest{}(largest[0], job.heaviest[block]); });
  team.reduce(largest, Largest{});
#pragma unroll 4
  for (Index i = global_thread(); i < job.source.x.rows; i += Index{gridDim.x} * kTeamThreads)
    job.scaled[i] = job.weight(i) / static_cast<T>(largest[0]);
  if (blockIdx.x > 0) return;

  // The heaviest row of each of kShiftRows parts of the table.
  __shared__ double shares[kShiftRows];
  __shared__ Index rows[kShiftRows];
  if (threadIdx.x < kShiftRows) {
    const Index run = (gridDim.x + kShiftRows - 1) / kShiftRows, first = run * threadIdx.x;
    double most = 0, row = 0;
    for (Index block = first; block < smaller(first + run, gridDim.x); ++block) {
      row = job.heaviest[block] > most ? job.heaviest_rows[block] : row;
      most = Largest{}(most, job.heaviest[block]);
    }
    shares[threadIdx.x] = most / largest[0];
    rows[threadIdx.x] = static_cast<Index>(row);
  }
  __syncthreads();
  for (int f = threadIdx.x; f < job.source.width(); f += kTeamThreads) {
    double sum = 0, total = 0;
    for (int r = 0; r < kShiftRows; ++r) {
      sum += shares[r] * job.feature(rows[r], f);
      total += shares[r];
    }
    // A second step undoes the rounding, so that a constant column becomes exactly 0.
    const double rough = sum / total;
    double rest = 0;
    for (int r = 0; r < kShiftRows; ++r) rest += shares[r] * (job.feature(rows[r], f) - rough);
    job.shift[f] = static_cast<T>(rough + rest / total);
  }
  if (threadIdx.x == 0) *job.largest = largest[0];
}

template <class T>
__global__ void move_shift_kernel(Loss<T> job) {
  for (int f = threadIdx.x; f < job.source.width(); f += blockDim.x)
    job.shift[f] = job.next_shift[f];
}

// With m the mean of z, and G its covariance where the loss counts it, the loss is Σ G². The
// gradient in xᵢ is 4 πᵢ G(zᵢ - m), and that in wᵢ is 2 ((zᵢ - m)ᵀ G (zᵢ - m) - the loss) / Σw.
template <class T>
__global__ void __launch_bounds__(kTeamThreads) algebra_kernel(Loss<T> job) {
  const int width = job.source.width(), size = 1 + width;
  const double total = job.moments[0];
  const BlockTeam features{width}, entries{Index{width} * width};
  features.each([&](Index j) { job.means[j] = job.moments[1 + j] / total; });
  __syncthreads();
  const auto cov = [&](int j, int k) {
    return job.moments[(1 + k) * size + 1 + j] / total - job.means[j] * job.means[k];
  };
  // A product, so that NaN in a pair that is left out still reaches the loss.
  const auto counted = [&](int j, int k) { return cov(j, k) * job.is_paired(j, k); };

  double sums[3] = {};  // the loss, mᵀGm, and how many features are far from their shift
  features.each([&](Index feature) {
    const int j = static_cast<int>(feature);
    double pull = 0;
    for (int k = 0; k < width; ++k) {
      const double entry = counted(j, k);
      sums[0] += entry * entry;
      pull += entry * job.means[k];
    }
    job.pulls[j] = pull;
    sums[1] += pull * job.means[j];
    job.next_shift[j] = static_cast<T>(job.shift[j] + job.means[j]);
    sums[2] +=
        job.means[j] * job.means[j] > kFurthest * cov(j, j) && job.next_shift[j] != job.shift[j];
  });
  features.reduce(sums, Add{});

  const double in_x = 4 / total, in_w = 2 / total / *job.largest;
  entries.each([&](Index e) {
    const int j = static_cast<int>(e) / width, k = static_cast<int>(e) % width;
    const double entry = counted(k, j);
    job.matrix[j * size + 1 + k] = static_cast<T>(in_x * entry);
    job.form[(1 + j) * size + 1 + k] = static_cast<T>(in_w * entry);
  });
  features.each([&](Index j) {
    job.matrix[j * size] = static_cast<T>(-in_x * job.pulls[j]);
    job.form[1 + j] = job.form[(1 + j) * size] = static_cast<T>(-in_w * job.pulls[j]);
  });
  if (threadIdx.x > 0) return;
  job.form[0] = static_cast<T>(in_w * (sums[1] - sums[0]));
  *job.loss = static_cast<T>(sums[0]);
  if (job.status) job.status[kIsFar] = sums[2];
}

// Each block's flag is 0 if its part of the results is finite, and otherwise NaN.
template <class T>
__global__ void __launch_bounds__(kTeamThreads) finite_kernel(Loss<T> job) {
  const Index rows = job.source.x.rows, step = Index{gridDim.x} * kTeamThreads;
  T zero = *job.loss * 0;
#pragma unroll 4
  for (Index i = global_thread(); job.grad_w && i < rows; i += step) zero += job.grad_w[i] * 0;
#pragma unroll 4
  for (Index e = global_thread(); job.grad_x && e < rows * job.source.x.columns; e += step)
    zero += job.grad_x[e] * 0;
  double flag[] = {zero};
  BlockTeam{}.reduce(flag, Add{});
  if (threadIdx.x == 0) job.status[kLossFlags + blockIdx.x] = flag[0];
}

// `again` repeats the last call on this workspace, around the mean that it found. The gradient in x
// is that in the features, so it is for sources without Fourier features.
template <class T>
void loss(Queue queue, Loss<T> job, double* workspace, bool again) {
  job.lay_out(queue, workspace);
  const Grid grid{loss_blocks(queue, job.source.x.rows)};
  if (again) {
    launch(queue, move_shift_kernel<T>, {1}, kTeamThreads, job);
  } else {
    launch(queue, scan_kernel<T>, grid, kTeamThreads, job);
    launch(queue, prepare_kernel<T>, grid, kTeamThreads, job);
  }
  moments<T>(queue, job.source, job.scaled, job.scratch, job.moments);
  launch(queue, algebra_kernel<T>, {1}, kTeamThreads, job);
  if (job.grad_w) scores<T>(queue, job.source, job.form, job.scratch, job.grad_w);
  if (job.grad_x) products<T>(queue, job.source, job.scaled, job.matrix, job.scratch, job.grad_x);
  if (job.status) launch(queue, finite_kernel<T>, grid, kTeamThreads, job);
}

}  // namespace stablefit::cuda
