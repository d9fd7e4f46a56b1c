#pragma once

#include <algorithm>
#include <vector>

#include "kernels/arrays.hpp"
#include "kernels/complex_lanes.hpp"

namespace uwsep::demixing {

using namespace lanes;
using Filters = View<std::complex<float>, 3>;

inline constexpr float kDiagonalLoading = 1e-6F;
inline constexpr float kRankTolerance = 1e-10F;  // relative power of rounding error
inline constexpr float kMaxPowerRatio = 4.0F;    // a source's power relative to the first channel's
inline constexpr float kEpsilon = 1e-30F;

inline FloatBatch compute_safe_reciprocal(FloatBatch value, FloatBatch threshold) {
  return xsimd::select(value > threshold, 1.0F / xsimd::max(value, FloatBatch(kEpsilon)),
                       FloatBatch(0.0F));
}

/// Adds the weighted outer products of `data`, (channels, frames), to the lower triangles of
/// `SourceCount` matrices. The sources share each product. Their `weights` are `stride` apart.
template <Index SourceCount>
void accumulate_covariances(View<const Complex, 2> data, const FloatBatch* weights, Index stride,
                            AlignedVector<Complex>* matrices) {
  const Index size = data.shape[0], frame_count = data.shape[1];
  Index prefetched_channel = 0;
  const auto sum_products = [&](Index i, Index j, auto compute_product, auto add_sums) {
    const Complex *a = &data(i, 0), *b = &data(j, 0);
    // Each of the first calls prefetches one channel's next block of frames.
    const Complex* next_block = &data(std::min(prefetched_channel++, size - 1), 0) + frame_count;
    FloatBatch re[SourceCount], im[SourceCount];
    unroll_loop<SourceCount>([&](Index source)
                                 UWSEP_INLINE_LAMBDA { re[source] = im[source] = 0.0F; });
    for (Index frame = 0; frame < frame_count; ++frame) {
      prefetch(next_block, frame * sizeof(Complex));
      if (sizeof(Complex) > 64) prefetch(next_block, frame * sizeof(Complex) + 64);
      const Complex product = compute_product(a[frame], b[frame]);
      unroll_loop<SourceCount>([&](Index source) UWSEP_INLINE_LAMBDA {
        re[source] += product.re * weights[source * stride + frame];
        im[source] += product.im * weights[source * stride + frame];
      });
    }
    unroll_loop<SourceCount>([&](Index source) UWSEP_INLINE_LAMBDA {
      add_sums(matrices[source].data(), re[source], im[source]);
    });
  };
  for (Index i = 0; i < size; ++i) {
    for (Index j = 0; j < i; ++j) {
      sum_products(
          i, j, [](const Complex& a, const Complex& b) { return multiply_conjugate(a, b); },
          [=](Complex* matrix, FloatBatch re, FloatBatch im) { matrix[i * size + j] += {re, im}; });
    }
  }
  for (Index i = 0; i < size; i += 2) {  // two real diagonal entries at a time
    sum_products(
        i, std::min(i + 1, size - 1),
        [](const Complex& a, const Complex& b) { return Complex{norm(a), norm(b)}; },
        [=](Complex* matrix, FloatBatch first, FloatBatch second) {
          matrix[i * (size + 1)].re += first;
          if (i + 1 < size) matrix[(i + 1) * (size + 1)].re += second;
        });
  }
}

/// The demixing vectors of one tile of bins, y_k = w_k^H x, updated by iterative projection.
///
/// The channels are whitened first. The updates are invariant to whitening, which lets float32
/// resolve the highly correlated channels of a small array.
class DemixingTile {
 public:
  void initialise_bins(Spectrum spectrum, Index first_bin, Index source_count) {
    channel_count_ = spectrum.shape[0];
    frame_count_ = spectrum.shape[1];
    source_count_ = source_count;
    data_.resize(frame_count_ * channel_count_);
    whitening_.resize(channel_count_ * channel_count_);
    vectors_.resize(source_count * channel_count_);
    for (Index m = 0; m < channel_count_; ++m) {
      for (Index frame = 0; frame < frame_count_; ++frame) {
        get_value(frame, m) =
            load_complex(&spectrum(m, frame, first_bin), spectrum.shape[2] - first_bin);
      }
      whiten_channel(m);
    }
  }

