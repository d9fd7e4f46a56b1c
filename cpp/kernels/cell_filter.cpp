#include "kernels/cell_filter.hpp"

#include <numeric>

#include "kernels/frames.hpp"
#include "kernels/single_signal_fft.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

constexpr Index kFramesPerStep = 4, kFramesPerTask = 32;

template <class T>
struct CellGrid {
  View<const T, 2> audio;
  View<const T, 1> window;
  Index hop;
  View<const std::int64_t, 1> edges;

  Index get_n_fft() const { return window.shape[0]; }
  Index get_bin_count() const { return get_n_fft() / 2 + 1; }
  Index get_cell_count() const { return edges.shape[0] - 1; }

  View<const T, 2> get_frames(Index signal, Index frame, Index count,
                              std::vector<T>& buffer) const {
    return get_frame_matrix(audio[signal], frame * hop - get_n_fft() / 2, count, get_n_fft(), hop,
                            buffer);
  }

  void check_arguments(Index cell_count) const {
    check_range(hop, "hop", 1, get_n_fft());
    check_contiguous(window, "window");
    check_contiguous_shape(edges, "edges", {cell_count + 1});
    check_condition(edges(0) >= 0 && edges(cell_count) <= get_bin_count() &&
                        std::is_sorted(edges.data, edges.data + edges.size()),
                    "edges must be sorted bin indices");
  }
};

/// Returns `count` spectra as real values, followed by a vector of zeros.
template <class T>
AlignedVector<T> allocate_spectra(Index count, Index bin_count) {
  return AlignedVector<T>(count * 2 * bin_count + kLanes<T>);
}

template <class T>
void pool_single_frames(const CellGrid<T>& grid, Index signal, Index first_frame,
                        View<T, 2> power) {
  SingleSignalFft<T> fft(grid.get_n_fft());
  auto spectrum = allocate_spectra<T>(1, grid.get_bin_count());
  std::vector<T> buffer;
  alignas(64) T lane_indices[kLanes<T>];
  std::iota(lane_indices, lane_indices + kLanes<T>, T(0));
  const auto frames = grid.get_frames(signal, first_frame, power.shape[0], buffer);
  for (Index row = 0; row < power.shape[0]; ++row) {
    fft.forward(&frames(row, 0), grid.window.data,
                reinterpret_cast<std::complex<T>*>(spectrum.data()));
    for (Index cell = 0; cell < power.shape[1]; ++cell) {
      const T* values = spectrum.data() + 2 * grid.edges.data[cell];
      Index count = 2 * (grid.edges.data[cell + 1] - grid.edges.data[cell]);
      Batch<T> sum(0);
      for (; count > kLanes<T>; count -= kLanes<T>, values += kLanes<T>)
        sum += Batch<T>::load_unaligned(values) * Batch<T>::load_unaligned(values);
      const auto is_inside = Batch<T>::load_aligned(lane_indices) < Batch<T>(static_cast<T>(count));
      const Batch<T> last = xsimd::select(is_inside, Batch<T>::load_unaligned(values), Batch<T>(0));
      power(row, cell) = xsimd::reduce_add(sum + last * last);
    }
  }
}

template <class T>
void pool_frame_tiles(const CellGrid<T>& grid, Index signal, Index first_frame, View<T, 2> power) {
  FrameAnalyser<T> analyser(grid.window, grid.hop);
  const ScratchBuffer<Batch<T>> coefficients(grid.get_n_fft() + 2);
  for (Index row = 0; row < power.shape[0]; row += kLanes<T>) {
    const Index row_count = std::min(kLanes<T>, power.shape[0] - row);
    analyser.transform_frames(grid.audio[signal], first_frame + row, row_count, coefficients.get());
    for (Index cell = 0; cell < power.shape[1]; ++cell) {
      Batch<T> sum(0);
      for (Index index = 2 * grid.edges(cell); index < 2 * grid.edges(cell + 1); ++index)
        sum += coefficients[index] * coefficients[index];
      store_lanes(sum, &power(row, cell), row_count, power.strides[0]);
    }
  }
}

