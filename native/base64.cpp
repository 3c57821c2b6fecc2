#include "base64.h"

#include "cpu.h"

namespace feedline {
namespace {

struct Alphabet {
  uint8_t values[256] = {};

  constexpr Alphabet() {
    for (uint8_t& value : values) value = 0xff;
    for (int i = 0; i < 26; ++i) values['A' + i] = i, values['a' + i] = 26 + i;
    for (int i = 0; i < 10; ++i) values['0' + i] = 52 + i;
    for (uint8_t sign : {'+', '-'}) values[sign] = 62;
    for (uint8_t sign : {'/', '_'}) values[sign] = 63;
  }
};
constexpr Alphabet kAlphabet;

// Returns where the result ends, or null.
uint8_t* decode(const uint8_t* text, size_t size, uint8_t* out) {
  if (size && size % 4 == 0 && text[size - 1] == '=') size -= text[size - 2] == '=' ? 2 : 1;
  if (size % 4 == 1) return nullptr;
  size_t done = vector_kernels().decode_base64(text, size, out);
  out += done / 4 * 3;
  uint32_t bits = 0, seen = 0;
  for (size_t i = done; i < size; ++i) {
    seen |= kAlphabet.values[text[i]];
    bits = bits << 6 | (kAlphabet.values[text[i]] & 63);
    if (i % 4) *out++ = static_cast<uint8_t>(bits >> (6 - 2 * (i % 4)));
  }
  return seen < 64 ? out : nullptr;
}

}  // namespace

DecodedBase64 decode_base64(const Spans& texts) {
  DecodedBase64 result;
  size_t total = 0;
  for (size_t i = 0; i < texts.count; ++i) total += texts.size(i);
  uint8_t* out = result.data.room(total / 4 * 3 + 32);
  for (size_t i = 0; i < texts.count; ++i) {
    uint8_t* end = decode(texts.begin(i), texts.size(i), out);
    if (!end) break;
    result.sizes.push(end - out);
    result.data.commit(end - out);
    out = end;
  }
  return result;
}

}  // namespace feedline