  /// Writes |y_k|^2 as (sources, frames), with rows `stride` apart.
  void compute_powers(FloatBatch* powers, Index stride) const {
    for_each_frame_block([&]<int StaticSize>(Index source, Index begin_frame, Index end_frame) {
      const Index size = StaticSize > 0 ? StaticSize : channel_count_, frame_count = frame_count_;
      auto vector = create_workspace<StaticSize>(size);
      for (Index m = 0; m < size; ++m) vector[m] = vectors_[source * size + m];
      const Complex* data = data_.data();
      for (Index frame = begin_frame; frame < end_frame; ++frame) {
        Complex sum;
        for (Index m = 0; m < size; ++m)
          sum = multiply_add_conjugate(sum, data[m * frame_count + frame], vector[m]);
        powers[source * stride + frame] = norm(sum);
      }
    });
  }

  /// Updates the demixing vectors sequentially. `weights` is (sources, frames), with rows `stride`
  /// apart.
  void update_vectors(const FloatBatch* weights, Index stride) {
    std::vector covariances(source_count_, AlignedVector<Complex>(channel_count_ * channel_count_));
    const Index block_length = get_block_length();
    for (Index begin_frame = 0; begin_frame < frame_count_; begin_frame += block_length) {
      const Index count = std::min(block_length, frame_count_ - begin_frame);
      for (Index source = 0; source < source_count_; source += 4) {
        const Index group_size = source_count_ - source;
        const auto accumulate = group_size == 1   ? accumulate_covariances<1>
                                : group_size == 2 ? accumulate_covariances<2>
                                : group_size == 3 ? accumulate_covariances<3>
                                                  : accumulate_covariances<4>;
        accumulate({&data_[begin_frame], {channel_count_, count}, {frame_count_, 1}},
                   weights + source * stride + begin_frame, stride, &covariances[source]);
      }
    }
    for (Index source = 0; source < source_count_; ++source)
      project_vector(source, covariances[source]);
  }

  /// Writes the filters that estimate each source's image at the first channel.
  void write_filters(Filters filters, Index first_bin) const {
    for (Index source = 0; source < source_count_; ++source) {
      const AlignedVector<Complex> column = compute_mixing_column(source);
      const Complex* vector = &vectors_[source * channel_count_];
      const FloatBatch alignment = compute_inner_product(vector, column.data()).re;
      Complex scale = column[0] * compute_safe_reciprocal(alignment, FloatBatch(kEpsilon));
      // Nearly parallel vectors give very large sources that cancel. The fallback, a least-squares
      // fit of the single source, is bounded.
      const FloatBatch power = compute_inner_product(vector, vector).re;
      const auto is_bounded = norm(scale) * power < kMaxPowerRatio;
      const Complex least_squares_scale =
          vector[0] * compute_safe_reciprocal(power, FloatBatch(kEpsilon));
      scale = select(is_bounded, scale, least_squares_scale) * reference_amplitude_;
      for (Index m = 0; m < channel_count_; ++m) {
        Complex sum;
        for (Index i = m; i < channel_count_; ++i) {
          sum += multiply_conjugate(whitening_[i * channel_count_ + m], vector[i]);
        }
        store_complex(sum * scale, &filters(source, m, first_bin), filters.shape[2] - first_bin);
      }
    }
  }

 private:
  Complex& get_value(Index frame, Index m) { return data_[m * frame_count_ + frame]; }

  Index get_block_length() const { return std::max<Index>(192 / channel_count_, 32); }

  /// Calls `function(source, begin_frame, end_frame)` on blocks of frames that stay in the cache
  /// while every source is processed.
  template <class Function>
  void for_each_frame_block(Function function) const {
    const Index block_length = get_block_length();
    for (Index begin_frame = 0; begin_frame < frame_count_; begin_frame += block_length) {
      const Index end_frame = std::min(begin_frame + block_length, frame_count_);
      for (Index source = 0; source < source_count_; ++source) {
        switch (channel_count_) {
          case 2:
            function.template operator()<2>(source, begin_frame, end_frame);
            break;
          case 3:
            function.template operator()<3>(source, begin_frame, end_frame);
            break;
          case 4:
            function.template operator()<4>(source, begin_frame, end_frame);
            break;
          default:
            function.template operator()<0>(source, begin_frame, end_frame);
        }
      }
    }
  }

