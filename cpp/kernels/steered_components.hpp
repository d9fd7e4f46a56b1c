#pragma once

#include "kernels/complex_lanes.hpp"

// A packed Hermitian matrix is size * size real values: the real parts of its lower triangle, with
// their imaginary parts in the transposed positions.
namespace uwsep::lanes {

/// Returns entry (i, j), for j < i, of a packed matrix.
XSIMD_INLINE Complex get_packed_entry(const FloatBatch* matrix, Index size, Index i, Index j) {
  return {matrix[i * size + j], matrix[j * size + i]};
}

XSIMD_INLINE void set_packed_entry(FloatBatch* matrix, Index size, Index i, Index j,
                                   Complex value) {
  matrix[i * size + j] = value.re;
  matrix[j * size + i] = value.im;
}

/// The components' spatial covariances in one tile of bins, and the gradients of the sources'.
///
/// Both are packed, and steered by the current delays, so frames with constant delays need no
/// complex rotation. `StaticSize` is the channel count, or 0 if that is known only at run time.
template <int StaticSize>
class SteeredComponents {
 public:
  /// `coherence` is (components, channels, channels), with the sources first.
  SteeredComponents(const Complex* coherence, Index component_count, Index source_count,
                    Index channel_count)
      : coherence_(coherence),
        component_count_(component_count),
        channel_count_(channel_count),
        covariances_(component_count * get_entry_count()),
        steered_gradients_(source_count * get_entry_count(), FloatBatch(0.0F)),
        gradients_(source_count * get_entry_count()),
        rotations_(source_count * get_entry_count()),
        has_steered_gradient_(source_count) {
    const Index size = get_size();
    for (Index component = 0; component < component_count; ++component, coherence += size * size) {
      FloatBatch* covariance = &covariances_[component * size * size];
      for (Index i = 0; i < size; ++i) {
        covariance[i * size + i] = coherence[i * size + i].re;
        for (Index j = 0; j < i; ++j)
          set_packed_entry(covariance, size, i, j, coherence[i * size + j]);
      }
    }
  }

  const FloatBatch* get_covariance(Index component) const {
    return &covariances_[component * get_entry_count()];
  }

  /// Steers a source by the delays at `frame` of `phase_cycles`, which is (channels, frames).
  void steer_source(Index source, View<const float, 2> phase_cycles, Index frame, FloatBatch bin) {
    if (has_steered_gradient_[source]) flush_gradient(source);
    const Index size = get_size(), offset = source * size * size;
    Complex* rotation = &rotations_[offset];  // a_i conj(a_j), where a_0 = 1
    FloatBatch* covariance = &covariances_[offset];
    const Complex* coherence = coherence_ + offset;
    for_each_lower_entry<StaticSize>(size, [&](Index i, Index j) UWSEP_INLINE_LAMBDA {
      const Complex value =
          j == 0 ? compute_phasor(bin * (phase_cycles(0, frame) - phase_cycles(i, frame)))
                 : multiply_conjugate(rotation[i * size], rotation[j * size]);
      rotation[i * size + j] = value;
      set_packed_entry(covariance, size, i, j, coherence[i * size + j] * value);
    });
  }

  /// Writes the lower triangle of the covariances' weighted sum to `mixture`.
  template <class Matrix>
  XSIMD_INLINE void compute_mixture(const FloatBatch* weights, Matrix& mixture) const {
    const Index size = get_size();
    const auto sum_entries = [&]<Index Count>(IndexConstant<Count>, Index i,
                                              Index first_j) UWSEP_INLINE_LAMBDA {
      Complex sums[Count];
      for (Index component = 0; component < component_count_; ++component) {
        const FloatBatch *covariance = get_covariance(component), weight = weights[component];
        unroll_loop<Count>([&](Index index) UWSEP_INLINE_LAMBDA {
          const Index j = std::min(first_j + index, i);
          sums[index] += get_packed_entry(covariance, size, i, j) * weight;
        });
      }
      unroll_loop<Count>([&](Index index) UWSEP_INLINE_LAMBDA {
        const Index j = first_j + index;
        if (j <= i)
          mixture[i * size + j] = {sums[index].re, j < i ? sums[index].im : FloatBatch(0.0F)};
      });
    };
    // A row, or four entries of one, keeps the sums in registers.
    if constexpr (StaticSize > 0) {
      unroll_loop<StaticSize>([&]<Index Row>(IndexConstant<Row>) UWSEP_INLINE_LAMBDA {
        sum_entries(IndexConstant<Row + 1>{}, Row, 0);
      });
    } else {
      for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j <= i; j += 4) sum_entries(IndexConstant<4>{}, i, j);
      }
    }
  }

  /// Returns the product of `vector` and the first row of a component's covariance.
  template <class Vector>
  XSIMD_INLINE Complex multiply_first_row(Index component, const Vector& vector) const {
    const FloatBatch* covariance = get_covariance(component);
    Complex sum = vector[0] * covariance[0];
    for (Index i = 1; i < get_size(); ++i)
      sum = multiply_add_conjugate(sum, vector[i], get_packed_entry(covariance, get_size(), i, 0));
    return sum;
  }

  /// Adds `weight` times `term`, a packed matrix with a halved diagonal, to a source's gradient.
  template <class Matrix>
  XSIMD_INLINE void add_gradient(Index source, const Matrix& term, FloatBatch weight) {
    FloatBatch* sums = &steered_gradients_[source * get_entry_count()];
    has_steered_gradient_[source] = 1;
    for_each_index<StaticSize * StaticSize>(
        get_entry_count(),
        [&](Index entry) UWSEP_INLINE_LAMBDA { sums[entry] += term[entry] * weight; });
  }

  /// Returns the lower triangle of the gradient with respect to a source's unsteered coherence.
  const Complex* collect_gradient(Index source) {
    flush_gradient(source);
    const Index offset = source * get_entry_count();
    for (Index entry = offset; entry < offset + get_entry_count(); entry += get_size() + 1)
      gradients_[entry].re = steered_gradients_[entry] * 2.0F;
    return &gradients_[offset];
  }

 private:
  Index get_size() const { return StaticSize > 0 ? StaticSize : channel_count_; }
  Index get_entry_count() const { return get_size() * get_size(); }

  /// Moves the steered gradient's off-diagonal entries to the unsteered one.
  void flush_gradient(Index source) {
    const Index size = get_size(), offset = source * size * size;
    FloatBatch* steered = &steered_gradients_[offset];
    Complex* gradient = &gradients_[offset];
    const Complex* rotation = &rotations_[offset];
    for_each_lower_entry<StaticSize>(size, [&](Index i, Index j) UWSEP_INLINE_LAMBDA {
      gradient[i * size + j] = multiply_add_conjugate(
          gradient[i * size + j], get_packed_entry(steered, size, i, j), rotation[i * size + j]);
      set_packed_entry(steered, size, i, j, {});
    });
  }

  const Complex* coherence_;
  Index component_count_, channel_count_;
  AlignedVector<FloatBatch> covariances_, steered_gradients_;
  AlignedVector<Complex> gradients_, rotations_;
  std::vector<int> has_steered_gradient_;
};

}  // namespace uwsep::lanes
