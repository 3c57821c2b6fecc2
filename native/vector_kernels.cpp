// Compiled once for each instruction set, with LANES and KERNEL_TABLE set by the build.
//
// Use no inline function from a header here, unless it is static. The linker keeps one copy of each, and
// might keep the AVX-512 one for everybody.
#include "vector_kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <utility>

#include "varints.h"

namespace feedline {
namespace {

typedef float Vector __attribute__((vector_size(4 * LANES), may_alias));

struct Complex {
  Vector re, im;
};

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }

#define INLINE __attribute__((always_inline)) inline

// exp(-2 pi i k / fft_size). They are passed by value, since any store of a vector might change the tables.
struct Turn {
  float cosine, sine;
};

struct Turns {
  const float *cosines, *sines;
  size_t fft_size;

  Turn operator[](size_t k) const { return {cosines[k], sines[k]}; }
};

INLINE Complex operator*(const Complex& a, Turn turn) {
  return {a.re * turn.cosine - a.im * turn.sine, a.re * turn.sine + a.im * turn.cosine};
}

// Each pass splits every transform of `size` points between `x` and `end`, in place, into `radix` smaller
// ones.

void pass_of_2(Turns turns, Complex* x, Complex* end, size_t size) {
  const size_t part = size / 2, step = turns.fft_size / size;
  for (size_t j = 0; j < part; ++j) {
    const Turn turn = turns[j * step];
    for (Complex* at = x + j; at < end; at += size) {
      const Complex a = at[0], b = at[part];
      at[0] = a + b;
      at[part] = (a - b) * turn;
    }
  }
}

template <class... Factor>
INLINE void butterfly_of_4(Complex* at, size_t part, Factor... turn) {
  const Complex a = at[0], b = at[part], c = at[2 * part], d = at[3 * part];
  const Complex even = a + c, odd = b + d, across = a - c, turned = {b.im - d.im, d.re - b.re};
  const Complex results[] = {across + turned, even - odd, across - turned};
  at[0] = even + odd;
  if constexpr (sizeof...(turn)) {
    const Turn turns[] = {turn...};
    for (size_t i = 0; i < 3; ++i) at[(i + 1) * part] = results[i] * turns[i];
  } else {
    for (size_t i = 0; i < 3; ++i) at[(i + 1) * part] = results[i];
  }
}

void pass_of_4(Turns turns, Complex* x, Complex* end, size_t size) {
  const size_t part = size / 4, step = turns.fft_size / size;
  for (Complex* block = x; block != end; block += size) {
    butterfly_of_4(block, part);
    for (size_t j = 1, k = step; j < part; ++j, k += step) {
      butterfly_of_4(block + j, part, turns[k], turns[2 * k], turns[3 * k]);
    }
  }
}

// Inputs r and radix - r meet conjugate factors, as do outputs q and radix - q: that saves three quarters.
INLINE void pass_of_odd(Turns turns, Complex* x, Complex* end, size_t size, size_t radix, Complex* spare) {
  const size_t part = size / radix, step = turns.fft_size / size, whole = turns.fft_size / radix,
               half = radix / 2;
  for (Complex* block = x; block != end; block += size) {
    for (size_t j = 0; j < part; ++j) {
      Complex *at = block + j, first = *at, total = first;
      for (size_t r = 1; r <= half; ++r) {
        spare[r] = at[r * part] + at[(radix - r) * part];
        spare[radix - r] = at[r * part] - at[(radix - r) * part];
        total = total + spare[r];
      }
      *at = total;
      for (size_t q = 1; q <= half; ++q) {
        Complex even = first, odd = {};
        for (size_t r = 1, k = q; r <= half; ++r, k += k + q >= radix ? q - radix : q) {
          const auto [cosine, sine] = turns[k * whole];
          even = even + Complex{spare[r].re * cosine, spare[r].im * cosine};
          odd = odd + Complex{spare[radix - r].im * -sine, spare[radix - r].re * sine};
        }
        at[q * part] = (even + odd) * turns[q * j * step];
        at[(radix - q) * part] = (even - odd) * turns[(radix - q) * j * step];
      }
    }
  }
}

void fft(const SpectralTables& tables, Turns turns, Complex* x, Complex* spare) {
  Complex* const end = x + tables.points;
  for (size_t level = 0, size = tables.points; level < tables.radix_count; size /= tables.radixes[level++]) {
    const size_t radix = tables.radixes[level];
    if (radix == 4) {
      pass_of_4(turns, x, end, size);
    } else if (radix == 2) {
      pass_of_2(turns, x, end, size);
    } else if (radix == 5) {  // As in 400 points. Knowing it, the compiler keeps all in registers.
      Complex own[5];
      pass_of_odd(turns, x, end, size, 5, own);
    } else {
      pass_of_odd(turns, x, end, size, radix, spare);
    }
  }
}

// Takes turns between the lower, or the upper, halves of two vectors.
template <int kHalf, int... kLane>
Vector interleave(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kHalf * LANES / 2 + kLane / 2 + kLane % 2 * LANES)...);
#else
  typedef int Lanes __attribute__((vector_size(4 * LANES)));
  return __builtin_shuffle(a, b, Lanes{(kHalf * LANES / 2 + kLane / 2 + kLane % 2 * LANES)...});
