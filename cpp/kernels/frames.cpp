#include "kernels/frames.hpp"

#include <atomic>
#include <limits>

#include "support/checks.hpp"
#include "support/parallel.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

/// Computes the factors that divide each segment by the summed squared window and by n_fft.
template <class T>
class WindowNormaliser {
 public:
  WindowNormaliser(View<const T, 1> window, Index hop, Index frame_count)
      : window_(window),
        hop_(hop),
        frame_count_(frame_count),
        overlap_count_(ceil_div(window.shape[0], hop)) {
    if (frame_count >= overlap_count_) compute_factors(overlap_count_ - 1, interior_factors_);
  }

  Index get_overlap_count() const { return overlap_count_; }

  /// Returns the factors of one segment. Those near either end are computed into `edge_factors`.
  const T* get_factors(Index segment, std::vector<T>& edge_factors) const {
    if (segment >= overlap_count_ - 1 && segment < frame_count_) return interior_factors_.data();
    compute_factors(segment, edge_factors);
    return edge_factors.data();
  }

 private:
  void compute_factors(Index segment, std::vector<T>& factors) const {
    const Index n_fft = window_.shape[0];
    factors.assign(hop_, T(0));
    const Index min_lag = std::max<Index>(segment - frame_count_ + 1, 0);
    for (Index lag = min_lag; lag <= std::min(segment, overlap_count_ - 1); ++lag) {
      const T* window_segment = &window_(lag * hop_);
      const Index count = std::min(hop_, n_fft - lag * hop_);
      for (Index index = 0; index < count; ++index)
        factors[index] += window_segment[index] * window_segment[index];
    }
    for (T& factor : factors) {
      factor = factor > std::numeric_limits<T>::min() ? 1 / (factor * n_fft) : 0;
    }
  }

  View<const T, 1> window_;
  Index hop_, frame_count_, overlap_count_;
  std::vector<T> interior_factors_;
};

/// Writes `sums * factors` to `destination`, and returns whether every value is finite.
template <class T>
bool write_scaled(const T* sums, const T* factors, Index count, T* destination) {
  Batch<T> nan_if_not_finite(0);
  for (Index index = 0; index < count; index += kLanes<T>) {
    const Batch<T> values =
        load_lanes(sums + index, count - index) * load_lanes(factors + index, count - index);
    store_lanes(values, destination + index, count - index);
    nan_if_not_finite += values * T(0);
  }
  return !xsimd::any(xsimd::isnan(nan_if_not_finite));
}

}  // namespace

template <class T>
FrameAnalyser<T>::FrameAnalyser(View<const T, 1> window, Index hop)
    : window_(window), hop_(hop), fft_(window.shape[0]) {
  check_positive(hop, "hop");
  check_contiguous(window, "window");
}

template <class T>
void FrameAnalyser<T>::transform_frames(View<const T, 1> signal, Index frame, Index row_count,
                                        Batch<T>* coefficients) {
  const Index n_fft = window_.shape[0];
  transform_frames(
      get_frame_matrix(signal, frame * hop_ - n_fft / 2, row_count, n_fft, hop_, padded_buffer_),
      coefficients);
}

template <class T>
void FrameAnalyser<T>::transform_frames(View<const T, 2> frames, Batch<T>* coefficients) {
  const Index n_fft = window_.shape[0];
  // At an offset of one, FFTPACK's order matches the tile's, except for the DC bin.
  Batch<T>* tile = coefficients + 1;
  load_tile<T>(frames, tile);
  std::transform(tile, tile + n_fft, window_.data, tile, std::multiplies<>());
  fft_.forward(tile);
  coefficients[0] = coefficients[1];
  coefficients[1] = coefficients[n_fft + 1] = T(0);
}

template <class T>
void FrameSynthesiser<T>::overlap_add(Batch<T>* coefficients, Index row_count, T* sums) const {
  coefficients[1] = coefficients[0];
  fft_.backward(coefficients + 1);
  unload_tile<T>(
      row_count, window_.shape[0],
      [tile = coefficients + 1, weights = window_.data](Index index) {
        return tile[index] * weights[index];
      },
      [sums, hop = hop_](Index row, Index index, Batch<T> values, Index /*count*/) {
        T* destination = sums + row * hop + index;
        (Batch<T>::load_unaligned(destination) + values).store_unaligned(destination);
      });
}

