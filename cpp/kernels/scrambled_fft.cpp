#include "kernels/scrambled_fft.hpp"

#include <algorithm>

#include "kernels/short_dft.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

using Vector = Batch<float>;
using Complex = SplitComplex<float>;
constexpr Index kLaneCount = kLanes<float>;

}  // namespace

bool ScrambledFft::supports_size(Index size) {
  return size % kLaneCount == 0 && size >= kLaneCount * kLaneCount &&
         LaneFft<float>::supports_length(size / kLaneCount);
}

ScrambledFft::ScrambledFft(Index size)
    : lane_fft_(size / kLaneCount),
      lane_twiddles_(compute_lane_twiddles<float>(size / kLaneCount, size)) {}

void ScrambledFft::forward(const float* real, const float* imaginary, const float* window,
                           Complex* bins) const {
  const Index length = lane_fft_.get_length();
  const Complex* twiddles = lane_twiddles_.data();
  for (Index tile_start = 0; tile_start < length; tile_start += kLaneCount) {
    const Index first = std::min(tile_start, length - kLaneCount);  // The last tile overlaps.
    Vector re[kLaneCount], im[kLaneCount];
    compute_short_dft<float, kLaneCount>(
        [&](Index row) UWSEP_INLINE_LAMBDA {
          const Index sample = row * length + first;
          const Vector weights = Vector::load_unaligned(window + sample);
          return Complex(Vector::load_unaligned(real + sample) * weights,
                         Vector::load_unaligned(imaginary + sample) * weights);
        },
        [&](Index row, const Complex& values) UWSEP_INLINE_LAMBDA {
          re[row] = values.re;
          im[row] = values.im;
        });
    transpose_tile<float>(re);
    transpose_tile<float>(im);
    unroll_loop<kLaneCount>([&](Index row) UWSEP_INLINE_LAMBDA {
      bins[first + row] = Complex(re[row], im[row]) * twiddles[first + row];
    });
  }
  lane_fft_.forward(bins);
}

}  // namespace uwsep