#endif
}

// Turns a square of values, so that each row becomes a lane.
#if defined(__AVX2__) && LANES == 8
// AVX2 has no one instruction for `interleave`, since most of its shuffles stay within a half.
INLINE void transpose(Vector (&rows)[LANES]) {
  __m256 pairs[8], quads[8];
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
    quads[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}
#else
INLINE void transpose(Vector (&rows)[LANES]) {
  constexpr auto lanes = std::make_integer_sequence<int, LANES>{};
#pragma GCC unroll 4
  for (int round = 1; round < LANES; round *= 2) {
    Vector mixed[LANES];
#pragma GCC unroll 8
    for (int i = 0; i < LANES / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + LANES / 2], lanes);
      mixed[2 * i + 1] = interleave<1>(rows[i], rows[i + LANES / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < LANES; ++i) rows[i] = mixed[i];
  }
}
#endif

// By `memcpy`, GCC would move a vector of AVX2 in two halves, through the stack.
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE Vector vector_at(const float* at) { return *reinterpret_cast<const Unaligned*>(at); }
INLINE void put(float* at, Vector values) { *reinterpret_cast<Unaligned*>(at) = values; }

// As Kaldi does, and in its order. Gives the energy.
Vector emphasize(const SpectralTables& tables, Vector* x, size_t stride) {
  Vector mean = {}, energy = {};
  for (size_t n = 0; n < tables.window_size; ++n) mean += x[n * stride];
  mean /= static_cast<float>(tables.window_size);
  Vector last = x[0] - mean;
  for (size_t n = 0; n < tables.window_size; ++n) {
    Vector sample = x[n * stride] - mean;
    energy += sample * sample;
    x[n * stride] = (sample - last * tables.emphasis) * tables.window[n];
    last = sample;
  }
  return energy;
}

// An even number of real samples is transformed as half as many complex ones. Gives the energy, if any.
Vector load_frames(const SpectralTables& tables, const float* const* frames, Vector* x) {
  size_t stride = tables.points == tables.fft_size ? 2 : 1;
  size_t first_zero = stride == 1 ? tables.window_size : 0;
  __builtin_memset(x + first_zero, 0, (2 * tables.points - first_zero) * sizeof(Vector));
  const float* window = tables.emphasis ? nullptr : tables.window;
  size_t n = 0;
  for (const size_t size = tables.window_size; n + LANES <= size; n += LANES) {
    Vector square[LANES];
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; ++lane) square[lane] = vector_at(frames[lane] + n);
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; ++i) x[(n + i) * stride] = window ? square[i] * window[n + i] : square[i];
  }
  for (; n < tables.window_size; ++n) {
    Vector samples;
    for (int lane = 0; lane < LANES; ++lane) samples[lane] = frames[lane][n];
    x[n * stride] = window ? samples * window[n] : samples;
  }
  return window ? Vector{} : emphasize(tables, x, stride);
}

