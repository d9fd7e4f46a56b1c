#pragma once

#include <array>
#include <complex>
#include <type_traits>
#include <utility>

#include "support/tiles.hpp"

// Small complex matrices, with one frequency bin in each SIMD lane.
namespace uwsep::lanes {

using FloatBatch = Batch<float>;
inline constexpr Index kLaneCount = kLanes<float>;

struct Complex {
  FloatBatch re{0.0F};
  FloatBatch im{0.0F};

  void operator+=(Complex other) { *this = {re + other.re, im + other.im}; }
  void operator-=(Complex other) { *this = {re - other.re, im - other.im}; }
};

inline Complex conj(Complex a) { return {a.re, -a.im}; }
inline FloatBatch norm(Complex a) { return a.re * a.re + a.im * a.im; }
inline Complex operator*(Complex a, FloatBatch b) { return {a.re * b, a.im * b}; }
inline Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
/// Returns a conj(b).
inline Complex multiply_conjugate(Complex a, Complex b) {
  return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

/// Returns sum + a conj(b), in four instructions where the operators would take six.
inline Complex multiply_add_conjugate(Complex sum, Complex a, Complex b) {
  return {xsimd::fma(a.re, b.re, xsimd::fma(a.im, b.im, sum.re)),
          xsimd::fma(a.im, b.re, xsimd::fnma(a.re, b.im, sum.im))};
}

/// Returns sum - a conj(b).
inline Complex multiply_subtract_conjugate(Complex sum, Complex a, Complex b) {
  return {xsimd::fnma(a.re, b.re, xsimd::fnma(a.im, b.im, sum.re)),
          xsimd::fnma(a.im, b.re, xsimd::fma(a.re, b.im, sum.im))};
}

/// Returns sum + a b.
inline Complex multiply_add(Complex sum, Complex a, Complex b) {
  return {xsimd::fma(a.re, b.re, xsimd::fnma(a.im, b.im, sum.re)),
          xsimd::fma(a.im, b.re, xsimd::fma(a.re, b.im, sum.im))};
}

inline Complex select(FloatBatch::batch_bool_type condition, Complex a, Complex b) {
  return {xsimd::select(condition, a.re, b.re), xsimd::select(condition, a.im, b.im)};
}

/// Returns exp(2 pi i phase_cycles) with an error of 3e-7, from Chebyshev approximations of the
/// sine and cosine of half the angle.
inline Complex compute_phasor(FloatBatch phase_cycles) {
  const FloatBatch fractional_cycles = phase_cycles - xsimd::nearbyint(phase_cycles),
                   square = fractional_cycles * fractional_cycles;
  const FloatBatch sine =
      fractional_cycles * evaluate_polynomial(square, 3.14159264F, -5.16771008F, 2.55007739F,
                                              -0.598290411F, 0.0776559122F);
  const FloatBatch cosine = evaluate_polynomial(square, 0.999999953F, -4.9347928F, 4.05841079F,
                                                -1.33187297F, 0.219682424F);
  return {cosine * cosine - sine * sine, (sine + sine) * cosine};
}

/// Loads `count` contiguous values. The remaining lanes are zero.
inline Complex load_complex(const std::complex<float>* source, Index count) {
  const ComplexBatch<float> values = load_lanes(source, count);
  return {values.real(), values.imag()};
}

inline void store_complex(Complex values, std::complex<float>* destination, Index count) {
  store_lanes(ComplexBatch<float>(values.re, values.im), destination, count);
}

/// Returns temporary storage: on the stack if `Size` is a compile-time size, and on the heap if
/// `Size` is 0.
template <int Size, class Element = Complex>
auto create_workspace(Index size) {
  if constexpr (Size > 0) {
    return std::array<Element, Size>{};
  } else {
    return AlignedVector<Element>(size);
  }
}

/// Calls `function(0)` to `function(size - 1)`, unrolled if `StaticSize` is not 0.
template <int StaticSize, class Function>
XSIMD_INLINE void for_each_index(Index size, Function function) {
  if constexpr (StaticSize > 0) {
    unroll_loop<StaticSize>(function);
  } else {
    for (Index index = 0; index < size; ++index) function(index);
  }
}

/// Calls `function(i, j)` for each j < i < `size`, unrolled if `StaticSize` is not 0.
template <int StaticSize, class Function>
XSIMD_INLINE void for_each_lower_entry(Index size, Function function) {
  for_each_index<StaticSize>(size, [&](Index i) UWSEP_INLINE_LAMBDA {
    for_each_index<StaticSize>(i, [&](Index j) UWSEP_INLINE_LAMBDA {
      if (j < i) function(i, j);
    });
  });
}

/// Inverts a positive definite matrix in place, using only its lower triangle.
///
/// Uses the sweep operator. Pivots are clamped to `min_pivot`, because rounding can make them
/// smaller. `column` is a workspace for one column.
template <int StaticSize, class Matrix, class Vector>
XSIMD_INLINE void invert_hermitian(Matrix& matrix, Vector& column, Index channel_count,
                                   FloatBatch min_pivot) {
  const Index size = StaticSize > 0 ? StaticSize : channel_count;
  // The swept block is stored negated, so that it ends as the inverse.
  for_each_index<StaticSize>(size, [&](Index p) UWSEP_INLINE_LAMBDA {
    const FloatBatch inverse_pivot = 1.0F / xsimd::max(matrix[p * size + p].re, min_pivot);
    for_each_index<StaticSize>(size, [&](Index i) UWSEP_INLINE_LAMBDA {
      column[i] = i < p ? conj(matrix[p * size + i]) : matrix[i * size + p];
    });
    for_each_index<StaticSize>(size, [&](Index i) UWSEP_INLINE_LAMBDA {
      if (i == p) return;
      const Complex factor = column[i] * inverse_pivot;
      const auto update_entry = [&](Index j) UWSEP_INLINE_LAMBDA {
        const Complex entry = matrix[i * size + j];
        return i < p ? multiply_add_conjugate(entry, factor, column[j])
                     : multiply_subtract_conjugate(entry, factor, column[j]);
      };
      for_each_index<StaticSize>(i, [&](Index j) UWSEP_INLINE_LAMBDA {
        if (j < i && j != p) matrix[i * size + j] = update_entry(j);
      });
      matrix[i * size + i].re = update_entry(i).re;
      matrix[i > p ? i * size + p : p * size + i] = i > p ? factor : Complex{-factor.re, factor.im};
    });
    matrix[p * size + p].re = inverse_pivot;
  });
}

/// Returns the product of `vector` and row `i` of a Hermitian matrix stored as its lower triangle.
template <int StaticSize = 0, class Matrix, class Vector>
XSIMD_INLINE Complex multiply_hermitian_row(const Matrix& matrix, Index size, Index i,
                                            const Vector& vector) {
  Complex sum = vector[i] * matrix[i * size + i].re;
  for_each_index<StaticSize>(size, [&](Index j) UWSEP_INLINE_LAMBDA {
    if (j < i) sum = multiply_add(sum, vector[j], matrix[i * size + j]);
    if (j > i) sum = multiply_add_conjugate(sum, vector[j], matrix[j * size + i]);
  });
  return sum;
}

/// Returns the lower triangular L with L L^H = `matrix`. In lanes where `matrix` is not positive
/// definite, a diagonal entry is NaN.
inline AlignedVector<Complex> compute_cholesky_factor(const Complex* matrix, Index size) {
  AlignedVector<Complex> factor(size * size);
  for (Index j = 0; j < size; ++j) {
    FloatBatch inverse_root(0.0F);
    for (Index i = j; i < size; ++i) {
      Complex residual = matrix[i * size + j];
      for (Index p = 0; p < j; ++p)
        residual -= multiply_conjugate(factor[i * size + p], factor[j * size + p]);
      if (i == j) {
        residual.im = FloatBatch(0.0F);
        inverse_root = 1.0F / xsimd::sqrt(residual.re);
      }
      factor[i * size + j] = residual * inverse_root;
    }
  }
  return factor;
}

/// Returns the lower triangle of A H A^H, where A is `outer` and H is the lower triangle `inner`.
inline AlignedVector<Complex> compute_congruence(const Complex* outer, const Complex* inner,
                                                 Index size) {
  AlignedVector<Complex> result(size * size);
  AlignedVector<Complex> column(size);
  for (Index j = 0; j < size; ++j) {
    for (Index m = 0; m < size; ++m) column[m] = conj(outer[j * size + m]);
    for (Index m = 0; m < size; ++m) {
      const Complex product = multiply_hermitian_row(inner, size, m, column);
      for (Index i = j; i < size; ++i) result[i * size + j] += outer[i * size + m] * product;
    }
  }
  return result;
}

}  // namespace uwsep::lanes
