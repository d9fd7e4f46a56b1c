#pragma once

// The butterflies of `pointwise::Fft`. They take any SIMD vector type, since its smallest sizes
// need narrower vectors than `Batch`.

#include <complex>

#include "support/simd.hpp"

namespace uwsep::pointwise {

/// One complex value in each lane. It is copied by member, as `SplitComplex` explains.
template <class Vector>
struct Complex {
  Complex() = default;
  XSIMD_INLINE Complex(Vector real, Vector imaginary) : re(real), im(imaginary) {}
  XSIMD_INLINE Complex(const Complex& other) : Complex(other.re, other.im) {}
  XSIMD_INLINE Complex& operator=(const Complex& other) {
    re = other.re;
    im = other.im;
    return *this;
  }

  XSIMD_INLINE Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
  XSIMD_INLINE Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
  XSIMD_INLINE Complex operator*(const Complex& z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  XSIMD_INLINE Complex operator*(double gain) const {
    const Vector factor(static_cast<Vector::value_type>(gain));
    return {re * factor, im * factor};
  }
  /// Returns this value plus `a * b`.
  XSIMD_INLINE Complex add_product(const Complex& a, const Complex& b) const {
    return {re + a.re * b.re - a.im * b.im, im + a.re * b.im + a.im * b.re};
  }

  Vector re, im;
};

/// Sets `difference` to `a - i b`, and `sum` to `a + i b`.
template <class Z>
XSIMD_INLINE void rotate_and_combine(const Z& a, const Z& b, Z& difference, Z& sum) {
  difference = {a.re + b.im, a.im - b.re};
  sum = {a.re - b.im, a.im + b.re};
}

/// A forward DFT of `Size` vectors, in place.
template <Index Size, class Z>
XSIMD_INLINE void transform_vectors(Z* x) {
  if constexpr (Size % 2 == 1 && Size > 1) {
    // cos(2 pi k / Size) and sin(2 pi k / Size), for k = 1 and 2.
    constexpr double kCos[] = {Size == 3 ? -0.5 : 0.30901699437494742, -0.80901699437494742};
    constexpr double kSin[] = {Size == 3 ? 0.86602540378443865 : 0.95105651629515357,
                               0.58778525229247313};
    const Z first = x[0], outer_sum = x[1] + x[Size - 1], outer_difference = x[1] - x[Size - 1];
    Z even = first + outer_sum * kCos[0], odd = outer_difference * kSin[0];
    x[0] = first + outer_sum;
    if constexpr (Size == 5) {
      const Z inner_sum = x[2] + x[3], inner_difference = x[2] - x[3];
      x[0] = x[0] + inner_sum;
      even = even + inner_sum * kCos[1];
      odd = odd + inner_difference * kSin[1];
      rotate_and_combine(first + outer_sum * kCos[1] + inner_sum * kCos[0],
                         outer_difference * kSin[1] - inner_difference * kSin[0], x[2], x[3]);
    }
    rotate_and_combine(even, odd, x[1], x[Size - 1]);
  } else if constexpr (Size > 1) {
    // cos(2 pi k / 16), for k up to 4.
    constexpr double kCos[] = {1, 0.92387953251128676, 0.70710678118654752, 0.38268343236508977, 0};
    Z halves[2][Size / 2];
#pragma GCC unroll 16
    for (Index index = 0; index < Size; ++index) halves[index % 2][index / 2] = x[index];
    transform_vectors<Size / 2>(halves[0]);
    transform_vectors<Size / 2>(halves[1]);
#pragma GCC unroll 16
    for (Index index = 0; index < Size / 2; ++index) {
      const Index angle = index * 16 / Size;
      const Z even = halves[0][index];
      Z odd = halves[1][index];
      if (angle % 4 == 2) {
        odd = Z(odd.re + odd.im, odd.im - odd.re) * kCos[2];
      } else if (angle % 4 != 0) {
        odd = odd * kCos[angle % 4] + Z(odd.im, -odd.re) * kCos[4 - angle % 4];
      }
      if (angle >= 4) {
        rotate_and_combine(even, odd, x[index], x[index + Size / 2]);
      } else {
        x[index] = even + odd;
        x[index + Size / 2] = even - odd;
      }
    }
  }
}

/// One pass over `length` vectors, with the twiddles after each DFT if `IsInverse`, else before.
template <Index Radix, bool IsInverse, class Z, class T = decltype(Z::re)::value_type>
void run_butterflies(Z* data, Index length, Index stride, const std::complex<T>* roots) {
  for (Z* block = data; block < data + length; block += Radix * stride) {
    for (Index offset = 0; offset < stride; ++offset) {
      Z x[Radix];
#pragma GCC unroll 8
      for (Index row = 0; row < Radix; ++row) x[row] = block[offset + row * stride];
      if constexpr (IsInverse) transform_vectors<Radix>(x);
#pragma GCC unroll 8
      for (Index row = 1; row < Radix; ++row) {
        const auto& root = roots[offset * (Radix - 1) + row - 1];
        x[row] = x[row] * Z(root.real(), root.imag());
      }
      if constexpr (!IsInverse) transform_vectors<Radix>(x);
#pragma GCC unroll 8
      for (Index row = 0; row < Radix; ++row) block[offset + row * stride] = x[row];
    }
  }
}

}  // namespace uwsep::pointwise
