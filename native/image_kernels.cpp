// Compiled once for each instruction set, under the same rule on inline functions as vector_kernels.cpp.
#include "image_kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace feedline {
namespace {

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

template <class T>
T least(T a, T b) {
  return a < b ? a : b;
}

template <class T>
T most(T a, T b) {
  return a > b ? a : b;
}

uint8_t rounded(int32_t sum) { return least(most((sum + kHalf) >> kWeightBits, 0), 255); }

#ifdef __AVX2__

__m256i pair_of_weights(const int16_t* weights) {
  int32_t both;
  __builtin_memcpy(&both, weights, 4);
  return _mm256_set1_epi32(both);
}

// Spreads pixels `first` and `first + 1` to 16 bits, channel by channel, ready to be multiplied and added.
__m256i pairing(size_t channels, size_t first) {
  alignas(16) int8_t places[16];
  for (size_t i = 0; i < 16; ++i) {
    size_t channel = i / 4, pixel = first + i / 2 % 2;
    places[i] = i % 2 || channel >= channels ? -1 : pixel * channels + channel;
  }
  return _mm256_broadcastsi128_si256(_mm_load_si128(reinterpret_cast<const __m128i*>(places)));
}

__m256i two_rows(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high), reinterpret_cast<const __m128i*>(low));
}

__m256i packed(__m256i low, __m256i high) {
  return _mm256_packs_epi32(_mm256_srai_epi32(low, kWeightBits), _mm256_srai_epi32(high, kWeightBits));
}

void put(uint8_t* out, int32_t pixel) { __builtin_memcpy(out, &pixel, 4); }

// Each half of a vector holds the channels of one pixel, so two vectors do four rows.
void filter_across(const uint8_t* const* rows, const int64_t* firsts, const int16_t* weights, size_t taps,
                   size_t width, size_t channels, uint8_t* const* out) {
  const __m256i near = pairing(channels, 0), far = pairing(channels, 2);
  const uint8_t *in0 = rows[0], *in1 = rows[1], *in2 = rows[2], *in3 = rows[3];
  uint8_t *out0 = out[0], *out1 = out[1], *out2 = out[2], *out3 = out[3];
  for (size_t x = 0, to = 0; x < width; ++x, to += channels) {
    __m256i even = _mm256_set1_epi32(kHalf), odd = even;
    size_t at = firsts[x] * channels;
    for (size_t k = 0; k < taps; k += kTapsAtOnce, weights += kTapsAtOnce, at += kTapsAtOnce * channels) {
      __m256i first = pair_of_weights(weights), second = pair_of_weights(weights + 2);
      auto weighed = [&](__m256i pixels) {
        return _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(pixels, near), first),
                                _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, far), second));
      };
      even = _mm256_add_epi32(even, weighed(two_rows(in0 + at, in2 + at)));
      odd = _mm256_add_epi32(odd, weighed(two_rows(in1 + at, in3 + at)));
    }
    __m256i words = packed(even, odd), bytes = _mm256_packus_epi16(words, words);
    put(out0 + to, _mm256_extract_epi32(bytes, 0));
    put(out1 + to, _mm256_extract_epi32(bytes, 1));
    put(out2 + to, _mm256_extract_epi32(bytes, 4));
    put(out3 + to, _mm256_extract_epi32(bytes, 5));
  }
}

void filter_32_down(const uint8_t* const* rows, const int16_t* weights, size_t taps, size_t x, uint8_t* out) {
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(kHalf);
  __m256i sums[4] = {half, half, half, half};
  for (size_t k = 0; k < taps; k += 2) {
    __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows[k] + x));
    __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows[k + 1] + x));
    __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
    __m256i pairs[4] = {_mm256_unpacklo_epi8(left, zero), _mm256_unpackhi_epi8(left, zero),
                        _mm256_unpacklo_epi8(right, zero), _mm256_unpackhi_epi8(right, zero)};
    for (int i = 0; i < 4; ++i) {
      sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(pairs[i], pair_of_weights(weights + k)));
    }
  }
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x),
                      _mm256_packus_epi16(packed(sums[0], sums[1]), packed(sums[2], sums[3])));
}

#else

template <size_t kChannels>
void filter_row(const uint8_t* row, const int64_t* firsts, const int16_t* weights, size_t taps, size_t width,
                uint8_t* __restrict out) {
  for (size_t x = 0; x < width; ++x, weights += taps) {
    const uint8_t* pixel = row + firsts[x] * kChannels;
    int32_t sums[kChannels] = {};
    for (size_t k = 0; k < taps; ++k) {
      for (size_t c = 0; c < kChannels; ++c) sums[c] += weights[k] * *pixel++;
    }
    for (int32_t sum : sums) *out++ = rounded(sum);
  }
}

