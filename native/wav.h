// Decodes PCM and float WAV, and tells whether any WAV is whole.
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

// Five int64 values, so that an array of them reads as a matrix.
struct WavInfo {
  int64_t status, rate, channels;
  int64_t frames;    // For kCutInData, the bytes present,
  int64_t declared;  // and those that the header promises.
};

struct DecodedWavs {
  Buffer<float> samples;  // Those of the decoded files, one after another.
  Buffer<WavInfo> infos;
};

// Scales to [-1, 1) as libsndfile does. `mono` takes the mean of the channels.
DecodedWavs decode_wavs(const Spans& files, bool mono);

}  // namespace feedline
