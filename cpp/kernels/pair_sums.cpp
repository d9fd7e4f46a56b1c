#include "kernels/pair_sums.hpp"

#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/simd.hpp"

namespace uwsep {
namespace {

using DoubleBatch = Batch<double>;
constexpr Index kLaneCount = kLanes<double>, kChunkLength = 65'536;

template <class T>
DoubleBatch load_samples(View<const T, 1> signal, Index index, Index count) {
  if (count >= kLaneCount && signal.strides[0] == 1)
    return DoubleBatch::load_unaligned(&signal(index));
  double lanes[kLaneCount] = {};
  for (Index lane = 0; lane < std::min(count, kLaneCount); ++lane)
    lanes[lane] = signal(index + lane);
  return DoubleBatch::load_unaligned(lanes);
}

/// Sums `compute_terms(pair, r, e, valid_mask)` over each pair's samples. `valid_mask` is 1, or 0
/// in lanes past the last sample.
template <std::size_t TermCount, class T, class ComputeTerms>
std::vector<std::array<double, TermCount>> sum_terms(View<const T, 2> references,
                                                     View<const T, 2> estimates,
                                                     ComputeTerms compute_terms) {
  const auto [pair_count, sample_count] = references.shape;
  const Index chunks_per_pair = ceil_div(sample_count, kChunkLength),
              chunks_per_task = ceil_div(kChunkLength, sample_count);
  std::vector<std::array<double, TermCount>> chunk_sums(pair_count * chunks_per_pair),
      totals(pair_count);
  const auto sum_chunk = [&, length = sample_count](Index chunk) {
    const Index pair = chunk / chunks_per_pair, begin = chunk % chunks_per_pair * kChunkLength;
    const Index end = std::min(begin + kChunkLength, length);
    const auto reference = references[pair], estimate = estimates[pair];
    std::array<DoubleBatch, TermCount> sums;
    sums.fill(0.0);
    const auto accumulate_terms = [&](Index index, Index count, DoubleBatch valid_mask) {
      const auto values = compute_terms(pair, load_samples(reference, index, count),
                                        load_samples(estimate, index, count), valid_mask);
      for (std::size_t term = 0; term < TermCount; ++term) sums[term] += values[term];
    };
    Index index = begin;
    for (; index + kLaneCount <= end; index += kLaneCount) accumulate_terms(index, kLaneCount, 1.0);
    const double one = 1;
    accumulate_terms(index, end - index, load_lanes(&one, end - index, 0));
    for (std::size_t term = 0; term < TermCount; ++term)
      chunk_sums[chunk][term] = reduce_add(sums[term]);
  };
  parallel_for(ceil_div(std::ssize(chunk_sums), chunks_per_task), [&](Index task) {
    const Index end = std::min((task + 1) * chunks_per_task, std::ssize(chunk_sums));
    for (Index chunk = task * chunks_per_task; chunk < end; ++chunk) sum_chunk(chunk);
  });
  for (Index chunk = 0; chunk < std::ssize(chunk_sums); ++chunk) {
    for (std::size_t term = 0; term < TermCount; ++term)
      totals[chunk / chunks_per_pair][term] += chunk_sums[chunk][term];
  }
  return totals;
}

}  // namespace

template <class T>
void compute_pair_sums(View<const T, 2> references, View<const T, 2> estimates,
                       View<double, 2> sums) {
  const auto [pair_count, sample_count] = references.shape;
  check_positive(sample_count, "sample_count");
  check_shape(estimates, "estimates", references.shape);
  check_shape(sums, "sums", {pair_count, 9});
  auto first_pass =
      sum_terms<6>(references, estimates, [](Index, DoubleBatch r, DoubleBatch e, DoubleBatch) {
        return std::array{r * r, e * e, r * e, xsimd::abs(r * e), r, e};
      });
  for (Index pair = 0; pair < pair_count; ++pair) {
    auto& sum = first_pass[pair];
    for (Index term = 0; term < 4; ++term) sums(pair, term) = sum[term];
    sum = {sum[2] == 0 ? 0 : sum[2] / sum[0], sum[4] / sample_count, sum[5] / sample_count};
  }
  // Errors are summed directly. Deriving them from the first pass would lose small ones to
  // cancellation.
  const auto second_pass = sum_terms<5>(
      references, estimates, [&](Index pair, DoubleBatch r, DoubleBatch e, DoubleBatch valid_mask) {
        const auto& gain_and_means = first_pass[pair];
        const DoubleBatch error = e - r, scaled_error = e - gain_and_means[0] * r;
        r -= gain_and_means[1] * valid_mask;
        e -= gain_and_means[2] * valid_mask;
        return std::array{error * error, scaled_error * scaled_error, r * r, e * e, r * e};
      });
  for (Index pair = 0; pair < pair_count; ++pair) {
    for (Index term = 0; term < 5; ++term) sums(pair, 4 + term) = second_pass[pair][term];
  }
}

template void compute_pair_sums(View<const float, 2>, View<const float, 2>, View<double, 2>);
template void compute_pair_sums(View<const double, 2>, View<const double, 2>, View<double, 2>);

}  // namespace uwsep
