// The loops of the JPEG decoder that are compiled once for each instruction set. All of them give the same
// bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

constexpr uint32_t kPrefixBits = 11;
constexpr uint8_t kEndOfBlock = 64, kPastAnyEnd = 192;
constexpr size_t kMostUnitBytes = 6 * 64 * 4 + 16;  // That may be read past the end of the code.

// A Huffman code of `length` bits, and a coefficient of `size` bits after it.
struct JpegSymbol {
  uint8_t bits;     // Of both. Zero in a table of prefixes stands for a longer code.
  uint8_t advance;  // To the coefficient's place in the block, from that of the one before.
  uint8_t length, size;
};

constexpr JpegSymbol kBadSymbol = {1, kPastAnyEnd, 1, 0};

// All the symbols whose codes lie in a prefix, to pass over them at once.
struct JpegLeap {
  uint8_t bits, advance;
  uint8_t before_last;  // The advance of all but the last, with which the block must not have ended.
  uint8_t last;         // The last one's.
};

struct JpegCodes {
  JpegLeap leaps[1 << kPrefixBits];
  JpegSymbol by_prefix[1 << kPrefixBits], symbols[256];
  uint32_t ends[17],
      offsets[17];  // By length: the first number that is no code, and from a code to its symbol.
};

struct JpegComponent {
  const JpegCodes *dc, *ac;
  const uint8_t* steps;  // Of quantization, in zigzag order.
  size_t across, down;   // Its blocks in a unit.
};

struct JpegCursor {
  const uint8_t* code;
  size_t bit, end;
  int32_t levels[3];  // The last DC coefficient of each component.
};

// All are null for the portable instruction set.
struct JpegKernels {
  // Reads `count` units, and unless `out` is null writes their samples side by side. It gives false for bad
  // code, and for coefficients so large that libjpeg-turbo's 16 bits would overflow.
  bool (*read_units)(const JpegComponent* components, JpegCursor& cursor, size_t count, uint8_t* const* out,
                     const size_t* strides);

  // Doubles a row of colour. Each sample is three parts the nearest and one part the next, on each axis.
  // `sums` has room for `count + 2`.
  void (*upsample)(const uint8_t* near, const uint8_t* far, size_t count, bool is_tall, int16_t* sums,
                   uint8_t* out);

  void (*to_rgb)(const uint8_t* brightness, const uint8_t* blue, const uint8_t* red, size_t count,
                 uint8_t* out);
};

extern const JpegKernels portable_kernels_for_jpeg, avx2_kernels_for_jpeg, avx512_kernels_for_jpeg;

}  // namespace feedline
