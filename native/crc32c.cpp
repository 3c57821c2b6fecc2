#include "crc32c.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "buffer.h"
#include "cpu.h"

namespace feedline {
namespace {

constexpr uint32_t kPolynomial = 0x82f63b78u;

// after[k][b] is the effect of byte b when k more bytes follow it, so eight bytes can be taken at once.
struct Tables {
  uint32_t after[8][256] = {};

  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (int k = 0; k < 8; ++k) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? kPolynomial : 0);
        after[k][byte] = crc;
      }
    }
  }
};
constexpr Tables kTables;

uint32_t by_table(const uint8_t* data, size_t size) {
  uint32_t crc = ~0u;
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word = load<uint64_t>(data) ^ crc;
    crc = 0;
    for (int k = 0; k < 8; ++k) crc ^= kTables.after[7 - k][(word >> (8 * k)) & 0xff];
  }
  for (; size; ++data, --size) crc = (crc >> 8) ^ kTables.after[0][(crc ^ *data) & 0xff];
  return ~crc;
}

#ifdef __x86_64__
#define WITH_CRC_INSTRUCTIONS __attribute__((target("sse4.2,pclmul")))

// The factor that moves a checksum past so many bytes: x^(8 * bytes - 33), as the instructions need it.
constexpr uint32_t factor_for(size_t bytes) {
  uint32_t power = 0x80000000u;
  for (size_t bit = 33; bit < 8 * bytes; ++bit) power = (power >> 1) ^ (power & 1 ? kPolynomial : 0);
  return power;
}

template <size_t kBytes>
WITH_CRC_INSTRUCTIONS uint64_t moved_past(uint64_t crc) {
  constexpr uint32_t kFactor = factor_for(kBytes);
  return _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(crc), _mm_cvtsi64_si128(kFactor), 0));
}

// The instruction takes three cycles, but can start in each. So three stripes go at once, and are then
// joined.
template <size_t kStripe>
WITH_CRC_INSTRUCTIONS uint64_t by_stripes(uint64_t crc, const uint8_t*& data, size_t& size) {
  for (; size >= 3 * kStripe; data += 3 * kStripe, size -= 3 * kStripe) {
    uint64_t second = 0, third = 0;
    for (size_t at = 0; at < kStripe; at += 8) {
      crc = _mm_crc32_u64(crc, load<uint64_t>(data + at));
      second = _mm_crc32_u64(second, load<uint64_t>(data + kStripe + at));
      third = _mm_crc32_u64(third, load<uint64_t>(data + 2 * kStripe + at));
    }
    crc = third ^ _mm_crc32_u64(0, moved_past<2 * kStripe>(crc) ^ moved_past<kStripe>(second));
  }
  return crc;
}

WITH_CRC_INSTRUCTIONS uint32_t by_instruction(const uint8_t* data, size_t size) {
  uint64_t wide = ~0u;
  if (size >= 3 * 40) wide = by_stripes<40>(by_stripes<160>(wide, data, size), data, size);
  for (; size >= 8; data += 8, size -= 8) wide = _mm_crc32_u64(wide, load<uint64_t>(data));
  uint32_t crc = static_cast<uint32_t>(wide);
  if (size & 4) crc = _mm_crc32_u32(crc, load<uint32_t>(data));
  if (size & 2) crc = _mm_crc32_u16(crc, load<uint16_t>(data + (size & 4)));
  if (size & 1) crc = _mm_crc32_u8(crc, data[size - 1]);
  return ~crc;
}
#endif

}  // namespace

Crc32c best_crc32c() {
#ifdef __x86_64__
  if (simd_level() != Simd::kPortable && __builtin_cpu_supports("pclmul")) return by_instruction;
#endif
  return by_table;
}

}  // namespace feedline
