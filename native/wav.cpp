#include "wav.h"

#include <vector>

#include "cpu.h"

namespace feedline {
namespace {

constexpr uint16_t kPcm = 1, kIeeeFloat = 3, kExtensible = 0xfffe;
constexpr uint8_t kGuidTail[14] = {0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xaa, 0, 0x38, 0x9b, 0x71};

struct Wav {
  WavInfo info{kOtherFormat, 0, 0, 0, 0};
  const uint8_t* samples = nullptr;
  uint16_t encoding = 0, block = 0, width = 0;
};

bool is(const uint8_t* at, const char* name) { return !std::memcmp(at, name, 4); }

// What ffmpeg, SoX and arecord put in the header when they write to a pipe and cannot go back.
bool means_unknown(uint64_t size) {
  return size == 0xffffffff || size == 0x7fffffff || size == 0x7ffff000 || size == 0x80000000;
}

class HeaderReader {
 public:
  HeaderReader(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  Wav read() {
    if (size_ < 4 || !(is(data_, "RIFF") || is(data_, "RIFX") || is(data_, "RF64"))) return wav_;
    if (size_ < 12) return with_status(kCutInHeader);
    if (!is(data_ + 8, "WAVE")) return wav_;
    big_endian_ = is(data_, "RIFX");
    for (size_t at = 12; at + 8 <= size_;) {
      uint64_t size = u32(at + 4);
      size_t body = at + 8;
      if (is(data_ + at, "data"))
        return read_data(body, size == 0xffffffff && long_size_ ? long_size_ : size);
      if (size > size_ - body) break;
      if (is(data_ + at, "fmt ") && size >= 16) read_format(body, size);
      if (is(data_ + at, "ds64") && size >= 16) long_size_ = load<uint64_t>(data_ + body + 8);
      at = body + size;
      // Odd chunks should be padded, but some writers forget.
      if (size % 2 && (is_chunk(at + 1) || !is_chunk(at))) ++at;
    }
    return with_status(kCutInHeader);
  }

 private:
  uint16_t u16(size_t at) const {
    return big_endian_ ? __builtin_bswap16(load<uint16_t>(data_ + at)) : load<uint16_t>(data_ + at);
  }
  uint32_t u32(size_t at) const {
    return big_endian_ ? __builtin_bswap32(load<uint32_t>(data_ + at)) : load<uint32_t>(data_ + at);
  }

  bool is_chunk(size_t at) const {
    auto printable = [](uint8_t c) { return c >= 32 && c < 127; };
    return at + 8 <= size_ && std::all_of(data_ + at, data_ + at + 4, printable) &&
           (u32(at + 4) <= size_ - at - 8 || is(data_ + at, "data"));
  }

  Wav with_status(WavStatus status) {
    wav_.info.status = status;
    return wav_;
  }

  void read_format(size_t at, size_t size) {
    wav_.encoding = u16(at);
    wav_.info.channels = u16(at + 2);
    wav_.info.rate = u32(at + 4);
    wav_.block = u16(at + 12);
    wav_.width = (u16(at + 14) + 7) / 8;
    if (wav_.encoding == kExtensible && size >= 40 && !std::memcmp(data_ + at + 26, kGuidTail, 14)) {
      wav_.encoding = u16(at + 24);
    }
  }

  bool is_native() const {
    bool known = wav_.encoding == kPcm ? wav_.width >= 1 && wav_.width <= 4
                                       : wav_.encoding == kIeeeFloat && (wav_.width == 4 || wav_.width == 8);
    return known && !big_endian_ && wav_.info.channels && wav_.info.rate &&
           wav_.block == wav_.info.channels * wav_.width;
  }

  Wav read_data(size_t at, uint64_t size) {
    uint64_t present = size_ - at;
    if (means_unknown(size) && (size > present || size == 0xffffffff)) {
      // Half a frame at the end is the only sign left that such a file was cut.
      size = is_native() ? (present + wav_.block - 1) / wav_.block * wav_.block : present;
    }
    if (size > present) {
      wav_.info.frames = present;
      wav_.info.declared = std::min<uint64_t>(size, INT64_MAX);
      return with_status(kCutInData);
    }
    if (size == 0 && present && !is_chunk(at)) return with_status(kUnfinished);
    if (wav_.encoding == kPcm && wav_.block != wav_.info.channels * wav_.width)
      return with_status(kInconsistent);
    if (!is_native()) return wav_;
    wav_.samples = data_ + at;
    wav_.info.frames = size / wav_.block;
    return with_status(kDecoded);
  }

  const uint8_t* data_;
  size_t size_;
  bool big_endian_ = false;
  uint64_t long_size_ = 0;
  Wav wav_;
};

void convert(const Wav& wav, size_t first_frame, size_t frames, float* out) {
  vector_kernels().pcm_to_float(wav.samples + first_frame * wav.block, frames * wav.info.channels, wav.width,
                                wav.encoding == kIeeeFloat, out);
}

void convert_to_mono(const Wav& wav, float* out) {
  size_t frames = wav.info.frames, channels = wav.info.channels;
  size_t at_once = std::max<size_t>(1, 4096 / channels);  // Stays in the first-level cache.
  Buffer<float> scratch(at_once * channels);
  for (size_t done = 0; done < frames; done += at_once) {
    size_t count = std::min(at_once, frames - done);
    convert(wav, done, count, scratch.data());
    vector_kernels().mix_down(scratch.data(), count, channels, out + done);
  }
}

}  // namespace

DecodedWavs decode_wavs(const Spans& files, bool mono) {
  DecodedWavs out;
  std::vector<Wav> wavs;
  auto size_of = [&](const Wav& wav) { return wav.info.frames * (mono ? 1 : wav.info.channels); };
  size_t total = 0;
  for (size_t i = 0; i < files.count; ++i) {
    Wav wav = HeaderReader(files.begin(i), files.size(i)).read();
    out.infos.push(wav.info);
    if (wav.info.status != kDecoded) continue;
    wavs.push_back(wav);
    total += size_of(wav);
  }
  float* to = out.samples.extend(total);
  for (const Wav& wav : wavs) {
    if (mono && wav.info.channels > 1) {
      convert_to_mono(wav, to);
    } else {
      convert(wav, 0, wav.info.frames, to);
    }
    to += size_of(wav);
  }
  return out;
}

}  // namespace feedline
