#include "kernels/lane_fft.hpp"

#include "kernels/short_dft.hpp"

namespace uwsep {
namespace {

constexpr Index kCacheBytes = 24'576;

template <Index... Radices>
struct RadixList {
  static constexpr Index kValues[] = {Radices...};

  /// Calls `function` with `radix` as a compile-time constant.
  template <class Function>
  static void dispatch(Index radix, Function function) {
    ((radix == Radices ? function(IndexConstant<Radices>{}) : void()), ...);
  }
};

// In order of preference. The last pass has no twiddle factors, which leaves it more registers.
using TwiddledRadices = RadixList<8, 13, 11, 7, 5, 4, 3, 2>;
using LastRadices = RadixList<8, 12, 16, 10, 7, 6, 5, 4, 3>;

/// Returns the radices of the fewest passes, at least two, or none if `length` has a larger factor.
std::vector<Index> factorise_length(Index length) {
  std::vector<Index> best_radices;
  for (const Index last_radix : LastRadices::kValues) {
    if (length <= last_radix || length % last_radix != 0) continue;
    std::vector<Index> radices{last_radix};
    Index remainder = length / last_radix;
    for (const Index radix : TwiddledRadices::kValues) {
      for (; remainder % radix == 0; remainder /= radix) radices.insert(radices.begin(), radix);
    }
    if (remainder == 1 && (best_radices.empty() || radices.size() < best_radices.size()))
      best_radices = radices;
  }
  return best_radices;
}

/// Runs one butterfly on the vectors `first + row * stride`. The forward transform applies
/// `twiddles` to its outputs, and the inverse applies their conjugates to its inputs.
template <class T, Index Radix, bool IsInverse, bool HasTwiddles, class Load, class Store>
XSIMD_INLINE void run_butterfly(Index first, Index stride, const std::complex<T>* twiddles,
                                Load load, Store store) {
  using Complex = SplitComplex<T>;
  compute_short_dft<T, Radix>(
      [&](Index row) UWSEP_INLINE_LAMBDA {
        const Complex value = load(first + row * stride);
        if (!IsInverse) return value;
        if (!HasTwiddles || row == 0) return value.swap_parts();
        return value.swap_parts() * Complex::broadcast(twiddles[row - 1]);
      },
      [&](Index row, const Complex& value) UWSEP_INLINE_LAMBDA {
        if (IsInverse) return store(first + row * stride, value.swap_parts());
        if (!HasTwiddles || row == 0) return store(first + row * stride, value);
        store(first + row * stride, value * Complex::broadcast(twiddles[row - 1]));
      });
}

/// Splits each block of `pass.length` vectors into `pass.radix` independent transforms.
template <class T, bool IsInverse, class Pass, class Load, class Store>
void run_twiddled_pass(const Pass& pass, Index total_length, Load load, Store store) {
  TwiddledRadices::dispatch(pass.radix, [&]<Index Radix>(IndexConstant<Radix>) {
    const Index length = pass.length, stride = length / Radix, end = total_length;
    const std::complex<T>* first_twiddles = pass.twiddles.data();
    const auto load_copy = load;  // vector stores cannot alias a local copy
    const auto store_copy = store;
    for (Index block = 0; block < end; block += length) {
      const std::complex<T>* twiddles = first_twiddles;
      for (Index first = block; first < block + stride; ++first, twiddles += Radix - 1)
        run_butterfly<T, Radix, IsInverse, true>(first, stride, twiddles, load_copy, store_copy);
    }
  });
}

template <class T>
auto create_loader(const SplitComplex<T>* data) {
  return [data](Index index) UWSEP_INLINE_LAMBDA { return data[index]; };
}

template <class T>
auto create_storer(SplitComplex<T>* data) {
  return [data](Index index, const SplitComplex<T>& value)
             UWSEP_INLINE_LAMBDA { data[index] = value; };
}

template <class T>
XSIMD_INLINE Batch<T> load_part(const T* values, Index index, Index part) {
  return Batch<T>::load_unaligned(values + (2 * index + part) * kLanes<T>);
}

}  // namespace

template <class T>
AlignedVector<SplitComplex<T>> compute_lane_twiddles(Index count, Index period) {
  AlignedVector<SplitComplex<T>> twiddles(count);
  for (Index index = 0; index < count; ++index) {
    std::complex<T> lanes[kLanes<T>];
    const auto step = compute_root_of_unity<double>(index, period);
    std::complex<double> power = 1;
    for (auto& lane : lanes) lane = std::exchange(power, power * step);
    const auto values = ComplexBatch<T>::load_unaligned(lanes);
    twiddles[index] = {values.real(), values.imag()};
  }
  return twiddles;
}

template <class T>
bool LaneFft<T>::supports_length(Index length) {
  return length >= 8 && !factorise_length(length).empty();
}

template <class T>
LaneFft<T>::LaneFft(Index length) : positions_(length + 1) {
  const Index bin_count = positions_.back() = length;
  Index digit_weight = 1;
  for (const Index radix : factorise_length(length)) {
    Pass& pass = passes_.emplace_back(Pass{radix, length, {}});
    length /= radix;
    for (Index offset = 0; offset < length; ++offset) {
      for (Index row = 1; row < radix; ++row)
        pass.twiddles.push_back(compute_root_of_unity<T>(offset * row, pass.length));
    }
    for (Index bin = 0; bin < bin_count; ++bin)
      positions_[bin] += bin / digit_weight % radix * length;
    digit_weight *= radix;
  }
}

template <class T>
void LaneFft<T>::forward(Complex* data) const {
  run_passes<false>(data, get_length(), passes_.data());
}

template <class T>
void LaneFft<T>::forward(const T* signal, const T* window, Complex* bins) const {
  const auto load_windowed = [=](Index index) UWSEP_INLINE_LAMBDA {
    return Complex(load_part(signal, index, 0) * load_part(window, index, 0),
                   load_part(signal, index, 1) * load_part(window, index, 1));
  };
  run_twiddled_pass<T, false>(passes_[0], get_length(), load_windowed, create_storer(bins));
  run_passes<false>(bins, get_length(), &passes_[1]);
}

template <class T>
void LaneFft<T>::add_inverse(Complex* bins, const T* window, T* sums) const {
  const auto add_windowed = [=](Index index, const Complex& value) UWSEP_INLINE_LAMBDA {
    (load_part(sums, index, 0) + value.re * load_part(window, index, 0))
        .store_unaligned(sums + 2 * index * kLanes<T>);
    (load_part(sums, index, 1) + value.im * load_part(window, index, 1))
        .store_unaligned(sums + (2 * index + 1) * kLanes<T>);
  };
  run_passes<true>(bins, get_length(), &passes_[1]);
  run_twiddled_pass<T, true>(passes_[0], get_length(), create_loader(bins), add_windowed);
}

template <class T>
template <bool IsInverse>
void LaneFft<T>::run_passes(Complex* data, Index total_length, const Pass* pass) const {
  if (pass == &passes_.back()) {
    return LastRadices::dispatch(pass->radix, [&]<Index Radix>(IndexConstant<Radix>) {
      for (Complex *block = data, *end = data + total_length; block < end; block += Radix) {
        run_butterfly<T, Radix, IsInverse, false>(0, 1, nullptr, create_loader(block),
                                                  create_storer(block));
      }
    });
  }
  const Index step =
      total_length * Index{sizeof(Complex)} > kCacheBytes ? pass->length : total_length;
  for (Complex* block = data; block < data + total_length; block += step) {
    if (IsInverse) run_passes<IsInverse>(block, step, pass + 1);
    run_twiddled_pass<T, IsInverse>(*pass, step, create_loader(block), create_storer(block));
    if (!IsInverse) run_passes<IsInverse>(block, step, pass + 1);
  }
}

template AlignedVector<SplitComplex<float>> compute_lane_twiddles(Index, Index);
template AlignedVector<SplitComplex<double>> compute_lane_twiddles(Index, Index);
template class LaneFft<float>;
template class LaneFft<double>;

}  // namespace uwsep
