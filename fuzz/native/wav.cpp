#include "wav.h"

#include "input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  for (bool mono : {false, true}) {
    DecodedWavs wavs = decode_wavs(Copies(data, size).spans(), mono);
    size_t samples = 0;
    for (size_t i = 0; i < wavs.infos.size(); ++i) {
      const WavInfo& info = wavs.infos[i];
      if (info.status == kDecoded) samples += info.frames * (mono ? 1 : info.channels);
    }
    expect(samples == wavs.samples.size() && samples <= 3 * size);
  }
  return 0;
}