Vector power_of(const Complex& value) { return value.re * value.re + value.im * value.im; }

// From the transform of the even samples and that of the odd ones, at a point and at its mirror image.
INLINE Vector power_of(const Complex& a, const Complex& b, Turn turn) {
  Complex twice = Complex{a.re + b.re, a.im - b.im} + Complex{a.im + b.im, b.re - a.re} * turn;
  return power_of({twice.re * 0.5f, twice.im * 0.5f});
}

// Each bin's power takes the place of a point that it came from, so that all stays in the first-level cache.
// `SpectralTables::powers` says where.
void take_powers(const SpectralTables& tables, Turns turns, Complex* x) {
  const size_t points = tables.points, *places = tables.places;
  if (points == tables.fft_size) {
    for (size_t k = 0; k <= points / 2; ++k) x[places[k]].re = power_of(x[places[k]]);
    return;
  }
  x[0] = {power_of(x[0], x[0], turns[0]), power_of(x[0], x[0], turns[points])};
  for (size_t k = 1; k <= points / 2; ++k) {
    Complex *low = x + places[k], *high = x + places[points - k], a = *low, b = *high;
    low->re = power_of(a, b, turns[k]);
    high->re = power_of(b, a, turns[points - k]);
  }
}

void transform_frames(const SpectralTables& tables, const float* const* frames, size_t count, float* scratch,
                      float* out) {
  const Turns turns{tables.cosines, tables.sines, tables.fft_size};
  Complex* x = reinterpret_cast<Complex*>(scratch);
  const Vector* vectors = reinterpret_cast<Vector*>(scratch);
  const Vector energy = load_frames(tables, frames, reinterpret_cast<Vector*>(x));
  fft(tables, turns, x, x + tables.points);
  take_powers(tables, turns, x);

  const float added = tables.added;
  const size_t bands = tables.bands, width = bands ? bands + tables.with_energy : tables.fft_size / 2 + 1;
  auto result = [=, powers = tables.powers, offsets = tables.band_offsets,
                 weights = tables.band_weights](size_t column) {
    if (!bands) return vectors[powers[column]];
    if (column == bands) return energy;
    Vector sum = {};
    for (size_t i = offsets[column]; i < offsets[column + 1]; ++i) sum += vectors[powers[i]] * weights[i];
    return sum + added;
  };
  size_t column = 0;
  for (; column + LANES <= width; column += LANES) {
    Vector square[LANES];
    for (int i = 0; i < LANES; ++i) square[i] = result(column + i);
    transpose(square);
    for (size_t lane = 0; lane < count; ++lane) put(out + lane * width + column, square[lane]);
  }
  for (; column < width; ++column) {
    Vector values = result(column);
    for (size_t lane = 0; lane < count; ++lane) out[lane * width + column] = values[lane];
  }
}

// The processor does not fetch across pages by itself. The place may lie past the data.
void prefetch(const void* at, size_t bytes_ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + bytes_ahead));
}

uint64_t word_at(const uint8_t* at) {
  uint64_t word;
  __builtin_memcpy(&word, at, 8);
  return word;
}

