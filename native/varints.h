// Decodes runs of packed varints without a branch on each one's length, which no predictor can learn.
#pragma once

#include "wire.h"

namespace feedline {

// Bit i is set if byte i of the word is the last of a varint.
inline uint64_t last_bytes(uint64_t word) {
  return ((~word & 0x8080808080808080u) * 0x0002040810204081u) >> 56;
}

// The value of the varint in the lowest `size` bytes of a word; size is 1 to 8.
inline uint64_t squeeze(uint64_t word, size_t size) {
  word &= 0x7f7f7f7f7f7f7f7fu >> (64 - 8 * size);
  word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
  word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
  return (word & 0x000000000fffffffu) | (word & 0x0fffffff00000000u) >> 4;
}

// Decodes the varints that end in the run's next 64 bytes. Reads up to 72 bytes, wherever the run ends.
inline int64_t* decode_varint_block(Wire& run, int64_t* out) {
  size_t size = std::min<size_t>(run.size(), 64), start = 0;
  uint64_t ends = 0;
  for (size_t i = 0; i < size; i += 8) ends |= last_bytes(load<uint64_t>(run.at + i)) << i;
  ends &= ~uint64_t{0} >> (64 - size);
  if (!ends) throw Malformed{};
  for (; ends; ends &= ends - 1) {
    size_t next = __builtin_ctzll(ends) + 1;
    if (__builtin_expect(next - start <= 8, 1)) {
      *out++ = squeeze(load<uint64_t>(run.at + start), next - start);
    } else {
      *out++ = Wire{run.at + start, run.end}.varint();
    }
    start = next;
  }
  run.at += start;
  return out;
}

// `out` needs room for one value a byte. Memory may be read up to `readable`, which can lie past the run.
inline int64_t* decode_varints(Wire run, const uint8_t* readable, int64_t* out) {
  while (!run.done() && readable - run.at >= 72) out = decode_varint_block(run, out);
  while (!run.done()) *out++ = run.varint();
  return out;
}

}  // namespace feedline
