#include "crc32c.h"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

#include "buffer.h"
#include "cpu.h"

namespace feedline {
namespace {

// after[k][b] is the effect of byte b when k more bytes follow it, so eight bytes can be taken at once.
struct Tables {
  uint32_t after[8][256] = {};

  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (int k = 0; k < 8; ++k) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78u : 0);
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
__attribute__((target("sse4.2"))) uint32_t by_instruction(const uint8_t* data, size_t size) {
  uint64_t wide = ~0u;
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
  if (simd_level() != Simd::kPortable) return by_instruction;
#endif
  return by_table;
}

}  // namespace feedline
