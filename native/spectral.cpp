#include "spectral.h"

#include <cmath>
#include <numeric>

#include "cpu.h"

namespace feedline {

SpectralPlan::SpectralPlan(std::vector<float> window, size_t fft_size, size_t hop, size_t lead,
                           const float* filters, size_t bands)
    : window_(std::move(window)),
      fft_size_(fft_size),
      points_(fft_size % 2 ? fft_size : fft_size / 2),
      hop_(hop),
      lead_(lead),
      bands_(bands) {
  plan_transform();
  keep_nonzero(filters);
}

void SpectralPlan::plan_transform() {
  for (size_t k = 0; k < fft_size_; ++k) {
    double angle = -2 * M_PI * k / fft_size_;
    cosines_.push_back(std::cos(angle));
    sines_.push_back(std::sin(angle));
  }
  size_t left = points_;
  for (; left % 4 == 0; left /= 4) radixes_.push_back(4);
  for (size_t prime = 2; left > 1; ++prime) {
    for (; left % prime == 0; left /= prime) radixes_.push_back(prime);
  }
  // Transforming in place leaves result k at the place whose digits are those of k, reversed.
  for (size_t k = 0; k < points_; ++k) {
    size_t place = 0, digits = k;
    for (size_t radix : radixes_) {
      place = place * radix + digits % radix;
      digits /= radix;
    }
    places_.push_back(place);
  }
}

void SpectralPlan::keep_nonzero(const float* filters) {
  size_t bins = fft_size_ / 2 + 1;
  band_offsets_.push_back(0);
  for (size_t band = 0; band < bands_; ++band, filters += bins) {
    size_t first = 0, last = bins;
    while (first < last && filters[first] == 0) ++first;
    while (first < last && filters[last - 1] == 0) --last;
    band_starts_.push_back(first);
    band_weights_.insert(band_weights_.end(), filters + first, filters + last);
    band_offsets_.push_back(band_weights_.size());
  }
}

const float* SpectralPlan::frame_at(const float* clip, int64_t size, int64_t start, float* spare) const {
  int64_t length = window_.size();
  if (start >= 0 && start + length <= size) return clip + start;
  for (int64_t n = 0; n < length; ++n) spare[n] = start + n >= 0 && start + n < size ? clip[start + n] : 0;
  return spare;
}

Buffer<float> SpectralPlan::run(const float* samples, const int64_t* offsets, const int64_t* frames,
                                size_t clips) const {
  const VectorKernels& kernels = vector_kernels();
  const SpectralTables tables{window_.data(),      window_.size(),  fft_size_,           points_,
                              radixes_.data(),     radixes_.size(), cosines_.data(),     sines_.data(),
                              places_.data(),      bands_,          band_starts_.data(), band_offsets_.data(),
                              band_weights_.data()};
  Buffer<float> out, scratch(4 * fft_size_ * kernels.lanes), edges(window_.size() * kernels.lanes);
  out.room(std::accumulate(frames, frames + clips, size_t{0}) * width());

  // Lanes are filled across the ends of clips, so short clips waste nothing.
  const float* waiting[kMostLanes];
  size_t count = 0;
  auto flush = [&] {
    std::fill(waiting + count, waiting + kernels.lanes, waiting[0]);
    kernels.transform_frames(tables, waiting, count, scratch.data(), out.extend(count * width()));
    count = 0;
  };
  for (size_t clip = 0; clip < clips; ++clip) {
    for (int64_t frame = 0; frame < frames[clip]; ++frame) {
      waiting[count] = frame_at(samples + offsets[clip], offsets[clip + 1] - offsets[clip],
                                frame * hop_ - lead_, edges.data() + count * window_.size());
      if (++count == kernels.lanes) flush();
    }
  }
  if (count) flush();
  return out;
}

}  // namespace feedline
