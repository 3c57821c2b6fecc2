// Short-time power spectra of any FFT size, optionally summed into bands.
#pragma once

#include <functional>
#include <vector>

#include "buffer.h"

namespace feedline {

// Frame f starts at sample f * hop - lead.
struct Framing {
  size_t hop, lead;
  bool reflects;   // Whether a clip is mirrored at its ends. Otherwise it has zeros around it.
  float emphasis;  // This and the next two are as in SpectralTables.
  bool with_energy;
  float added;
};

// Where a clip ends in zeros, only the first frame of those has a row. `spread_frames` repeats it.
struct Spectra {
  Buffer<float> rows;
  Buffer<int64_t> counts;  // Of each clip's rows.
};

class SpectralPlan {
 public:
  // `filters` is [bands, fft_size / 2 + 1]; with no bands, the bins themselves come out.
  SpectralPlan(std::vector<float> window, size_t fft_size, const float* filters, size_t bands,
               Framing framing);

  size_t width() const { return bands_ ? bands_ + framing_.with_energy : fft_size_ / 2 + 1; }

  // Gives a clip's samples, which need only last until the next clip's are asked for.
  using SamplesOf = std::function<const float*(size_t clip)>;

  // Clip i has as many samples as lie between offsets[i] and offsets[i + 1]. It is cut or padded to
  // lengths[i], and has frames[i] frames.
  Spectra run(const SamplesOf& samples_of, const int64_t* offsets, const int64_t* lengths,
              const int64_t* frames, size_t clips) const;

 private:
  struct Sound {
    const float* samples;
    int64_t size, length;  // Without and with the zeros at its end.
  };

  void plan_transform();
  size_t place_of_power(size_t bin) const;
  void keep_nonzero(const float* filters);
  const float* frame_at(const Sound& sound, int64_t start, float* spare) const;

  std::vector<float> window_, cosines_, sines_, band_weights_;
  std::vector<size_t> radixes_, places_, powers_, band_offsets_;
  size_t fft_size_, points_, bands_;
  Framing framing_;
};

// Repeats each clip's last row until it has `frames`. With `transposed`, a clip comes out as [width, frames].
Buffer<float> spread_frames(const float* rows, size_t width, const int64_t* counts, const int64_t* frames,
                            size_t clips, bool transposed);

}  // namespace feedline
