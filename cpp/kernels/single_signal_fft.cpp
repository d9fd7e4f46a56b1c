#include "kernels/single_signal_fft.hpp"

#include "kernels/lane_fft.hpp"
#include "kernels/short_dft.hpp"
#include "support/tiles.hpp"

// Each lane's 2 * length real samples are transformed as `length` complex values, and bins k and
// length - k of the result are combined into those of the real transform.
//
// Bin k of the lanes' spectra then yields the signal's bins k + 2 * length * q for every q. Those
// above Nyquist are stored as their conjugate-symmetric counterparts. The last tile of k overlaps
// the previous one, so every tile is full.

namespace uwsep {
namespace {

/// The hardware prefetcher cannot predict the order in which bins are accessed, so the next
/// spectrum in memory is prefetched, `Count` vectors of bins at a time from `first_vector`.
template <Index Count, class T>
XSIMD_INLINE void prefetch_next_spectrum(const std::complex<T>* spectrum_end, Index first_vector) {
  for (Index offset = 0; offset < Count * Index{sizeof(SplitComplex<T>)}; offset += 64)
    prefetch(spectrum_end, first_vector * sizeof(SplitComplex<T>) + offset);
}

}  // namespace

template <class T>
struct SingleSignalFft<T>::Plan {
  explicit Plan(Index size)
      : size(size),
        length(size / (2 * kLanes<T>)),
        lane_fft(length),
        lane_twiddles(compute_lane_twiddles<T>(length + 1, size)) {
    for (Index bin = 0; bin <= length / 2; ++bin)
      half_roots.push_back(compute_root_of_unity<T>(bin, 2 * length) / T(2));
  }

