#include "kernels/stft.hpp"

#include <atomic>
#include <cmath>

#include "kernels/row_transformer.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

constexpr Index kSamplesPerBlock = 8192;  // of one signal; a block of several fits the L2 cache

/// Copies `count` samples from index `start` of each of at most `kLanes` signals to contiguous
/// rows, with zeros outside their bounds.
template <class T>
void copy_signals(View<const T, 2> signals, Index start, Index count, T* rows) {
  const auto [signal_count, sample_count] = signals.shape;
  const Index stride = signals.strides[1];
  Index begin = 0, end = 0;  // the range that is copied by transposition
  if (signal_count > 1 && signals.strides[0] == 1 && stride >= signal_count) {
    // A vector reads past its sample's channels, so the last samples are excluded.
    begin = std::clamp<Index>(-start, 0, count);
    end = std::clamp<Index>(sample_count - kLanes<T> - start, begin, count);
    end -= (end - begin) % kLanes<T>;
  }
  for (Index index = begin; index < end; index += kLanes<T>) {
    const T* samples = signals.data + (start + index) * stride;
    Batch<T> block[kLanes<T>];
    load_transposed<T>([=](Index row) UWSEP_INLINE_LAMBDA { return samples + row * stride; },
                       block);
    for (Index signal = 0; signal < kLanes<T>; ++signal) {
      if (signal < signal_count) block[signal].store_unaligned(rows + signal * count + index);
    }
  }
  for (Index signal = 0; signal < signal_count; ++signal, rows += count) {
    copy_padded(signals[signal], start, begin, rows);
    copy_padded(signals[signal], start + end, count - end, rows + end);
  }
}

template <class T>
class StftWriter {
 public:
  StftWriter(View<const T, 2> audio, View<const T, 1> window, Index hop,
             View<std::complex<T>, 3> spectrum)
      : audio_(audio),
        n_fft_(window.shape[0]),
        hop_(hop),
        spectrum_(spectrum),
        transformer_(window, hop) {}

  bool is_finite() const { return is_finite_; }

  /// Transforms a range of the frames of all signals, indexed consecutively.
  void write_consecutive_frames(Index begin, Index end) {
    const Index frame_count = spectrum_.shape[1], batch_size = transformer_.get_batch_size();
    for (Index index = begin, row_count = 0; index < end; index += row_count) {
      const Index frame = index % frame_count;
      row_count = std::min({end - index, frame_count - frame, get_block_length()});
      if (row_count >= std::min(batch_size, end - index)) {
        if (row_count > batch_size) row_count -= row_count % batch_size;
        write_rows(get_frame_matrix(audio_[index / frame_count], get_start(frame), row_count,
                                    n_fft_, hop_, buffer_),
                   index);
        continue;
      }
      row_count = std::min(batch_size, end - index);  // the batch spans signals
      buffer_.resize(row_count * n_fft_);
      for (Index row = 0; row < row_count; ++row) {
        copy_padded(audio_[(index + row) / frame_count], get_start((index + row) % frame_count),
                    n_fft_, &buffer_[row * n_fft_]);
      }
      write_rows({buffer_.data(), {row_count, n_fft_}, {n_fft_, 1}}, index);
    }
  }

  /// Transforms a range of the frames of up to `kLanes` interleaved signals, reading them once.
  void write_interleaved_frames(Index first_signal, Index begin_frame, Index end_frame) {
    View<const T, 2> signals = get_submatrix(audio_, first_signal, 0, audio_.shape[1]);
    signals.shape[0] = std::min(signals.shape[0], kLanes<T>);
    for (Index frame = begin_frame; frame < end_frame; frame += get_block_length()) {
      const Index row_count = std::min(get_block_length(), end_frame - frame);
      // The extra samples keep the rows in different cache sets.
      const Index span_length = (row_count - 1) * hop_ + n_fft_ + 2 * kLanes<T>;
      buffer_.resize(signals.shape[0] * span_length);
      copy_signals(signals, get_start(frame), span_length, buffer_.data());
      for (Index signal = 0; signal < signals.shape[0]; ++signal) {
        write_rows({&buffer_[signal * span_length], {row_count, n_fft_}, {hop_, 1}},
                   (first_signal + signal) * spectrum_.shape[1] + frame);
      }
    }
  }

