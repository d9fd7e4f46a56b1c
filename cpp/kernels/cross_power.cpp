#include "kernels/cross_power.hpp"

#include <algorithm>
#include <memory>

#include "kernels/frames.hpp"
#include "kernels/scrambled_fft.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

/// Transforms two frames at once, as the real and imaginary parts of Z. The cross-powers of Z at
/// bins k and -k sum to twice those of the frames at bin k, so the frames need no separating.
void add_frame_pairs(View<const float, 2> signals, View<const float, 1> window, Index hop,
                     Index frame_count, View<float, 2> sums) {
  const Index n_fft = window.shape[0], length = n_fft / kLanes<float>;
  thread_local std::unique_ptr<const ScrambledFft> cached_fft;
  if (!cached_fft || cached_fft->get_size() != n_fft)
    cached_fft = std::make_unique<const ScrambledFft>(n_fft);
  const ScrambledFft& fft = *cached_fft;
  const ScratchBuffer<SplitComplex<float>> input(length), track_buffer(length);
  AlignedVector<Batch<float>> scrambled_sums(signals.shape[0] * length, Batch<float>(0));
  const std::vector<float> silence(frame_count % 2 * n_fft);
  for (Index frame = 0; frame < frame_count; frame += 2) {
    check_interrupt();
    for (Index signal = 0; signal < signals.shape[0]; ++signal) {
      const float* samples = &signals(signal, frame * hop);
      SplitComplex<float>* track = signal == 0 ? input.get() : track_buffer.get();
      fft.forward(samples, frame + 1 < frame_count ? samples + hop : silence.data(), window.data,
                  track);
      Batch<float>* row = &scrambled_sums[signal * length];
      for (Index index = 0; index < length; ++index) {
        row[index] += track[index].re * input[index].re + track[index].im * input[index].im;
      }
    }
  }
  const ScratchBuffer<float> power(n_fft + 1);
  for (Index signal = 0; signal < signals.shape[0]; ++signal) {
    for (Index index = 0; index < length; ++index) {
      scrambled_sums[signal * length + fft.get_position(index)].store_aligned(
          &power[index * kLanes<float>]);
    }
    power[n_fft] = power[0];
    float* row = &sums(signal, 0);
    for (Index bin = 0; bin <= n_fft / 2; ++bin) row[bin] += (power[bin] + power[n_fft - bin]) / 2;
  }
}

/// Puts one frame in each SIMD lane, which supports every size.
void add_frame_tiles(View<const float, 2> signals, View<const float, 1> window, Index hop,
                     Index frame_count, View<float, 2> sums) {
  const Index n_fft = window.shape[0];
  const ScratchBuffer<Batch<float>> input(n_fft + 2), track_buffer(n_fft + 2);
  FrameAnalyser<float> analyser(window, hop);
  for (Index frame = 0; frame < frame_count; frame += kLanes<float>) {
    const Index row_count = std::min(kLanes<float>, frame_count - frame);
    const auto is_used_lane =
        xsimd::batch_bool<float>::from_mask((1ULL << static_cast<unsigned>(row_count)) - 1);
    for (Index signal = 0; signal < signals.shape[0]; ++signal) {
      check_interrupt();
      Batch<float>* track = signal == 0 ? input.get() : track_buffer.get();
      analyser.transform_frames({&signals(signal, frame * hop), {row_count, n_fft}, {hop, 1}},
                                track);
      for (Index bin = 0; bin < sums.shape[1]; ++bin) {
        const Batch<float> power =
            track[2 * bin] * input[2 * bin] + track[2 * bin + 1] * input[2 * bin + 1];
        sums(signal, bin) += xsimd::reduce_add(xsimd::select(is_used_lane, power, Batch<float>(0)));
      }
    }
  }
}

}  // namespace

void add_cross_power(View<const float, 2> signals, View<const float, 1> window, Index hop,
                     View<float, 2> sums) {
  const Index n_fft = window.shape[0];
  check_positive(n_fft, "n_fft");
  check_positive(hop, "hop");
  check_contiguous(window, "window");
  check_contiguous_shape(sums, "sums", {signals.shape[0], n_fft / 2 + 1});
  if (signals.shape[1] < n_fft) return;
  check_contiguous(signals[0], "signals");
  const Index frame_count = (signals.shape[1] - n_fft) / hop + 1;
  const auto add_frames = ScrambledFft::supports_size(n_fft) ? add_frame_pairs : add_frame_tiles;
  // Callers parallelise over files. The single task flushes denormals.
  parallel_for(1, [&](Index) { add_frames(signals, window, hop, frame_count, sums); });
}

}  // namespace uwsep
