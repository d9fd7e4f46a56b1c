#pragma once

#include <complex>

#include "support/simd.hpp"

// A tile holds one row of a matrix in each lane, so that one instruction stream processes several
// frames or points. These functions convert between rows and tiles.

namespace uwsep {

/// A tile has more rows than the hardware prefetcher has streams, so rows are prefetched
/// explicitly.
inline constexpr Index kRowPrefetchBytes = 256;

#if XSIMD_WITH_AVX512F
inline void zip_lanes(Batch<float> a, Batch<float> b, Batch<float>* zipped) {
  const __m512i low_indices =
      _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  zipped[0] = _mm512_permutex2var_ps(a, low_indices, b);
  zipped[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(low_indices, _mm512_set1_epi32(8)), b);
}

inline void zip_lanes(Batch<double> a, Batch<double> b, Batch<double>* zipped) {
  const __m512i low_indices = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
  zipped[0] = _mm512_permutex2var_pd(a, low_indices, b);
  zipped[1] = _mm512_permutex2var_pd(a, _mm512_add_epi64(low_indices, _mm512_set1_epi64(4)), b);
}

#else
template <class T>
void zip_lanes(Batch<T> a, Batch<T> b, Batch<T>* zipped) {
  zipped[0] = xsimd::zip_lo(a, b);
  zipped[1] = xsimd::zip_hi(a, b);
}
#endif

/// Interleaves `Count` vectors, a power of two: lane 0 of every vector, then lane 1, and so on.
template <class T, Index Count, Index Remaining = Count>
XSIMD_INLINE void interleave_lanes(Batch<T>* vectors) {
  Batch<T> zipped[Count];
  for (Index index = 0; index < Count / 2; ++index)
    zip_lanes(vectors[index], vectors[index + Count / 2], zipped + 2 * index);
  for (Index index = 0; index < Count; ++index) vectors[index] = zipped[index];
  if constexpr (Remaining > 2) interleave_lanes<T, Count, Remaining / 2>(vectors);
}

template <class T>
XSIMD_INLINE void transpose_tile(Batch<T>* block) {
#if XSIMD_WITH_AVX512F  // xsimd transposes these through memory
  interleave_lanes<T, kLanes<T>>(block);
#else
  xsimd::transpose(block, block + kLanes<T>);
#endif
}

/// Loads the `kLanes` values at `get_row(row)` for each of `kLanes` rows into `block`, transposed.
template <class T, class GetRow>
XSIMD_INLINE void load_transposed(GetRow get_row, Batch<T>* block) {
  const auto get_values = [&](Index row) UWSEP_INLINE_LAMBDA {
    return reinterpret_cast<const T*>(get_row(row));
  };
#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F  // the loads replace the shuffles across 128-bit halves
  if constexpr (std::is_same_v<T, float>) {
    return unroll_loop<2>([&](Index half) UWSEP_INLINE_LAMBDA {
      __m256 rows[4];
      unroll_loop<4>([&](Index row) UWSEP_INLINE_LAMBDA {
        rows[row] = _mm256_loadu2_m128(get_values(row + 4) + 4 * half, get_values(row) + 4 * half);
      });
      const __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]),
                   b = _mm256_unpacklo_ps(rows[2], rows[3]),
                   c = _mm256_unpackhi_ps(rows[0], rows[1]),
                   d = _mm256_unpackhi_ps(rows[2], rows[3]);
      block[4 * half] = _mm256_shuffle_ps(a, b, 0x44);
      block[4 * half + 1] = _mm256_shuffle_ps(a, b, 0xEE);
      block[4 * half + 2] = _mm256_shuffle_ps(c, d, 0x44);
      block[4 * half + 3] = _mm256_shuffle_ps(c, d, 0xEE);
    });
  }
#endif
  for (Index row = 0; row < kLanes<T>; ++row)
    block[row] = Batch<T>::load_unaligned(get_values(row));
  transpose_tile<T>(block);
}

/// Stores a full tile of `ColumnCount` columns as contiguous rows.
template <class T, Index ColumnCount>
void store_interleaved(const Batch<T>* tile, T* destination) {
  Batch<T> vectors[ColumnCount];
  std::copy_n(tile, ColumnCount, vectors);
  interleave_lanes<T, ColumnCount>(vectors);
  for (Index index = 0; index < ColumnCount; ++index)
    vectors[index].store_unaligned(destination + index * kLanes<T>);
}

/// Loads a vector of `T`, converting from `Source`, which is `T` or a byte.
template <class T, class Source>
XSIMD_INLINE Batch<T> load_as(const Source* values) {
#if XSIMD_WITH_AVX512F  // xsimd converts these one at a time
  if constexpr (sizeof(Source) == 1 && sizeof(T) == 4) {
    return _mm512_cvtepi32_ps(
        _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values))));
  }
#elif XSIMD_WITH_AVX2
  if constexpr (sizeof(Source) == 1 && sizeof(T) == 4) {
    return _mm256_cvtepi32_ps(
        _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(values))));
  }
#endif
  return Batch<T>::load_unaligned(values);
}

