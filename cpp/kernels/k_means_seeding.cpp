#include <numeric>

#include "kernels/k_means.hpp"
#include "kernels/point_tiles.hpp"
#include "support/checks.hpp"

namespace uwsep {
namespace {

/// Each point's weight times its squared distance to the nearest centre selected so far.
template <class T>
class SeedingPotential {
 public:
  SeedingPotential(const PointTiles<T>& points, Index trial_count)
      : points_(points),
        chunks_(points.tile_count, points.dimension_count),
        storage_((trial_count + 1) * points.tile_count),
        values_(storage_.get()),
        chunk_sums_(chunks_.chunk_count) {
    for (Index trial = 1; trial <= trial_count; ++trial)
      trial_values_.push_back(values_ + trial * points.tile_count);
    chunks_.for_each([&](Index chunk, Index begin_tile, Index end_tile) {
      Batch<T> sum(0);  // the first centre is sampled by weight only
      for (Index tile = begin_tile; tile < end_tile; ++tile)
        sum += values_[tile] = points.load_weights(tile);
      chunk_sums_[chunk] = xsimd::reduce_add(sum);
    });
  }

  /// Returns the point at `quantile` of the cumulative sum of the potential.
  Index sample_point(double quantile) const {
    double remaining = quantile * std::accumulate(chunk_sums_.begin(), chunk_sums_.end(), 0.0);
    Index chunk = 0;
    while (chunk + 1 < chunks_.chunk_count && remaining >= chunk_sums_[chunk]) {
      remaining -= chunk_sums_[chunk++];
    }
    const T* values = reinterpret_cast<const T*>(values_);
    Index selected_point = chunks_.get_begin_tile(chunk) * kLanes<T>;
    const Index end_tile = std::min(chunks_.get_end_tile(chunk) * kLanes<T>, points_.point_count);
    for (Index point = selected_point; point < end_tile && remaining >= 0; ++point) {
      if (values[point] > 0) selected_point = point;
      remaining -= values[point];
    }
    return selected_point;
  }

  /// Adds the candidate that minimises the total potential, and returns its index. `candidates` is
  /// (trials, dimensions), flattened. Each trial's potential is stored, so that the points are read
  /// once per centre.
  Index add_best_candidate(const std::vector<T>& candidates, bool is_first_centre) {
    const Index trial_count = std::ssize(candidates) / points_.dimension_count;
    std::vector<double> sums(chunks_.chunk_count * trial_count), totals(trial_count);
    chunks_.for_each(
        [&](Index chunk, Index begin_tile, Index end_tile) {
          AlignedVector<Batch<T>> lane_sums(trial_count, T(0));
          for (Index tile = begin_tile; tile < end_tile; ++tile) {
            const Batch<T> weights = points_.load_weights(tile);
            for (Index trial = 0; trial < trial_count; ++trial) {
              const Batch<T> potential =
                  weights * points_.compute_squared_distances(
                                tile, &candidates[trial * points_.dimension_count]);
              lane_sums[trial] += trial_values_[trial][tile] =
                  is_first_centre ? potential : xsimd::min(values_[tile], potential);
            }
          }
          for (Index trial = 0; trial < trial_count; ++trial) {
            sums[chunk * trial_count + trial] = xsimd::reduce_add(lane_sums[trial]);
          }
        },
        is_reversed_ = !is_reversed_);
    for (Index index = 0; index < std::ssize(sums); ++index)
      totals[index % trial_count] += sums[index];
    const Index best_trial = std::min_element(totals.begin(), totals.end()) - totals.begin();
    std::swap(values_, trial_values_[best_trial]);
    for (Index chunk = 0; chunk < chunks_.chunk_count; ++chunk)
      chunk_sums_[chunk] = sums[chunk * trial_count + best_trial];
    return best_trial;
  }

 private:
  const PointTiles<T>& points_;
  ChunkPartition chunks_;
  ScratchBuffer<Batch<T>> storage_;
  Batch<T>* values_;
  std::vector<Batch<T>*> trial_values_;
  std::vector<double> chunk_sums_;
  bool is_reversed_ = false;
};

}  // namespace

template <class T>
void seed_centres(View<const T, 3> packed, View<const T, 1> weights,
                  View<const double, 2> uniform_samples, View<T, 2> centres) {
  const PointTiles<T> points(packed, weights);
  const Index cluster_count = centres.shape[0], dimension_count = points.dimension_count;
  check_contiguous_shape(centres, "centres", {cluster_count, dimension_count});
  check_shape(uniform_samples, "uniform_samples", {cluster_count, uniform_samples.shape[1]});
  check_positive(uniform_samples.shape[1], "trial_count");
  SeedingPotential<T> potential(points, uniform_samples.shape[1]);
  for (Index cluster = 0; cluster < cluster_count; ++cluster) {
    std::vector<T> candidates;
    for (Index trial = 0; trial < (cluster == 0 ? 1 : uniform_samples.shape[1]); ++trial) {
      const Index point = potential.sample_point(uniform_samples(cluster, trial));
      for (Index dimension = 0; dimension < dimension_count; ++dimension)
        candidates.push_back(points.get_coordinates(point)[dimension * kLanes<T>]);
    }
    const Index best_trial = potential.add_best_candidate(candidates, cluster == 0);
    std::copy_n(&candidates[best_trial * dimension_count], dimension_count, &centres(cluster, 0));
  }
}

template void seed_centres(View<const float, 3>, View<const float, 1>, View<const double, 2>,
                           View<float, 2>);
template void seed_centres(View<const double, 3>, View<const double, 1>, View<const double, 2>,
                           View<double, 2>);

}  // namespace uwsep
