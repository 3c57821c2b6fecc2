#include "wav.h"

#include "input.h"
#include "samples.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  static const std::vector<float> taps(61, 0.1f);
  static const Resampler filter(2, 3, taps.data(), taps.size());
  const Resampler* filters[] = {&filter};
  Copies copies(data, size);
  Spans files = copies.spans();
  Buffer<WavInfo> infos = describe_wavs(files);
  for (size_t i = 0; i < infos.size(); ++i) {
    const WavInfo& info = infos[i];
    if (info.status != kDecoded) continue;
    expect(info.at + info.frames * info.channels * info.width <= files.ends[i]);
    for (int64_t channel : {kAllChannels, kMeanOfChannels, info.channels - 1}) {
      for (int64_t resampler : {-1, 0}) {
        Clip clip{info.at, info.frames, info.channels, info.width, info.is_float, resampler,
                  0,       0,           info.frames};
        expect(convert_clips(files.data, &clip, 1, channel, filters).size() <= size);
      }
    }
  }
  return 0;
}
