// Decodes FLAC (RFC 9639) to PCM. It takes only files that are plain and sound, and leaves all others to
// libsndfile.
#pragma once

#include "wav.h"

namespace feedline {

struct Pcm {
  Buffer<uint8_t> data;
  Buffer<WavInfo> infos;  // kDecoded, kOtherFormat, or kCutInData if a frame is missing or repeated.
};

// A file with more than `most_values` samples is not decoded. Each frame's two checksums are verified.
Pcm decode_flacs(const Spans& files, int64_t most_values);

}  // namespace feedline
