// Short-time power spectra of any FFT size, optionally summed into bands.
#pragma once

#include <vector>

#include "buffer.h"

namespace feedline {

class SpectralPlan {
 public:
  // `filters` is [bands, fft_size / 2 + 1]; with no bands, the bins themselves come out.
  // Frame f starts at sample f * hop - lead, and samples outside the clip count as zeros.
  SpectralPlan(std::vector<float> window, size_t fft_size, size_t hop, size_t lead, const float* filters,
               size_t bands);

  size_t width() const { return bands_ ? bands_ : fft_size_ / 2 + 1; }

  // Clip i is the samples from offsets[i] to offsets[i + 1], and gives frames[i] rows.
  Buffer<float> run(const float* samples, const int64_t* offsets, const int64_t* frames, size_t clips) const;

 private:
  void plan_transform();
  void keep_nonzero(const float* filters);
  const float* frame_at(const float* clip, int64_t size, int64_t start, float* spare) const;

  std::vector<float> window_, cosines_, sines_, band_weights_;
  std::vector<size_t> radixes_, places_, band_starts_, band_offsets_;
  size_t fft_size_, points_, hop_, lead_, bands_;
};

}  // namespace feedline