 private:
  Index get_start(Index frame) const { return frame * hop_ - n_fft_ / 2; }

  Index get_block_length() const {
    return ceil_div(ceil_div(kSamplesPerBlock, hop_), kLanes<T>) * kLanes<T>;
  }

  void write_rows(View<const T, 2> frames, Index first_row) {
    const Index bin_count = spectrum_.shape[2];
    std::complex<T>* rows = spectrum_.data + first_row * bin_count;
    for (Index row = 0; row < frames.shape[0]; ++row) {
      if (row % transformer_.get_batch_size() == 0) {
        transformer_.transform_batch(get_submatrix(frames, row, 0, n_fft_), rows + row * bin_count,
                                     bin_count);
      }
      is_finite_ &= std::isfinite(rows[row * bin_count].real());
    }
  }

  View<const T, 2> audio_;
  Index n_fft_, hop_;
  View<std::complex<T>, 3> spectrum_;
  RowTransformer<T> transformer_;
  std::vector<T> buffer_;
  bool is_finite_ = true;
};

}  // namespace

template <class T>
bool stft(View<const T, 2> audio, View<const T, 1> window, Index hop,
          View<std::complex<T>, 3> spectrum) {
  const Index n_fft = window.shape[0];
  const Index signal_count = spectrum.shape[0], frame_count = spectrum.shape[1];
  check_positive(n_fft, "n_fft");
  check_contiguous_shape(spectrum, "spectrum", {audio.shape[0], frame_count, n_fft / 2 + 1});
  check_positive(hop, "hop");
  check_contiguous(window, "window");
  const Index total_frame_count = signal_count * frame_count;
  const bool is_interleaved =
      signal_count > 1 && audio.strides[0] == 1 && hop <= n_fft && frame_count >= 4 * kLanes<T>;
  const Index group_size = is_interleaved ? std::min(signal_count, kLanes<T>) : 1;
  const Index group_count = is_interleaved ? ceil_div(signal_count, group_size) : 1;
  const Index frames_per_group = is_interleaved ? frame_count : total_frame_count;

  // Large tasks prevent two threads from faulting on the same newly allocated page. Small tasks
  // parallelise a short signal.
  const Index samples_per_task =
      std::clamp<Index>(total_frame_count * n_fft / (8 * group_size), 32'768, 1'048'576);
  const Index frame_alignment = SingleSignalFft<T>::supports_size(n_fft) ? 1 : kLanes<T>,
              frames_per_task =
                  ceil_div(samples_per_task, n_fft * frame_alignment) * frame_alignment;
  const Index tasks_per_group = ceil_div(frames_per_group, frames_per_task);
  std::atomic<bool> all_finite{true};
  parallel_for_spaced(group_count * tasks_per_group, [&](Index task) {
    const Index begin_frame = task % tasks_per_group * frames_per_task,
                end_frame = std::min(begin_frame + frames_per_task, frames_per_group);
    StftWriter<T> writer(audio, window, hop, spectrum);
    if (is_interleaved) {
      writer.write_interleaved_frames(task / tasks_per_group * group_size, begin_frame, end_frame);
    } else {
      writer.write_consecutive_frames(begin_frame, end_frame);
    }
    if (!writer.is_finite()) all_finite = false;
  });
  return all_finite;
}

template bool stft(View<const float, 2>, View<const float, 1>, Index, View<std::complex<float>, 3>);
template bool stft(View<const double, 2>, View<const double, 1>, Index,
                   View<std::complex<double>, 3>);

}  // namespace uwsep
