#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/point_tiles.hpp"

namespace uwsep {

/// For each cluster: the weighted sum of its points, their total weight, and the count of points
/// with non-zero weight.
class ClusterSums {
 public:
  ClusterSums(Index cluster_count, Index dimension_count)
      : dimension_count_(dimension_count),
        values_(cluster_count * (dimension_count + 2) + kPaddingLength) {}

  /// Moves a point between clusters. `coordinates` has stride `Stride`, and `previous_cluster` is
  /// -1 for an unassigned point.
  template <Index Stride, class T>
  void move_point(const T* coordinates, double weight, Index previous_cluster, Index new_cluster) {
    if (weight == 0) return;
    accumulate_point<Stride>(get_row(new_cluster), coordinates, weight, 1);
    if (previous_cluster >= 0)
      accumulate_point<Stride>(get_row(previous_cluster), coordinates, -weight, -1);
  }

  /// Adds tiles to the clusters that `classify(tile)` returns, with masked sums. With few clusters
  /// and dimensions, this is several times faster than calling `move_point` for each point.
  template <class T, class Classify>
  void add_tiles(const PointTiles<T>& points, Index begin_tile, Index end_tile, Classify classify) {
    using DoubleBatch = Batch<double>;
    constexpr Index kBlockTiles = 16, kBlockLength = kBlockTiles * kLanes<T> / kLanes<double>;
    const Index row_length = dimension_count_ + 2,
                cluster_count = (std::ssize(values_) - kPaddingLength) / row_length;
    AlignedVector<DoubleBatch> sums(cluster_count * row_length, 0.0),
        terms(row_length * kBlockLength);
    for (Index first_tile = begin_tile; first_tile < end_tile; first_tile += kBlockTiles) {
      DoubleBatch labels[kBlockLength];
      Index count = 0;
      for (Index tile = first_tile; tile < std::min(first_tile + kBlockTiles, end_tile); ++tile) {
        T weights[kLanes<T>], tile_labels[kLanes<T>];
        points.load_weights(tile).store_unaligned(weights);
        classify(tile).store_unaligned(tile_labels);
        for (Index lane = 0; lane < kLanes<T>; lane += kLanes<double>, ++count) {
          const DoubleBatch weight = DoubleBatch::load_unaligned(weights + lane);
          const T* coordinates = points.get_coordinates(tile * kLanes<T> + lane);
          DoubleBatch* row = &terms[count * row_length];
          labels[count] = DoubleBatch::load_unaligned(tile_labels + lane);
          for (Index index = 0; index < dimension_count_; ++index)
            row[index] = weight * DoubleBatch::load_unaligned(coordinates + index * kLanes<T>);
          row[dimension_count_] = weight;
          row[dimension_count_ + 1] = xsimd::select(weight > 0.0, DoubleBatch(1), DoubleBatch(0));
        }
      }
      // Three columns at a time stay in registers. The last three may overlap the previous ones.
      for (Index cluster = 0; cluster < cluster_count; ++cluster) {
        for (Index start = 0; start < row_length; start += 3) {
          const Index column = std::min(start, row_length - 3);
          DoubleBatch block_sums[3] = {0.0, 0.0, 0.0};
          for (Index row = 0; row < count; ++row) {
            const auto mask = xsimd::bitwise_cast(labels[row] == DoubleBatch(cluster));
            for (Index index = 0; index < 3; ++index)
              block_sums[index] += mask & terms[row * row_length + column + index];
          }
          for (Index index = 0; index < 3; ++index) {
            if (column + index >= start)
              sums[cluster * row_length + column + index] += block_sums[index];
          }
        }
      }
    }
    for (Index index = 0; index < cluster_count * row_length; ++index)
      values_[index] += xsimd::reduce_add(sums[index]);
  }

  /// Adds the sums of `other` to these, and resets `other` to zero.
  void transfer_from(ClusterSums& other) {
    for (Index index = 0; index < std::ssize(values_); ++index)
      values_[index] += std::exchange(other.values_[index], 0);
  }

  double compute_mean(Index cluster, Index dimension) {
    return get_row(cluster)[dimension] / get_row(cluster)[dimension_count_];
  }
  double get_member_count(Index cluster) { return get_row(cluster)[dimension_count_ + 1]; }

 private:
  static constexpr Index kPaddingLength = 16;  // prevents false sharing between threads

  double* get_row(Index cluster) { return &values_[cluster * (dimension_count_ + 2)]; }

  template <Index Stride, class T>
  void accumulate_point(double* sums, const T* coordinates, double weight,
                        double count_change) const {
    for (Index dimension = 0; dimension < dimension_count_; ++dimension)
      sums[dimension] += weight * coordinates[dimension * Stride];
    sums[dimension_count_] += weight;
    sums[dimension_count_ + 1] += count_change;
  }

  Index dimension_count_;
  std::vector<double> values_;
};

}  // namespace uwsep