// The top bit of each of 64 bytes.
uint64_t high_bits(const uint8_t* at) {
#ifdef __AVX2__
  auto half = [](const uint8_t* from) -> uint64_t {
    return static_cast<uint32_t>(
        _mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
  };
  return half(at) | half(at + 32) << 32;
#else
  uint64_t bits = 0;
  for (int i = 0; i < 64; i += 8) bits |= ((word_at(at + i) & kHighBits) * 0x0002040810204081u) >> 56 << i;
  return bits;
#endif
}

// First copies the word at each varint's start, then cuts all the words down to their values at once.
size_t decode_varints(const uint8_t** at, const uint8_t* end, int64_t* out) {
  const uint8_t* block = *at;
  size_t count = 0;
  while (block != end) {
    uint64_t inside = end - block >= 64 ? ~uint64_t{0} : (uint64_t{1} << (end - block)) - 1;
    uint64_t continued = high_bits(block) & inside, ends = ~continued & inside;
    for (int run = 1; run < 8; run *= 2) continued &= continued >> run;
    if (continued || !ends) break;
    // Eight at a time, whether or not there are so many, because a loop of uneven length is mispredicted.
    size_t found = __builtin_popcountll(ends);
    for (size_t i = 0; i < 32; i += 8) prefetch(out + count + i, 2048);
    prefetch(block, 1024);
    uint64_t starts = ends << 1 | 1;
    for (size_t done = 0; done < found; done += 8) {
      for (size_t i = 0; i < 8; ++i, starts &= starts - 1) {
        out[count + done + i] = word_at(block + __builtin_ctzll(starts | uint64_t{1} << 63));
      }
    }
    count += found;
    block += 64 - __builtin_clzll(ends);
  }
  typedef uint64_t Words __attribute__((vector_size(4 * LANES), aligned(8), may_alias));
  for (size_t i = 0; i < count; i += LANES / 2) {
    Words* words = reinterpret_cast<Words*>(out + i);
    *words = first_varint(*words);
  }
  *at = block;
  return count;
}

#ifdef __AVX2__
typedef int8_t Chars __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t Quads __attribute__((vector_size(4 * LANES)));

#if LANES == 16
#define INTRINSIC(name) _mm512_##name
using Register = __m512i;
Register in_each_half(__m128i table) { return _mm512_maskz_broadcast_i32x4(-1, table); }
bool overlap(Chars a, Chars b) { return _mm512_test_epi8_mask(Register(a), Register(b)); }
Register close_gaps(Register words) {
  return _mm512_maskz_permutexvar_epi32(-1, Register(Quads{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14}), words);
}
#else
#define INTRINSIC(name) _mm256_##name
using Register = __m256i;
Register in_each_half(__m128i table) { return _mm256_broadcastsi128_si256(table); }
bool overlap(Chars a, Chars b) { return !_mm256_testz_si256(Register(a), Register(b)); }
Register close_gaps(Register words) {
  return _mm256_permutevar8x32_epi32(words, Register(Quads{0, 1, 2, 4, 5, 6}));
}
#endif

Chars look_up(Register table, Chars indexes) {
  return Chars(INTRINSIC(shuffle_epi8)(table, Register(indexes)));
}

size_t decode_base64(const uint8_t* text, size_t size, uint8_t* out) {
  // Each bit stands for some rows of the ASCII table, and each column lists the rows in which it is no digit.
  const Register rows = in_each_half(_mm_setr_epi8(1, 1, 2, 4, 8, 16, 8, 32, 1, 1, 1, 1, 1, 1, 1, 1));
  const Register gaps = in_each_half(_mm_setr_epi8(11, 3, 3, 3, 3, 3, 3, 3, 3, 3, 7, 53, 55, 53, 55, 37));
  // What to add to a character: by its row; for '+', '-' and '/' by its column; and for '_' the first.
  const Register shifts =
      in_each_half(_mm_setr_epi8(-32, 0, 0, 4, -65, -65, -71, -71, 0, 0, 0, 19, 0, 17, 0, 16));
  const Register big_endian =
      in_each_half(_mm_setr_epi8(2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, -1, -1, -1, -1));
  size_t done = 0;
  for (; size - done >= sizeof(Chars); done += sizeof(Chars), out += sizeof(Chars) / 4 * 3) {
    prefetch(text + done, 2048);
    prefetch(out, 2048);
    Chars c = *reinterpret_cast<const Chars*>(text + done), column = c & 15, row = Chars(Quads(c) >> 4) & 15;
    if (overlap(look_up(rows, row), look_up(gaps, column))) break;
    Chars values = c + look_up(shifts, c == '_' ? 0 : row == 2 ? column : row);
    // Joins the four 6-bit values of each word.
    Register words = INTRINSIC(maddubs_epi16)(Register(values), INTRINSIC(set1_epi16)(0x0140));
    words = INTRINSIC(madd_epi16)(words, INTRINSIC(set1_epi32)(0x00011000));
    *reinterpret_cast<Chars*>(out) = Chars(close_gaps(INTRINSIC(shuffle_epi8)(words, big_endian)));
  }
  return done;
}
#else
size_t decode_base64(const uint8_t*, size_t, uint8_t*) { return 0; }  // The caller's table does it all.
#endif

template <class T>
void scale(const uint8_t* data, size_t count, float factor, float* out) {
  for (size_t i = 0; i < count; ++i) {
    T value;
    __builtin_memcpy(&value, data + i * sizeof(T), sizeof(T));
    out[i] = static_cast<float>(value) * factor;
  }
}

void pcm_to_float(const uint8_t* data, size_t count, size_t width, bool is_float, float* out) {
  if (is_float) return width == 4 ? scale<float>(data, count, 1, out) : scale<double>(data, count, 1, out);
  if (width == 2) return scale<int16_t>(data, count, 0x1p-15f, out);
  if (width == 4) return scale<int32_t>(data, count, 0x1p-31f, out);
  if (width == 1) {
    for (size_t i = 0; i < count; ++i) out[i] = (data[i] - 128) * 0x1p-7f;
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* at = data + 3 * i;
    out[i] = (at[0] + at[1] * 256 + static_cast<int8_t>(at[2]) * 65536) * 0x1p-23f;
  }
}

void mix_down(const float* samples, size_t frames, size_t channels, float* out) {
  if (channels == 2) {  // A stride that is known lets the compiler use vectors.
    for (size_t i = 0; i < frames; ++i) out[i] = (samples[2 * i] + samples[2 * i + 1]) / 2;
    return;
  }
  for (size_t i = 0; i < frames; ++i, samples += channels) {
    float sum = samples[0];
    for (size_t channel = 1; channel < channels; ++channel) sum += samples[channel];
    out[i] = sum / channels;
  }
}

void resample_tile(const ResamplingTables& tables, const float* input, float* scratch, float* out) {
  Vector* x = reinterpret_cast<Vector*>(scratch);
  for (size_t n = 0; n < tables.span; n += LANES) {
    Vector square[LANES];
    for (int lane = 0; lane < LANES; ++lane) square[lane] = vector_at(input + lane * tables.step + n);
    transpose(square);
    for (int i = 0; i < LANES; ++i) x[n + i] = square[i];
  }
  // From the end, so that what overhangs a lane's run is overwritten by the start of the next.
  for (size_t first = (tables.run + LANES - 1) / LANES * LANES; first;) {
    first -= LANES;
    Vector square[LANES];
    for (size_t group = 0; group < LANES; group += kOutputsAtOnce) {
      const float* taps = tables.taps + (first + group) * tables.reach;
      const Vector* from[kOutputsAtOnce];
      Vector sums[kOutputsAtOnce] = {};
      for (size_t i = 0; i < kOutputsAtOnce; ++i) from[i] = x + tables.places[first + group + i];
      for (size_t k = 0; k < tables.reach; ++k, taps += kOutputsAtOnce)
        for (size_t i = 0; i < kOutputsAtOnce; ++i) sums[i] += from[i][k] * taps[i];
      for (size_t i = 0; i < kOutputsAtOnce; ++i) square[group + i] = sums[i];
    }
    transpose(square);
    for (int lane = 0; lane < LANES; ++lane) put(out + lane * tables.run + first, square[lane]);
  }
}

void transpose_matrix(const float* values, size_t rows, size_t columns, float* out, size_t stride) {
  size_t whole_rows = rows / LANES * LANES, whole_columns = columns / LANES * LANES;
  for (size_t column = 0; column < whole_columns; column += LANES) {
    for (size_t row = 0; row < whole_rows; row += LANES) {
      Vector square[LANES];
      for (int i = 0; i < LANES; ++i) square[i] = vector_at(values + (row + i) * columns + column);
      transpose(square);
      for (int i = 0; i < LANES; ++i) put(out + (column + i) * stride + row, square[i]);
    }
  }
  for (size_t column = 0; column < columns; ++column)
    for (size_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row)
      out[column * stride + row] = values[row * columns + column];
}

}  // namespace

const VectorKernels KERNEL_TABLE = {LANES,        transform_frames, decode_varints, decode_base64,
                                    pcm_to_float, mix_down,         resample_tile,  transpose_matrix};

}  // namespace feedline
