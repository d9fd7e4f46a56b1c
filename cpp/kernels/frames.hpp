#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/real_fft.hpp"

// STFT analysis and synthesis on tiles that hold one frame in each lane. Frame t is centred on
// sample t * hop. A spectrum tile has n_fft + 2 coefficients: the real part of bin k is at index
// 2k, and its imaginary part at 2k + 1.

namespace uwsep {

/// Copies `count` samples from index `start`, with zeros outside the bounds of `signal`.
template <class T>
void copy_padded(View<const T, 1> signal, Index start, Index count, T* destination) {
  const Index valid_begin = std::clamp<Index>(-start, 0, count);
  const Index valid_end = std::clamp<Index>(signal.shape[0] - start, valid_begin, count);
  std::fill(destination, destination + valid_begin, T(0));
  for (Index index = valid_begin; index < valid_end; ++index)
    destination[index] = signal(start + index);
  std::fill(destination + valid_end, destination + count, T(0));
}

/// Returns frames as the rows of a matrix: a view of `signal` if it is contiguous and the frames
/// are in bounds, or else of a zero-padded copy in `padded_buffer`.
template <class T>
View<const T, 2> get_frame_matrix(View<const T, 1> signal, Index start, Index row_count,
                                  Index n_fft, Index hop, std::vector<T>& padded_buffer) {
  const Index span_length = (row_count - 1) * hop + n_fft;
  if (signal.strides[0] == 1 && start >= 0 && start + span_length <= signal.shape[0]) {
    return {&signal(start), {row_count, n_fft}, {hop, 1}};
  }
  const Index stride = std::min(hop, n_fft);
  padded_buffer.resize((row_count - 1) * stride + n_fft);
  for (Index row = 0; row < row_count; ++row) {
    copy_padded(signal, start + row * hop, row + 1 < row_count ? stride : n_fft,
                &padded_buffer[row * stride]);
  }
  return {padded_buffer.data(), {row_count, n_fft}, {stride, 1}};
}

/// Windows and transforms frames, zero-padding both ends of the signal. Use one instance per
/// thread.
template <class T>
class FrameAnalyser {
 public:
  FrameAnalyser(View<const T, 1> window, Index hop);
  void transform_frames(View<const T, 1> signal, Index frame, Index row_count,
                        Batch<T>* coefficients);
  /// Overload for frames that are the rows of a matrix.
  void transform_frames(View<const T, 2> frames, Batch<T>* coefficients);

 private:
  View<const T, 1> window_;
  Index hop_;
  RealFft<T> fft_;
  std::vector<T> padded_buffer_;
};

/// The input of `synthesise_audio`. Use one instance per thread.
template <class T>
struct SpectrumProvider {
  virtual ~SpectrumProvider() = default;
  /// Selects `row_count` frames of `signal`, starting at `frame`. Another thread also processes the
  /// frames before `first_owned_frame`.
  virtual void load_frames(Index signal, Index frame, Index row_count, Index first_owned_frame) = 0;
  /// Inverts and windows one source's selected frames, and overlap-adds them to `sums`.
  virtual void add_source_frames(Index source, T* sums) = 0;
};

/// Inverts tiles of spectra, and overlap-adds them. Use one instance per thread.
template <class T>
class FrameSynthesiser {
 public:
  FrameSynthesiser(View<const T, 1> window, Index hop)
      : window_(window), hop_(hop), fft_(window.shape[0]) {}

  /// Overwrites `coefficients`. `sums` must extend one SIMD vector past the last frame.
  void overlap_add(Batch<T>* coefficients, Index row_count, T* sums) const;

 private:
  View<const T, 1> window_;
  Index hop_;
  RealFft<T> fft_;
};

/// Inverts, windows and overlap-adds `frame_count` frames into `audio`, (sources, signals,
/// samples), and divides by the summed squared window. Loads `frames_per_step` frames at a time.
/// Returns whether every sample is finite.
template <class T>
bool synthesise_audio(const std::function<std::unique_ptr<SpectrumProvider<T>>()>& create_provider,
                      Index frame_count, Index frames_per_step, View<const T, 1> window, Index hop,
                      View<T, 3> audio);

}  // namespace uwsep