void filter_across(const uint8_t* const* rows, const int64_t* firsts, const int16_t* weights, size_t taps,
                   size_t width, size_t channels, uint8_t* const* out) {
  auto filter = channels == 1 ? filter_row<1> : channels == 3 ? filter_row<3> : filter_row<4>;
  for (size_t i = 0; i < kRowsAtOnce; ++i) filter(rows[i], firsts, weights, taps, width, out[i]);
}

void filter_32_down(const uint8_t* const* rows, const int16_t* weights, size_t taps, size_t x, uint8_t* out) {
  int32_t sums[32] = {};
  for (size_t k = 0; k < taps; ++k) {
    for (size_t i = 0; i < 32; ++i) sums[i] += weights[k] * rows[k][x + i];
  }
  for (size_t i = 0; i < 32; ++i) out[x + i] = rounded(sums[i]);
}

#endif

void filter_down(const uint8_t* const* rows, const int16_t* weights, size_t taps, size_t size, uint8_t* out) {
  if (size >= 32) {  // The last block overlaps the one before.
    for (size_t x = 0; x < size; x += 32) filter_32_down(rows, weights, taps, least(x, size - 32), out);
    return;
  }
  for (size_t x = 0; x < size; ++x) {
    int32_t sum = 0;
    for (size_t k = 0; k < taps; ++k) sum += weights[k] * rows[k][x];
    out[x] = rounded(sum);
  }
}

void split_channels(const uint8_t* __restrict row, size_t width, size_t channels, size_t plane,
                    uint8_t* out) {
  if (channels == 3) {  // A stride that is known lets the compiler use vectors.
    uint8_t* __restrict red = out, * __restrict green = out + plane, * __restrict blue = out + 2 * plane;
    for (size_t x = 0; x < width; ++x) {
      red[x] = row[3 * x];
      green[x] = row[3 * x + 1];
      blue[x] = row[3 * x + 2];
    }
    return;
  }
  for (size_t c = 0; c < channels; ++c) {
    for (size_t x = 0; x < width; ++x) out[c * plane + x] = row[x * channels + c];
  }
}

void normalize(const uint8_t* values, const float* mean, const float* deviation, size_t size,
               float* __restrict out) {
  for (size_t i = 0; i < size; ++i) out[i] = (values[i] - mean[i]) / deviation[i];
}

// Colours are cut off to whole levels after each adjustment, as torchvision's are.

uint8_t level(float value) { return static_cast<int32_t>(least(most(value, 0.0f), 255.0f)); }

int32_t grey(const uint8_t* pixel) { return pixel[0] * 0.2989f + pixel[1] * 0.587f + pixel[2] * 0.114f; }

float mean_grey(const uint8_t* image, size_t pixels, size_t channels) {
  uint64_t sum = 0;
  if (channels == 1) {
    for (size_t i = 0; i < pixels; ++i) sum += image[i];
  } else {
    for (size_t i = 0; i < pixels; ++i) sum += grey(image + 3 * i);
  }
  return static_cast<double>(sum) / pixels;
}

void saturate(uint8_t* image, size_t pixels, float own, float rest) {
  for (size_t i = 0; i < pixels; ++i, image += 3) {
    float base = grey(image) * rest;
    for (size_t c = 0; c < 3; ++c) image[c] = level(image[c] * own + base);
  }
}

// Hue counts sixths of the circle. The brightest and the darkest channel keep their levels.
void turn_hue(uint8_t* image, size_t pixels, float sixths) {
  for (size_t i = 0; i < pixels; ++i, image += 3) {
    float red = image[0], green = image[1], blue = image[2];
    float top = most(red, most(green, blue)), range = top - least(red, least(green, blue));
    float lead = top == red ? green - blue : top == green ? blue - red : red - green;
    float hue = (top == red ? 0.0f : top == green ? 2.0f : 4.0f) + lead / most(range, 1.0f) + sixths;
    for (size_t c = 0; c < 3; ++c) {
      float place = hue + (11.0f - 2 * c);
      place -= 6 * static_cast<int32_t>(place / 6);
      float fall = least(most(least(place, 4 - place), 0.0f), 1.0f);
      image[c] = level((top - range * fall) * (255.999f / 255));
    }
  }
}

void adjust_colour(uint8_t* image, size_t pixels, size_t channels, Adjustment what, double factor) {
  float own = factor, rest = 1 - factor;
  if (what == Adjustment::kBrightness || what == Adjustment::kContrast) {
    float base = what == Adjustment::kContrast ? mean_grey(image, pixels, channels) * rest : 0;
    for (size_t i = 0, size = pixels * channels; i < size; ++i) image[i] = level(image[i] * own + base);
  } else if (channels == 3) {
    what == Adjustment::kSaturation ? saturate(image, pixels, own, rest) : turn_hue(image, pixels, 6 * own);
  }
}

}  // namespace

const ImageKernels IMAGE_TABLE = {filter_across, filter_down, split_channels, normalize, adjust_colour};

}  // namespace feedline