template <class T>
struct CellMasks : CellGrid<T> {
  View<const T, 1> gains;
  View<const float, 3> masks;
  Index first_frame;
};

template <class T>
class SingleFrameCellProvider final : public SpectrumProvider<T> {
 public:
  explicit SingleFrameCellProvider(const CellMasks<T>& grid)
      : grid_(grid),
        fft_(grid.get_n_fft()),
        spectra_(allocate_spectra<T>(kFramesPerStep, grid.get_bin_count())),
        masked_(allocate_spectra<T>(1, grid.get_bin_count())),
        has_unit_gains_(std::all_of(grid.gains.data, grid.gains.data + grid.gains.size(),
                                    [](T gain) { return gain == 1; })) {}

  void load_frames(Index signal, Index frame, Index row_count,
                   Index /*first_owned_frame*/) override {
    frame_ = grid_.first_frame + frame;
    row_count_ = row_count;
    const auto frames = grid_.get_frames(signal, frame_, row_count, buffer_);
    for (Index row = 0, bin_count = grid_.get_bin_count(); row < row_count; ++row) {
      auto* const bins = reinterpret_cast<std::complex<T>*>(spectra_.data()) + row * bin_count;
      fft_.forward(&frames(row, 0), grid_.window.data, bins);
      if (!has_unit_gains_)
        std::transform(bins, bins + bin_count, grid_.gains.data, bins, std::multiplies<>());
    }
  }

  void add_source_frames(Index source, T* sums) override {
    T* const masked = masked_.data();
    const std::int64_t* const edges = grid_.edges.data;
    for (Index row = 0; row < row_count_; ++row, sums += grid_.hop) {
      const T* const unmasked = &spectra_[2 * row * grid_.get_bin_count()];
      const float* const mask = &grid_.masks(source, frame_ + row, 0);
      // A cell's last vector runs into the next cells, which overwrite that part.
      for (Index cell = 0, cell_count = grid_.get_cell_count(); cell < cell_count; ++cell) {
        const Batch<T> gain(mask[cell]);
        for (Index index = 2 * edges[cell], end = 2 * edges[cell + 1]; index < end;
             index += kLanes<T>)
          (Batch<T>::load_unaligned(unmasked + index) * gain).store_unaligned(masked + index);
      }
      fft_.add_inverse(reinterpret_cast<const std::complex<T>*>(masked), grid_.window.data, sums);
    }
  }

 private:
  CellMasks<T> grid_;
  SingleSignalFft<T> fft_;
  AlignedVector<T> spectra_, masked_;
  std::vector<T> buffer_;
  bool has_unit_gains_;
  Index frame_ = 0, row_count_ = 0;
};

template <class T>
class TiledCellProvider final : public SpectrumProvider<T> {
 public:
  explicit TiledCellProvider(const CellMasks<T>& grid)
      : grid_(grid),
        analyser_(grid.window, grid.hop),
        synthesiser_(grid.window, grid.hop),
        unmasked_(2 * grid.get_bin_count() + 1),
        masked_(2 * grid.get_bin_count() + 1) {}

  void load_frames(Index signal, Index frame, Index row_count,
                   Index /*first_owned_frame*/) override {
    frame_ = grid_.first_frame + frame;
    row_count_ = row_count;
    analyser_.transform_frames(grid_.audio[signal], frame_, row_count, unmasked_.get());
    for (Index index = 0; index < 2 * grid_.get_bin_count(); ++index)
      unmasked_[index] *= grid_.gains(index / 2);
  }