/// Fills `tile[column]` from the first `kLanes` rows of `source`. Lanes past its last row are zero.
template <class T, class Source>
void load_tile(View<const Source, 2> source, Batch<T>* tile) {
  const auto matrix = source;  // vector stores cannot alias a local copy, so it stays in registers
  constexpr Index kTileSize = kLanes<T>;
  const Index row_count = std::min(matrix.shape[0], kTileSize), column_count = matrix.shape[1];
  Index column = 0;
  if (matrix.strides[1] == 1) {
    for (; column + kTileSize <= column_count; column += kTileSize) {
      if (std::is_same_v<T, Source> && row_count == kTileSize) {
        for (Index row = 0; row < kTileSize; ++row)
          prefetch(&matrix(row, column), kRowPrefetchBytes);
        load_transposed<T>([&](Index row) UWSEP_INLINE_LAMBDA { return &matrix(row, column); },
                           tile + column);
        continue;
      }
      Batch<T> block[kTileSize];
      for (Index row = 0; row < kTileSize; ++row) {
        if (row < row_count) prefetch(&matrix(row, column), kRowPrefetchBytes);
        block[row] = row < row_count ? load_as<T>(&matrix(row, column)) : T(0);
      }
      transpose_tile<T>(block);
      for (Index row = 0; row < kTileSize; ++row) tile[column + row] = block[row];
    }
    // If enough rows follow the tile, whole vectors can be read past the last column.
    if constexpr (std::is_same_v<T, Source>) {
      if (column + 1 < column_count && matrix.shape[0] >= 2 * kTileSize && matrix.strides[0] > 0) {
        Batch<T> block[kTileSize];
        load_transposed<T>([&](Index row) UWSEP_INLINE_LAMBDA { return &matrix(row, column); },
                           block);
        unroll_loop<kTileSize>([&](Index index) UWSEP_INLINE_LAMBDA {
          if (column + index < column_count) tile[column + index] = block[index];
        });
        return;
      }
    }
  }
  for (; column < column_count; ++column) {
    const Source* column_data = &matrix(0, column);
    if (row_count == kTileSize && matrix.strides[0] == 1) {
      tile[column] = load_as<T>(column_data);
      continue;
    }
    T* lanes = reinterpret_cast<T*>(tile + column);
    for (Index row = 0; row < kTileSize; ++row) {
      lanes[row] = row < row_count ? static_cast<T>(column_data[row * matrix.strides[0]]) : T(0);
    }
  }
}

/// `load_tile` for complex rows. Real parts are written to `tile[2 * column]`, and imaginary parts
/// to `tile[2 * column + 1]`.
template <class T>
void load_complex_tile(View<const std::complex<T>, 2> matrix, Batch<T>* tile) {
  const auto [row_count, column_count] = matrix.shape;
  const auto [row_stride, column_stride] = matrix.strides;
  const T* components = reinterpret_cast<const T*>(matrix.data);
  if (column_stride == 1) {
    return load_tile<T, T>({components, {row_count, 2 * column_count}, {2 * row_stride, 1}}, tile);
  }
  for (Index column = 0; column < column_count; ++column) {
    if (row_count >= kLanes<T> && row_stride == 1) {
      const auto values = Batch<std::complex<T>>::load_unaligned(&matrix(0, column));
      tile[2 * column] = values.real();
      tile[2 * column + 1] = values.imag();
    } else {
      const T* column_data = components + 2 * column * column_stride;
      tile[2 * column] = load_lanes(column_data, row_count, 2 * row_stride);
      tile[2 * column + 1] = load_lanes(column_data + 1, row_count, 2 * row_stride);
    }
  }
}

/// Calls `store_values(row, column, values, count)` for each span of up to `kLanes` columns of each
/// row. `get_column(column)` returns one column of the tile.
template <class T, class GetColumn, class StoreValues>
XSIMD_INLINE void unload_tile(Index row_count, Index column_count, GetColumn get_column,
                              StoreValues store_values) {
  constexpr Index kTileSize = kLanes<T>;
  Batch<T> block[kTileSize];
  Index column = 0;
  for (; row_count >= kTileSize && column + kTileSize <= column_count; column += kTileSize) {
    for (Index index = 0; index < kTileSize; ++index) block[index] = get_column(column + index);
    transpose_tile<T>(block);
    for (Index row = 0; row < kTileSize; ++row) store_values(row, column, block[row], kTileSize);
  }
  for (; column < column_count; column += kTileSize) {
    const Index count = std::min(kTileSize, column_count - column);
    Batch<T> partial_block[kTileSize];
    for (Index index = 0; index < kTileSize; ++index)
      partial_block[index] = index < count ? get_column(column + index) : T(0);
    transpose_tile<T>(partial_block);
    for (Index row = 0; row < std::min(row_count, kTileSize); ++row)
      store_values(row, column, partial_block[row], count);
  }
}

/// Returns the submatrix that starts at (`row`, `column`), with at most `column_count` columns.
template <class T>
View<T, 2> get_submatrix(View<T, 2> matrix, Index row, Index column, Index column_count) {
  return {&matrix(row, column),
          {matrix.shape[0] - row, std::min(column_count, matrix.shape[1] - column)},
          matrix.strides};
}

}  // namespace uwsep