  Index size, length;
  LaneFft<T> lane_fft;
  AlignedVector<SplitComplex<T>> lane_twiddles;
  std::vector<std::complex<T>> half_roots;
};

template <class T>
bool SingleSignalFft<T>::supports_size(Index size) {
  const Index length = size / (2 * kLanes<T>);
  return size % (2 * kLanes<T>) == 0 && length >= kLanes<T> && LaneFft<T>::supports_length(length);
}

template <class T>
SingleSignalFft<T>::SingleSignalFft(Index size) : workspace_(size / (2 * kLanes<T>)+1) {
  thread_local std::shared_ptr<const Plan> cached_plan;
  if (!cached_plan || cached_plan->size != size) cached_plan = std::make_shared<const Plan>(size);
  plan_ = cached_plan;
}

template <class T>
void SingleSignalFft<T>::forward(const T* signal, const T* window, std::complex<T>* bins) {
  using Complex = SplitComplex<T>;
  using Access = InterleavedAccess<T>;
  constexpr Index kTileSize = kLanes<T>;
  const Index size = plan_->size, length = plan_->length;
  const Index* positions = plan_->lane_fft.get_positions();
  const Complex* twiddles = plan_->lane_twiddles.data();
  const std::complex<T>* half_roots = plan_->half_roots.data();
  Complex* data = workspace_.get();
  plan_->lane_fft.forward(signal, window, data);
  data[length] = data[0];
  for (Index bin = 0; bin <= length / 2; ++bin) {
    prefetch_next_spectrum<1>(bins + size / 2, bin);
    prefetch(signal + size, bin * sizeof(Batch<T>));  // the next frame's new samples
    Complex &low = data[positions[bin]], &high = data[positions[length - bin]];
    const Complex even = Complex(low.re + high.re, low.im - high.im) * T(0.5);
    const Complex odd =
        Complex(low.im + high.im, high.re - low.re) * Complex::broadcast(half_roots[bin]);
    low = (even + odd) * twiddles[bin];
    high = Complex(even.re - odd.re, odd.im - even.im) * twiddles[length - bin];
  }
  for (Index tile_start = 0; tile_start <= length; tile_start += kTileSize) {
    const Index first_bin = std::min(tile_start, length + 1 - kTileSize);
    prefetch_next_spectrum<kTileSize / 2>(bins + size / 2, (length + tile_start) / 2);
    const Complex* rows[kTileSize];
    unroll_loop<kTileSize>([&](Index lane) UWSEP_INLINE_LAMBDA {
      rows[lane] = data + positions[first_bin + Access::get_offset(lane)];
    });
    Batch<T> re[kTileSize], im[kTileSize];
    load_transposed<T>([&](Index lane) UWSEP_INLINE_LAMBDA { return &rows[lane]->re; }, re);
    load_transposed<T>([&](Index lane) UWSEP_INLINE_LAMBDA { return &rows[lane]->im; }, im);
    compute_short_dft<T, kTileSize>(
        [&](Index row) UWSEP_INLINE_LAMBDA { return Complex(re[row], im[row]); },
        [&](Index row, const Complex& values) UWSEP_INLINE_LAMBDA {
          const Index bin = first_bin + 2 * length * row;
          if (row < kTileSize / 2) return Access::store(values, bins + bin);
          Access::store_mirrored(values, bins + size - bin - (kTileSize - 1));
        });
  }
}

template <class T>
void SingleSignalFft<T>::add_inverse(const std::complex<T>* bins, const T* window, T* sums) {
  using Complex = SplitComplex<T>;
  using Access = InterleavedAccess<T>;
  constexpr Index kTileSize = kLanes<T>;
  const Index size = plan_->size, length = plan_->length;
  const Index* positions = plan_->lane_fft.get_positions();
  const Complex* twiddles = plan_->lane_twiddles.data();
  const std::complex<T>* half_roots = plan_->half_roots.data();
  Complex* data = workspace_.get();
  for (Index tile_start = 0; tile_start <= length; tile_start += kTileSize) {
    const Index first_bin = std::min(tile_start, length + 1 - kTileSize);
    prefetch_next_spectrum<kTileSize / 2>(bins + size / 2, tile_start / 2);
    Batch<T> re[kTileSize], im[kTileSize];
    compute_short_dft<T, kTileSize>(
        [&](Index row) UWSEP_INLINE_LAMBDA {
          const Index bin = first_bin + 2 * length * row;
          if (row < kTileSize / 2) return Access::load(bins + bin).swap_parts();
          return Access::load_mirrored(bins + size - bin - (kTileSize - 1)).swap_parts();
        },
        [&](Index row, const Complex& values) UWSEP_INLINE_LAMBDA {
          re[row] = values.im;
          im[row] = values.re;
        });
    const auto get_row = [&](Index lane) UWSEP_INLINE_LAMBDA {
      return data + positions[first_bin + Access::get_offset(lane)];
    };
    transpose_tile<T>(re);
    unroll_loop<kTileSize>([&](Index lane) UWSEP_INLINE_LAMBDA { get_row(lane)->re = re[lane]; });
    transpose_tile<T>(im);
    unroll_loop<kTileSize>([&](Index lane) UWSEP_INLINE_LAMBDA { get_row(lane)->im = im[lane]; });
  }
  data[0].im = T(0);  // discards the imaginary parts of the DC and Nyquist bins
  for (Index bin = 0; bin <= length / 2; ++bin) {
    prefetch_next_spectrum<1>(bins + size / 2, length / 2 + bin);
    Complex &low = data[positions[bin]], &high = data[positions[length - bin]];
    const Complex a = low.multiply_conjugate(twiddles[bin]),
                  b = high.multiply_conjugate(twiddles[length - bin]);
    const Complex even(a.re + b.re, a.im - b.im);
    const Complex odd =
        Complex(a.re - b.re, a.im + b.im).multiply_conjugate(Complex::broadcast(half_roots[bin])) *
        T(2);
    low = {even.re - odd.im, even.im + odd.re};
    high = {even.re + odd.im, odd.re - even.im};
  }
  plan_->lane_fft.add_inverse(data, window, sums);
}

template class SingleSignalFft<float>;
template class SingleSignalFft<double>;

}  // namespace uwsep