  void add_source_frames(Index source, T* sums) override {
    for (Index cell = 0; cell < grid_.get_cell_count(); ++cell) {
      alignas(64) T lanes[kLanes<T>] = {};
      for (Index row = 0; row < row_count_; ++row)
        lanes[row] = grid_.masks(source, frame_ + row, cell);
      for (Index index = 2 * grid_.edges(cell); index < 2 * grid_.edges(cell + 1); ++index)
        masked_[index] = unmasked_[index] * Batch<T>::load_aligned(lanes);
    }
    synthesiser_.overlap_add(masked_.get(), row_count_, sums);
  }

 private:
  CellMasks<T> grid_;
  FrameAnalyser<T> analyser_;
  FrameSynthesiser<T> synthesiser_;
  ScratchBuffer<Batch<T>> unmasked_, masked_;
  Index frame_ = 0, row_count_ = 0;
};

}  // namespace

template <class T>
void compute_cell_power(View<const T, 2> audio, View<const T, 1> window, Index hop,
                        View<const std::int64_t, 1> edges, View<T, 3> power) {
  const CellGrid<T> grid{audio, window, hop, edges};
  const Index frame_count = power.shape[1], cell_count = power.shape[2];
  grid.check_arguments(cell_count);
  check_contiguous_shape(power, "power", {audio.shape[0], frame_count, cell_count});
  const auto pool_frames = SingleSignalFft<T>::supports_size(grid.get_n_fft())
                               ? pool_single_frames<T>
                               : pool_frame_tiles<T>;
  const Index tasks_per_signal = ceil_div(frame_count, kFramesPerTask);
  parallel_for(audio.shape[0] * tasks_per_signal, [&](Index task) {
    const Index signal = task / tasks_per_signal, frame = task % tasks_per_signal * kFramesPerTask;
    const Index row_count = std::min(kFramesPerTask, frame_count - frame);
    pool_frames(grid, signal, frame,
                {&power(signal, frame, 0), {row_count, cell_count}, {cell_count, 1}});
  });
}

template <class T>
void apply_cell_masks(View<const T, 2> audio, View<const T, 1> window, Index hop,
                      View<const std::int64_t, 1> edges, View<const T, 1> gains,
                      View<const float, 3> masks, Index first_frame, View<T, 3> tracks) {
  const CellMasks<T> grid{{audio, window, hop, edges}, gains, masks, first_frame};
  grid.check_arguments(masks.shape[2]);
  check_condition(edges(0) == 0 && edges(masks.shape[2]) == grid.get_bin_count(),
                  "edges must cover every bin");
  check_contiguous(masks, "masks");
  check_contiguous_shape(gains, "gains", {grid.get_bin_count()});
  check_range(first_frame, "first_frame", 0, masks.shape[1] - 1);
  check_shape(tracks, "tracks", {masks.shape[0], audio.shape[0], tracks.shape[2]});
  const Index frame_count =
      std::min(masks.shape[1] - first_frame, ceil_div(tracks.shape[2] + grid.get_n_fft() / 2, hop));
  const bool is_single = SingleSignalFft<T>::supports_size(grid.get_n_fft());
  synthesise_audio<T>(
      [&]() -> std::unique_ptr<SpectrumProvider<T>> {
        if (is_single) return std::make_unique<SingleFrameCellProvider<T>>(grid);
        return std::make_unique<TiledCellProvider<T>>(grid);
      },
      frame_count, is_single ? kFramesPerStep : kLanes<T>, window, hop, tracks);
}

#define UWSEP_INSTANTIATE(T)                                                    \
  template void compute_cell_power(View<const T, 2>, View<const T, 1>, Index,   \
                                   View<const std::int64_t, 1>, View<T, 3>);    \
  template void apply_cell_masks(View<const T, 2>, View<const T, 1>, Index,     \
                                 View<const std::int64_t, 1>, View<const T, 1>, \
                                 View<const float, 3>, Index, View<T, 3>)
UWSEP_INSTANTIATE(float);
UWSEP_INSTANTIATE(double);

}  // namespace uwsep
