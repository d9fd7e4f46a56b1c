#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/tiles.hpp"

// The data layout of K-means and its seeding: points stored as (tiles, dimensions, lanes), relative
// to an origin near their mean, so that float32 resolves small differences between large values.

namespace uwsep {

template <class T>
class PointTiles {
 public:
  PointTiles(View<const T, 3> packed, View<const T, 1> weights)
      : point_count(weights.shape[0]),
        tile_count(packed.shape[0]),
        dimension_count(packed.shape[1]),
        data_(reinterpret_cast<const Batch<T>*>(packed.data)),
        weights_(weights) {
    check_positive(point_count, "point_count");
    check_positive(dimension_count, "dimension_count");
    check_contiguous_shape(packed, "packed",
                           {ceil_div(point_count, kLanes<T>), dimension_count, kLanes<T>});
    check_condition(xsimd::is_aligned(packed.data), "packed must be aligned to a SIMD vector");
  }

  const Batch<T>* get_tile(Index index) const { return data_ + index * dimension_count; }

  /// Returns a pointer to a point's coordinates, whose stride is `kLanes`.
  const T* get_coordinates(Index point) const {
    return reinterpret_cast<const T*>(get_tile(point / kLanes<T>)) + point % kLanes<T>;
  }

  T get_weight(Index point) const { return weights_(point); }

  /// Returns a tile's weights, with zero in the lanes past the last point.
  Batch<T> load_weights(Index tile) const {
    const Index first_point = tile * kLanes<T>;
    if (weights_.strides[0] == 0 && first_point + kLanes<T> <= point_count) return weights_(0);
    return load_lanes(&weights_(first_point), point_count - first_point, weights_.strides[0]);
  }

  Batch<T> compute_squared_distances(Index index, const T* centre) const {
    const Batch<T>* points = get_tile(index);
    const auto accumulate_dimension = [&](Batch<T>& sum, Index dimension) {
      const Batch<T> difference = points[dimension] - centre[dimension];
      sum = xsimd::fma(difference, difference, sum);
    };
    Batch<T> sums[4] = {T(0), T(0), T(0), T(0)};  // hides the multiply-add latency
    Index dimension = 0;
    for (; dimension + 4 <= dimension_count; dimension += 4) {
      for (Index accumulator = 0; accumulator < 4; ++accumulator)
        accumulate_dimension(sums[accumulator], dimension + accumulator);
    }
    for (; dimension < dimension_count; ++dimension) accumulate_dimension(sums[0], dimension);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  const Index point_count, tile_count, dimension_count;

 private:
  const Batch<T>* data_;
  View<const T, 1> weights_;
};

/// Ranges of tiles, partitioned independently of the thread count, so the summation order is fixed.
struct ChunkPartition {
  ChunkPartition(Index tile_count, Index dimension_count)
      : tile_count(tile_count),
        tiles_per_chunk(std::max(ceil_div(tile_count, 64), ceil_div(1024, dimension_count))),
        chunk_count(ceil_div(tile_count, tiles_per_chunk)) {}

  /// Calls `function(chunk, begin_tile, end_tile)` for each chunk, in parallel. Alternate
  /// `is_reversed` between passes, so that each starts on the points that are still in the cache.
  template <class Function>
  void for_each(Function function, bool is_reversed = false) const {
    parallel_for_spaced(chunk_count, [&](Index task) {
      const Index chunk = is_reversed ? chunk_count - 1 - task : task;
      function(chunk, get_begin_tile(chunk), get_end_tile(chunk));
    });
  }

  Index get_begin_tile(Index chunk) const { return chunk * tiles_per_chunk; }
  Index get_end_tile(Index chunk) const { return std::min(get_begin_tile(chunk + 1), tile_count); }

  const Index tile_count, tiles_per_chunk, chunk_count;
};

/// Fills `tile` with `points - origin`, starting at `first_point`.
template <class T>
void load_points(View<const T, 2> points, Index first_point, View<const T, 1> origin,
                 Batch<T>* tile) {
  const Index dimension_count = points.shape[1];
  load_tile<T>(get_submatrix(points, first_point, 0, dimension_count), tile);
  for (Index dimension = 0; dimension < dimension_count; ++dimension)
    tile[dimension] -= origin(dimension);
}

}  // namespace uwsep