  /// Sets w_k to V^-1 a_k with w_k^H V w_k = 1. `matrix` is V, and is overwritten.
  void project_vector(Index source, AlignedVector<Complex>& matrix) {
    const Index size = channel_count_;
    FloatBatch trace(kEpsilon);
    for (Index m = 0; m < size; ++m) trace += matrix[m * size + m].re;
    for (Complex& entry : matrix) entry = entry * (1.0F / trace);
    for (Index m = 0; m < size; ++m) matrix[m * size + m].re += kDiagonalLoading / size;
    AlignedVector<Complex> workspace(size);
    invert_hermitian<0>(matrix, workspace, size, FloatBatch(kDiagonalLoading / size));

    const AlignedVector<Complex> column = compute_mixing_column(source);
    Complex* vector = &vectors_[source * size];
    for (Index m = 0; m < size; ++m) vector[m] = multiply_hermitian_row(matrix, size, m, column);
    const FloatBatch quadratic_form =
        compute_inner_product(vector, column.data()).re * trace / FloatBatch(frame_count_);
    const FloatBatch scale =
        xsimd::sqrt(compute_safe_reciprocal(quadratic_form, FloatBatch(kEpsilon)));
    for (Index m = 0; m < size; ++m) vector[m] = vector[m] * scale;
  }

  /// Returns b^H a.
  Complex compute_inner_product(const Complex* a, const Complex* b) const {
    Complex sum;
    for (Index m = 0; m < channel_count_; ++m) sum += multiply_conjugate(a[m], b[m]);
    return sum;
  }

  Complex compute_correlation(Index i, Index j) {
    Complex sum;
    for (Index frame = 0; frame < frame_count_; ++frame)
      sum += multiply_conjugate(get_value(frame, i), get_value(frame, j));
    return sum * FloatBatch(1.0F / frame_count_);
  }

  /// Performs one Gram-Schmidt step. The demixing vectors initially select the first channels.
  void whiten_channel(Index m) {
    Complex* row = &whitening_[m * channel_count_];
    row[m].re = FloatBatch(1.0F);
    const FloatBatch input_power = compute_correlation(m, m).re;
    for (Index j = 0; j < m; ++j) {
      const Complex projection = compute_correlation(m, j);
      for (Index frame = 0; frame < frame_count_; ++frame)
        get_value(frame, m) -= projection * get_value(frame, j);
      for (Index i = 0; i <= j; ++i) row[i] -= projection * whitening_[j * channel_count_ + i];
      if (m < source_count_) vectors_[m * channel_count_ + j] = conj(projection);
    }
    const FloatBatch residual_power = compute_correlation(m, m).re;
    const FloatBatch scale = xsimd::sqrt(
        compute_safe_reciprocal(residual_power, input_power * kRankTolerance + kEpsilon));
    for (Index frame = 0; frame < frame_count_; ++frame)
      get_value(frame, m) = get_value(frame, m) * scale;
    for (Index i = 0; i <= m; ++i) row[i] = row[i] * scale;
    if (m < source_count_) vectors_[m * channel_count_ + m].re = residual_power * scale;
    if (m == 0) reference_amplitude_ = residual_power * scale;
  }

  /// Returns the direction of `source`'s column of the mixing matrix: the component of its demixing
  /// vector that is orthogonal to the others. With more channels than sources, this is OverIVA's
  /// orthogonal constraint.
  AlignedVector<Complex> compute_mixing_column(Index source) const {
    AlignedVector<Complex> basis(source_count_ * channel_count_);
    for (Index step = 0; step < source_count_; ++step) {
      Complex* row = &basis[step * channel_count_];
      std::copy_n(&vectors_[(source + 1 + step) % source_count_ * channel_count_], channel_count_,
                  row);
      const FloatBatch squared_norm = compute_inner_product(row, row).re;
      for (Index previous_step = 0; previous_step < step; ++previous_step) {
        const Complex* other = &basis[previous_step * channel_count_];
        const Complex projection = compute_inner_product(row, other);
        for (Index m = 0; m < channel_count_; ++m) row[m] -= projection * other[m];
      }
      const FloatBatch threshold = squared_norm * kRankTolerance + kEpsilon;
      const FloatBatch scale =
          xsimd::sqrt(compute_safe_reciprocal(compute_inner_product(row, row).re, threshold));
      for (Index m = 0; m < channel_count_; ++m) row[m] = row[m] * scale;
    }
    return {basis.end() - channel_count_, basis.end()};
  }

  Index channel_count_ = 0;
  Index frame_count_ = 0;
  Index source_count_ = 0;
  AlignedVector<Complex> data_;
  AlignedVector<Complex> whitening_;
  AlignedVector<Complex> vectors_;
  FloatBatch reference_amplitude_{0.0F};
};

}  // namespace uwsep::demixing
