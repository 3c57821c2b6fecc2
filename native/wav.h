// Finds the samples of PCM and float WAV, and tells whether any WAV is whole.
#pragma once

#include "buffer.h"

namespace feedline {

enum WavStatus : int64_t {
  kDecoded,
  kOtherFormat,   // Not WAV, or a whole WAV in an encoding that is left to libsndfile.
  kInconsistent,  // Likewise left to it: the frame size is not channels times sample size.
  kCutInHeader,
  kCutInData,
  kUnfinished,  // The header says there are no samples, yet bytes follow.
  kJoined,      // Another WAV file follows this one.
  kSurplus,     // Many bytes follow the samples, and are no chunk or tag. Left to libsndfile.
};

// Eight int64 values, so that an array of them reads as a matrix.
struct WavInfo {
  int64_t status, rate;
  int64_t at;      // Where the samples lie in the data.
  int64_t frames;  // For kCutInData, the bytes present.
  int64_t channels, width, is_float;
  int64_t declared;  // For kCutInData, the bytes that the header promises.
};

Buffer<WavInfo> describe_wavs(const Spans& files);

}  // namespace feedline