template <class T>
bool synthesise_audio(const std::function<std::unique_ptr<SpectrumProvider<T>>()>& create_provider,
                      Index frame_count, Index frames_per_step, View<const T, 1> window, Index hop,
                      View<T, 3> audio) {
  const Index n_fft = window.shape[0];
  const Index source_count = audio.shape[0], signal_count = audio.shape[1],
              sample_count = audio.shape[2];
  check_range(hop, "hop", 1, n_fft);
  check_contiguous(window, "window");
  check_contiguous(audio, "audio");
  const WindowNormaliser<T> normaliser(window, hop, frame_count);
  // The padded output is divided into segments of `hop` samples. Frame t starts at segment t, so
  // segment t is complete once frame t has been added.
  const Index segment_count = ceil_div(sample_count + n_fft / 2, hop);
  // Each task owns a range of segments, and recomputes the preceding frames that overlap it.
  const Index context_frame_count = normaliser.get_overlap_count() - 1;
  // A multiple of 8 equal tasks keeps 2, 4 or 8 threads busy to the end.
  const Index total_segment_count = signal_count * segment_count;
  const Index task_count = 8 * std::max<Index>(ceil_div(total_segment_count * n_fft, 8'388'608), 1);
  const Index segment_limit = std::max<Index>(ceil_div(total_segment_count, task_count), 1);
  const Index tasks_at_limit = std::max<Index>(ceil_div(segment_count, segment_limit), 1);
  const Index min_segments_per_task =
      std::max({ceil_div(segment_count, tasks_at_limit), 131'072 / n_fft, 8 * context_frame_count,
                Index{1}});
  const Index segments_per_task =
      ceil_div(min_segments_per_task + context_frame_count, frames_per_step) * frames_per_step -
      context_frame_count;
  const Index tasks_per_signal = ceil_div(segment_count, segments_per_task);
  const Index samples_per_step = frames_per_step * hop,
              buffer_length = samples_per_step + n_fft + kLanes<T>;
  std::atomic<bool> all_finite{true};

  parallel_for_spaced(signal_count * tasks_per_signal, [&](Index task) {
    const Index signal = task / tasks_per_signal,
                begin_segment = task % tasks_per_signal * segments_per_task;
    const Index end_segment = std::min(begin_segment + segments_per_task, segment_count);
    const auto provider = create_provider();
    AlignedVector<T> all_sums(source_count * buffer_length);
    std::vector<T> edge_factors;
    for (Index frame = std::max<Index>(begin_segment - context_frame_count, 0); frame < end_segment;
         frame += frames_per_step) {
      check_interrupt();
      const Index row_count = std::min(frames_per_step, frame_count - frame);
      if (row_count > 0) provider->load_frames(signal, frame, row_count, begin_segment);
      for (Index source = 0; source < source_count; ++source) {
        T* sums = &all_sums[source * buffer_length];
        if (row_count > 0) provider->add_source_frames(source, sums);
        for (Index segment = std::max(frame, begin_segment);
             segment < std::min(frame + frames_per_step, end_segment); ++segment) {
          const Index start = segment * hop - n_fft / 2,
                      padding_length = std::max<Index>(-start, 0);
          const Index count = std::min(hop, sample_count - start) - padding_length;
          if (count > 0 &&
              !write_scaled(sums + (segment - frame) * hop + padding_length,
                            normaliser.get_factors(segment, edge_factors) + padding_length, count,
                            &audio(source, signal, start + padding_length))) {
            all_finite = false;
          }
        }
        std::fill(std::copy(sums + samples_per_step, sums + buffer_length, sums),
                  sums + buffer_length, T(0));
      }
    }
  });
  return all_finite;
}

template class FrameAnalyser<float>;
template class FrameAnalyser<double>;
template class FrameSynthesiser<float>;
template class FrameSynthesiser<double>;
template bool synthesise_audio(const std::function<std::unique_ptr<SpectrumProvider<float>>()>&,
                               Index, Index, View<const float, 1>, Index, View<float, 3>);
template bool synthesise_audio(const std::function<std::unique_ptr<SpectrumProvider<double>>()>&,
                               Index, Index, View<const double, 1>, Index, View<double, 3>);

}  // namespace uwsep
