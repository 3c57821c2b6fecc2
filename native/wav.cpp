#include "wav.h"

namespace feedline {
namespace {

constexpr uint16_t kPcm = 1, kIeeeFloat = 3, kExtensible = 0xfffe;
constexpr uint8_t kGuidTail[14] = {0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xaa, 0, 0x38, 0x9b, 0x71};
constexpr size_t kLeastSurplus = 256;  // Fewer bytes are a writer's litter.

struct Wav {
  WavInfo info{kOtherFormat, 0, 0, 0, 0, 0, 0, 0};
  uint16_t encoding = 0, block = 0, width = 0;
};

bool is(const uint8_t* at, const char* name) { return !std::memcmp(at, name, 4); }

bool is_riff(const uint8_t* at) { return is(at, "RIFF") || is(at, "RIFX") || is(at, "RF64"); }

// Writing to a pipe, ffmpeg, SoX, GStreamer and arecord cannot go back to the header. They put a size at or
// just under 2 or 4 GiB there, each its own, and SoX's depends on the size of a frame.
bool means_unknown(uint64_t size) {
  return size <= 0xffffffff && size && (size - 1) % 0x80000000 >= 0x7ffe0000;
}

class HeaderReader {
 public:
  HeaderReader(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  Wav read() {
    if (size_ < 4 || !is_riff(data_)) return wav_;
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

  // A chunk of notes may hold a WAV of its own.
  size_t past_chunks(size_t at) const {
    while (is_chunk(at) && !is_riff(data_ + at) && !is(data_ + at, "data")) at += 8 + size_t{u32(at + 4)};
    return at;
  }

  bool has_wav_from(size_t at) const {
    for (; at + 12 <= size_; ++at)
      if (is(data_ + at + 8, "WAVE") && is_riff(data_ + at)) return true;
    return false;
  }

  // A recorder that stops before its last update of the header leaves samples there.
  bool is_surplus(size_t at) const {
    if (size_ - at < kLeastSurplus) return false;
    if (is(data_ + at, "OggS")) return true;  // Its first page would pass for a chunk.
    for (size_t start : {at, at + 1})
      for (const char* tag : {"ID3", "TAG", "APE"})
        if (is_chunk(start) || !std::memcmp(data_ + start, tag, 3)) return false;
    return std::any_of(data_ + at, data_ + size_, [](uint8_t byte) { return byte != 0; });
  }

  // Half a frame at the end is the only sign left that a file of unknown length was cut.
  uint64_t size_to_the_end(uint64_t present) const {
    if (!is_native()) return present;
    bool is_padded = present % 2 == 0 && present % wav_.block == 1 && !data_[size_ - 1];
    return is_padded ? present - 1 : (present + wav_.block - 1) / wav_.block * wav_.block;
  }

  Wav read_data(size_t at, uint64_t size) {
    uint64_t present = size_ - at;
    if (means_unknown(size) && (size > present || size == 0xffffffff)) {
      if (has_wav_from(at)) return with_status(kJoined);
      size = size_to_the_end(present);
    }
    if (size > present) {
      wav_.info.frames = present;
      wav_.info.declared = std::min<uint64_t>(size, INT64_MAX);
      return with_status(kCutInData);
    }
    if (has_wav_from(past_chunks(at + size))) return with_status(kJoined);
    if (size == 0 && present && !is_chunk(at)) return with_status(kUnfinished);
    if (is_surplus(at + size)) return with_status(kSurplus);
    if (wav_.encoding == kPcm && wav_.block != wav_.info.channels * wav_.width)
      return with_status(kInconsistent);
    if (!is_native()) return wav_;
    wav_.info.at = at;
    wav_.info.frames = size / wav_.block;
    return with_status(kDecoded);
  }

  const uint8_t* data_;
  size_t size_;
  bool big_endian_ = false;
  uint64_t long_size_ = 0;
  Wav wav_;
};

}  // namespace

Buffer<WavInfo> describe_wavs(const Spans& files) {
  Buffer<WavInfo> infos;
  for (size_t i = 0; i < files.count; ++i) {
    Wav wav = HeaderReader(files.begin(i), files.size(i)).read();
    wav.info.at += files.starts[i];
    wav.info.width = wav.width;
    wav.info.is_float = wav.encoding == kIeeeFloat;
    infos.push(wav.info);
  }
  return infos;
}

}  // namespace feedline
