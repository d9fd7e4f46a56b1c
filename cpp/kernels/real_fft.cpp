#include "kernels/real_fft.hpp"

#define POCKETFFT_NO_MULTITHREADING
#include <pythonic/numpy/fft/pocketfft.hpp>

// pocketfft allocates a temporary array on every call, which takes as long as a short transform.
// This specialisation reuses a thread-local buffer. pocketfft never uses two such arrays at once.
template <class T>
class pocketfft::detail::arr<xsimd::batch<T>> {
 public:
  explicit arr(std::size_t size) {
    thread_local uwsep::AlignedVector<xsimd::batch<T>> cached_buffer;
    auto& buffer = size <= kMaxCachedSize ? cached_buffer : owned_buffer_;
    if (buffer.size() < size) buffer.resize(size);
    data_ = buffer.data();
  }
  xsimd::batch<T>* data() { return data_; }

 private:
  static constexpr std::size_t kMaxCachedSize = 65'536;
  uwsep::AlignedVector<xsimd::batch<T>> owned_buffer_;
  xsimd::batch<T>* data_;
};

namespace uwsep {

template <class T>
struct RealFft<T>::Plan : pocketfft::detail::pocketfft_r<T> {
  using pocketfft::detail::pocketfft_r<T>::pocketfft_r;
};

template <class T>
RealFft<T>::RealFft(Index size) {
  // Callers reuse one size. A thread-local cache needs no mutex, which a fork could leave locked.
  thread_local std::shared_ptr<const Plan> cached_plan;
  if (!cached_plan || static_cast<Index>(cached_plan->length()) != size) {
    cached_plan = std::make_shared<const Plan>(size);
  }
  plan_ = cached_plan;
}

template <class T>
void RealFft<T>::forward(Batch<T>* signals) const {
  plan_->exec(signals, T(1), true);
}

template <class T>
void RealFft<T>::backward(Batch<T>* spectra) const {
  plan_->exec(spectra, T(1), false);
}

template class RealFft<float>;
template class RealFft<double>;

}  // namespace uwsep
