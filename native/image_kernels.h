// The loops on pixels that are compiled once for each instruction set. All of them give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

constexpr int kWeightBits = 22;    // Weights are whole numbers that add up to about 2 ** 22, as Pillow's.
constexpr size_t kRowsAtOnce = 4;  // Of the horizontal pass.
constexpr size_t kPixelsAtOnce = 4;
constexpr size_t kTapsAtOnce = 4;    // The weights of each pixel are padded to a multiple of this.
constexpr size_t kBytesAtOnce = 16;  // It reads so many for those taps.

// The weights of two taps, each `256 * high + low`. Vectors multiply 16 bits far faster than 32.
struct WeightPair {
  int16_t high[2], low[2];
};

enum class Adjustment { kBrightness, kContrast, kSaturation, kHue };

struct ImageKernels {
  // Pixel `i` of each row is made of the `taps` pixels from `firsts[i]` on. `width` is a multiple of
  // kPixelsAtOnce. Writes up to kBytesAtOnce past a row.
  void (*filter_across)(const uint8_t* const* rows, const int64_t* firsts, const WeightPair* weights,
                        size_t taps, size_t width, size_t channels, uint8_t* const* out);

  // The weighted sum of an even number of rows.
  void (*filter_down)(const uint8_t* const* rows, const WeightPair* weights, size_t taps, size_t size,
                      uint8_t* out);

  // Writes channel `c` at `out + c * plane`.
  void (*split_channels)(const uint8_t* row, size_t width, size_t channels, size_t plane, uint8_t* out);

  void (*normalize)(const uint8_t* values, const float* mean, const float* deviation, size_t size,
                    float* out);

  // In place, on grey or RGB.
  void (*adjust_colour)(uint8_t* image, size_t pixels, size_t channels, Adjustment what, double factor);
};

extern const ImageKernels portable_kernels_for_images, avx2_kernels_for_images, avx512_kernels_for_images;

}  // namespace feedline
