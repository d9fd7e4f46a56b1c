#include "kernels/point_tiles.hpp"

#include <numeric>

#include "kernels/k_means.hpp"
#include "support/checks.hpp"

namespace uwsep {

Index get_vector_bytes() { return sizeof(Batch<float>); }

template <class T>
double pack_points(View<const T, 2> points, View<const T, 1> origin, View<T, 3> packed) {
  const Index point_count = points.shape[0], dimension_count = points.shape[1];
  check_positive(points.size(), "the size of points");
  check_shape(origin, "origin", {dimension_count});
  check_contiguous_shape(packed, "packed",
                         {ceil_div(point_count, kLanes<T>), dimension_count, kLanes<T>});
  check_condition(xsimd::is_aligned(packed.data), "packed must be aligned to a SIMD vector");
  const ChunkPartition chunks(packed.shape[0], dimension_count);
  // For each chunk: each dimension's sum, then the sum of all squares.
  std::vector<double> sums(chunks.chunk_count * (dimension_count + 1)), totals(dimension_count + 1);
  chunks.for_each([&](Index chunk, Index begin_tile, Index end_tile) {
    AlignedVector<Batch<T>> lane_sums(dimension_count, T(0));
    double sum_of_squares = 0;
    for (Index tile_index = begin_tile; tile_index < end_tile; ++tile_index) {
      Batch<T>* tile = reinterpret_cast<Batch<T>*>(packed.data) + tile_index * dimension_count;
      load_points(points, tile_index * kLanes<T>, origin, tile);
      const Index row_count = point_count - tile_index * kLanes<T>;
      Batch<T> lane_squares(0);
      for (Index dimension = 0; dimension < dimension_count; ++dimension) {
        if (row_count < kLanes<T>)
          tile[dimension] = load_lanes(reinterpret_cast<const T*>(tile + dimension), row_count);
        lane_sums[dimension] += tile[dimension];
        lane_squares += tile[dimension] * tile[dimension];
      }
      sum_of_squares += xsimd::reduce_add(lane_squares);
    }
    double* row = &sums[chunk * (dimension_count + 1)];
    for (Index dimension = 0; dimension < dimension_count; ++dimension)
      row[dimension] = xsimd::reduce_add(lane_sums[dimension]);
    row[dimension_count] = sum_of_squares;
  });
  for (Index index = 0; index < std::ssize(sums); ++index)
    totals[index % (dimension_count + 1)] += sums[index] / point_count;
  const double squared_mean =
      std::inner_product(totals.begin(), totals.end() - 1, totals.begin(), 0.0);
  return (totals.back() - squared_mean) / dimension_count;
}

template double pack_points(View<const float, 2>, View<const float, 1>, View<float, 3>);
template double pack_points(View<const double, 2>, View<const double, 1>, View<double, 3>);

}  // namespace uwsep
