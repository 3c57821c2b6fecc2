#include "flac.h"

#include "input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  Copies copies(data, size);
  Pcm pcm = decode_flacs(copies.spans(), 1 << 20);
  for (size_t i = 0; i < pcm.infos.size(); ++i) {
    const WavInfo& info = pcm.infos[i];
    expect(size_t(info.at + info.frames * info.channels * info.width) <= pcm.data.size());
  }
  return 0;
}
