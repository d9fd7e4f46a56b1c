#include "kernels/quantised_product.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace uwsep {
namespace {

using Register = IntegerVector::register_type;

/// Adds to each lane of `sums` the two products of the 16-bit halves of that lane.
XSIMD_INLINE void accumulate_pairs(Register& sums, IntegerVector a, IntegerVector b) {
#if XSIMD_WITH_AVX512BW
  const Register products = _mm512_madd_epi16(a, b);
#elif XSIMD_WITH_AVX2
  const Register products = _mm256_madd_epi16(a, b);
#elif XSIMD_WITH_SSE2 && !XSIMD_WITH_AVX
  const Register products = _mm_madd_epi16(a, b);
#else
  const Register products = ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
#if defined(__GNUC__) && XSIMD_WITH_AVX2
  // With the intrinsic, GCC computes all products first, and spills the sums to the stack.
  asm("vpaddd %1, %0, %0" : "+v"(sums) : "v"(products));
#else
  sums = IntegerVector(sums) + IntegerVector(products);
#endif
}

}  // namespace

float find_peak(View<const float, 2> matrix) {
  const bool is_contiguous = matrix.is_contiguous();
  const Index length = is_contiguous ? matrix.size() : matrix.shape[1];
  // The bit patterns of non-negative floats are ordered as integers, with NaN above infinity.
  std::int32_t peak_bits = 0;
  for (Index row = 0; row < (is_contiguous ? 1 : matrix.shape[0]); ++row) {
    const float* values = &matrix(row, 0);
    for (Index index = 0; index < length; ++index)
      peak_bits = std::max(peak_bits, std::bit_cast<std::int32_t>(std::abs(values[index])));
  }
  return std::bit_cast<float>(peak_bits);
}

void quantise_values(const float* values, Index count, float gain, std::int16_t* destination) {
  constexpr float kRoundingOffset = 12'582'912;  // 1.5 * 2^23 leaves the integer in the low bits
  for (Index index = 0; index < count; ++index) {
    destination[index] = static_cast<std::int16_t>(
        std::bit_cast<std::int32_t>(values[index] * gain + kRoundingOffset));
  }
}

QuantisedRows::QuantisedRows(View<const float, 3> input, Index first_row, Index row_count,
                             Index left_padding, Index right_padding)
    : pixel_stride(2 * ceil_div(input.shape[2], 2)),
      row_stride((left_padding + input.shape[1] + right_padding) * pixel_stride),
      values(row_count * row_stride + kLanes<std::int16_t>) {
  const Index begin_row = std::max<Index>(first_row, 0),
              end_row = std::min(first_row + row_count, input.shape[0]);
  const Index column_count = input.shape[1], channel_count = input.shape[2];
  float peak = 1e-30f;
  for (Index row = begin_row; row < end_row && !std::isnan(peak); ++row)
    peak = std::max(find_peak(input[row]), peak);
  scale = std::isfinite(peak) ? peak / kMaxQuantisedInput : std::numeric_limits<float>::quiet_NaN();
  for (Index row = first_row; row < first_row + row_count; ++row) {
    std::int16_t* const row_start = &values[(row - first_row) * row_stride];
    std::int16_t* const destination = row_start + left_padding * pixel_stride;
    const bool is_inside = row >= begin_row && row < end_row;
    if (is_inside && input[row].is_contiguous() && channel_count == pixel_stride) {
      std::fill(row_start, destination, 0);
      quantise_values(&input(row, 0, 0), column_count * channel_count, 1 / scale, destination);
      std::fill(destination + column_count * channel_count, row_start + row_stride, 0);
      continue;
    }
    std::fill_n(row_start, row_stride, 0);
    for (Index column = 0; is_inside && column < column_count; ++column) {
      quantise_values(&input(row, column, 0), channel_count, 1 / scale,
                      destination + column * pixel_stride);
    }
  }
}

void multiply_block(const std::int16_t* const* pixels, Index segment_count, Index segment_length,
                    Index segment_stride, const std::int16_t* weights, IntegerVector* sums) {
  Register accumulators[kStepVectors];
#pragma GCC unroll 12
  for (auto& accumulator : accumulators) accumulator = IntegerVector(0);
  Index start = 0;
  do {
    Index index = start;
    do {
      Register weight_pairs[kBlockVectors];
#pragma GCC unroll 4
      for (auto& pairs : weight_pairs) {
        pairs = xsimd::bitwise_cast<std::int32_t>(Batch<std::int16_t>::load_unaligned(weights));
        weights += kLanes<std::int16_t>;
      }
#pragma GCC unroll 12
      for (Index sum = 0; sum < kStepVectors; ++sum) {
        std::int32_t input_pair = 0;
        std::memcpy(&input_pair, pixels[sum / kBlockVectors] + index, sizeof(input_pair));
        accumulate_pairs(accumulators[sum], input_pair, weight_pairs[sum % kBlockVectors]);
      }
    } while ((index += 2) < start + segment_length);
    start += segment_stride;
  } while (--segment_count > 0);
#pragma GCC unroll 12
  for (Index sum = 0; sum < kStepVectors; ++sum) sums[sum] = accumulators[sum];
}

}  // namespace uwsep
