#pragma once

#include <numbers>

#include "kernels/split_complex.hpp"

namespace uwsep {

/// Returns cos(2 pi numerator / denominator) from its Taylor series, for a ratio of at most 1.
constexpr double compute_cosine(Index numerator, Index denominator) {
  const double angle = 2 * std::numbers::pi * static_cast<double>(numerator) / denominator;
  double sum = 1;
  for (int order = 50; order > 0; order -= 2) sum = 1 - sum * angle * angle / (order * (order - 1));
  return sum;
}

/// Returns the cosine and sine of 2 pi numerator / denominator.
constexpr std::pair<double, double> compute_cosine_and_sine(Index numerator, Index denominator) {
  const auto compute = [=](Index quarter_steps) {  // reduces the angle to at most pi
    const Index period = 4 * denominator, remainder = (quarter_steps + period) % period;
    return compute_cosine(std::min(remainder, period - remainder), period);
  };
  return {compute(4 * numerator), compute(4 * numerator - denominator)};
}

/// An unrolled DFT of `Size` vectors. It calls `load(index)` for every input, each as late as
/// possible to save registers, and then `store(bin, value)` for every output.
template <class T, Index Size, class Load, class Store>
XSIMD_INLINE void compute_short_dft(Load load, Store store) {
  using Complex = SplitComplex<T>;
  constexpr Index kHalf = Size / 2;
  if constexpr (Size == 1) {
    store(0, load(0));
  } else if constexpr (Size % 2 == 1) {
    const Complex first = load(0);
    Complex total = first, sums[kHalf], differences[kHalf];
    unroll_loop<kHalf>([&](auto index) UWSEP_INLINE_LAMBDA {
      const Complex a = load(index + 1), b = load(Size - 1 - index);
      sums[index] = a + b;
      differences[index] = a - b;
      total = total + sums[index];
    });
    store(0, total);
    unroll_loop<kHalf>([&]<Index Bin>(IndexConstant<Bin>) UWSEP_INLINE_LAMBDA {
      Complex even = first, odd;
      unroll_loop<kHalf>([&]<Index Term>(IndexConstant<Term>) UWSEP_INLINE_LAMBDA {
        constexpr auto kRoot = compute_cosine_and_sine((Bin + 1) * (Term + 1), Size);
        even = even + sums[Term] * T(kRoot.first);
        const Complex product = differences[Term] * T(kRoot.second);
        odd = Term == 0 ? product : odd + product;
      });
      store(Bin + 1, Complex(even.re + odd.im, even.im - odd.re));
      store(Size - 1 - Bin, Complex(even.re - odd.im, even.im + odd.re));
    });
  } else {
    Complex halves[2][kHalf];
    unroll_loop<2>([&](Index parity) UWSEP_INLINE_LAMBDA {
      compute_short_dft<T, kHalf>([&](Index index)
                                      UWSEP_INLINE_LAMBDA { return load(2 * index + parity); },
                                  [&](Index bin, const Complex& value)
                                      UWSEP_INLINE_LAMBDA { halves[parity][bin] = value; });
    });
    unroll_loop<kHalf>([&]<Index Bin>(IndexConstant<Bin>) UWSEP_INLINE_LAMBDA {
      const Complex even = halves[0][Bin], odd = halves[1][Bin];
      if constexpr (Bin == 0) {
        store(Bin, even + odd);
        store(Bin + kHalf, even - odd);
      } else if constexpr (4 * Bin == Size) {
        store(Bin, Complex(even.re + odd.im, even.im - odd.re));
        store(Bin + kHalf, Complex(even.re - odd.im, even.im + odd.re));
      } else {  // factoring out the cosine leaves six multiply-adds
        constexpr auto kRoot = compute_cosine_and_sine(Bin, Size);
        constexpr T kTangent = kRoot.second / kRoot.first;
        const Complex twiddled =
            Complex(odd.re + odd.im * kTangent, odd.im - odd.re * kTangent) * T(kRoot.first);
        store(Bin, even + twiddled);
        store(Bin + kHalf, even - twiddled);
      }
    });
  }
}

}  // namespace uwsep
