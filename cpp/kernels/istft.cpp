#include "kernels/istft.hpp"

#include <cstdint>

#include "kernels/frames.hpp"
#include "kernels/single_signal_fft.hpp"
#include "support/checks.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

template <class T, class Mask>
class TiledMaskProvider final : public SpectrumProvider<T> {
 public:
  TiledMaskProvider(View<const std::complex<T>, 3> spectrum, View<const Mask, 3> masks,
                    View<const T, 1> window, Index hop)
      : spectrum_(spectrum),
        masks_(masks),
        synthesiser_(window, hop),
        bin_count_(spectrum.shape[2]),
        unmasked_(2 * bin_count_ + 1),
        mask_(masks.shape[0] > 0 ? bin_count_ : 0),
        product_(masks.shape[0] > 0 ? 2 * bin_count_ + 1 : 0) {}

  void load_frames(Index signal, Index frame, Index row_count,
                   Index /*first_owned_frame*/) override {
    frame_ = frame;
    row_count_ = row_count;
    load_complex_tile(get_submatrix(spectrum_[signal], frame, 0, bin_count_), unmasked_.get());
  }

  void add_source_frames(Index source, T* sums) override {
    if (masks_.shape[0] == 0) return synthesiser_.overlap_add(unmasked_.get(), row_count_, sums);
    load_tile<T>(get_submatrix(masks_[source], frame_, 0, bin_count_), mask_.get());
    const Batch<T>*unmasked = unmasked_.get(), *mask = mask_.get();
    Batch<T>* product = product_.get();
    for (Index index = 0, count = 2 * bin_count_; index < count; ++index)
      product[index] = unmasked[index] * mask[index / 2];
    synthesiser_.overlap_add(product, row_count_, sums);
  }

 private:
  View<const std::complex<T>, 3> spectrum_;
  View<const Mask, 3> masks_;
  FrameSynthesiser<T> synthesiser_;
  Index bin_count_, frame_ = 0, row_count_ = 0;
  ScratchBuffer<Batch<T>> unmasked_, mask_, product_;
};

/// Equivalent to `TiledMaskProvider`, but inverts one frame at a time.
template <class T, class Mask>
class SingleFrameMaskProvider final : public SpectrumProvider<T> {
 public:
  SingleFrameMaskProvider(View<const std::complex<T>, 3> spectrum, View<const Mask, 3> masks,
                          View<const T, 1> window, Index hop)
      : spectrum_(spectrum),
        masks_(masks),
        window_(window),
        hop_(hop),
        fft_(window.shape[0]),
        masked_(spectrum.shape[2]) {}

  void load_frames(Index signal, Index frame, Index row_count,
                   Index /*first_owned_frame*/) override {
    signal_ = signal;
    frame_ = frame;
    row_count_ = row_count;
  }

  void add_source_frames(Index source, T* sums) override {
    for (Index frame = frame_; frame < frame_ + row_count_; ++frame, sums += hop_)
      fft_.add_inverse(get_masked_frame(source, frame), window_.data, sums);
  }

 private:
  const std::complex<T>* get_masked_frame(Index source, Index frame) {
    const auto unmasked = spectrum_[signal_][frame];
    std::complex<T>* masked = masked_.get();
    if (masks_.shape[0] > 0) {
      const auto mask = masks_[source][frame];
      const bool is_contiguous = unmasked.is_contiguous() && mask.is_contiguous();
      Index index = 0;
      for (; is_contiguous && index + kLanes<T> <= unmasked.shape[0]; index += kLanes<T>) {
        const Batch<T> gains = load_as<T>(mask.data + index);
        Batch<T> gain_pairs[2];
        zip_lanes(gains, gains, gain_pairs);
        for (Index half = 0; half < 2; ++half) {
          const Index offset = 2 * index + half * kLanes<T>;
          (Batch<T>::load_unaligned(reinterpret_cast<const T*>(unmasked.data) + offset) *
           gain_pairs[half])
              .store_aligned(reinterpret_cast<T*>(masked) + offset);
        }
      }
      for (; index < unmasked.shape[0]; ++index)
        masked[index] = unmasked(index) * static_cast<T>(mask(index));
      return masked;
    }
    if (unmasked.is_contiguous()) return unmasked.data;
    for (Index index = 0; index < unmasked.shape[0]; ++index) masked[index] = unmasked(index);
    return masked;
  }

  View<const std::complex<T>, 3> spectrum_;
  View<const Mask, 3> masks_;
  View<const T, 1> window_;
  Index hop_, signal_ = 0, frame_ = 0, row_count_ = 0;
  SingleSignalFft<T> fft_;
  ScratchBuffer<std::complex<T>> masked_;
};

}  // namespace

template <class T, class Mask>
bool istft(View<const std::complex<T>, 3> spectrum, View<const Mask, 3> masks,
           View<const T, 1> window, Index hop, View<T, 3> audio) {
  const Index frame_count = spectrum.shape[1], bin_count = spectrum.shape[2];
  check_shape(spectrum, "spectrum", {spectrum.shape[0], frame_count, window.shape[0] / 2 + 1});
  check_shape(audio, "audio",
              {std::max<Index>(masks.shape[0], 1), spectrum.shape[0], audio.shape[2]});
  if (masks.shape[0] > 0) check_shape(masks, "masks", {masks.shape[0], frame_count, bin_count});
  const bool use_single_signal_fft = SingleSignalFft<T>::supports_size(window.shape[0]);
  return synthesise_audio<T>(
      [&]() -> std::unique_ptr<SpectrumProvider<T>> {
        if (use_single_signal_fft)
          return std::make_unique<SingleFrameMaskProvider<T, Mask>>(spectrum, masks, window, hop);
        return std::make_unique<TiledMaskProvider<T, Mask>>(spectrum, masks, window, hop);
      },
      frame_count, use_single_signal_fft ? std::min<Index>(frame_count, 8) : kLanes<T>, window, hop,
      audio);
}

#define UWSEP_INSTANTIATE(T, Mask)                                                           \
  template bool istft(View<const std::complex<T>, 3>, View<const Mask, 3>, View<const T, 1>, \
                      Index, View<T, 3>)
UWSEP_INSTANTIATE(float, float);
UWSEP_INSTANTIATE(float, std::uint8_t);
UWSEP_INSTANTIATE(double, double);
UWSEP_INSTANTIATE(double, std::uint8_t);

}  // namespace uwsep
