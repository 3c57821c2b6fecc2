#include "base64.h"

#include <string_view>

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

// Decodes as far as the text is base64, with the right padding or none, and moves `text` and `out` past that.
// False if it ends where no base64 can.
bool decode_run(const uint8_t*& text, const uint8_t* end, uint8_t*& out) {
  size_t done = vector_kernels().decode_base64(text, end - text, out), count = 0;
  text += done;
  out += done / 4 * 3;
  for (; end - text >= 8; text += 8, out += 6) {
    uint64_t bits = 0, all = 0;
    for (int i = 0; i < 8; ++i) {
      uint64_t value = kAlphabet.values[text[i]];
      all |= value;
      bits |= value << (58 - 6 * i);
    }
    if (all >= 64) break;
    store(out, __builtin_bswap64(bits));  // Two bytes too many, for which there is room.
  }
  for (uint32_t bits = 0; text != end && kAlphabet.values[*text] < 64; ++text, ++count) {
    bits = bits << 6 | kAlphabet.values[*text];
    if (count % 4) *out++ = static_cast<uint8_t>(bits >> (6 - 2 * (count % 4)));
  }
  ptrdiff_t padding = -count % 4;
  if (end - text >= padding && std::count(text, text + padding, '=') == padding) text += padding;
  return count % 4 != 1;
}

// Moves past these JSON tokens and the white space before each.
bool pass(const uint8_t*& at, const uint8_t* end, std::initializer_list<std::string_view> tokens) {
  for (std::string_view token : tokens) {
    while (at != end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) ++at;
    if (size_t(end - at) < token.size() || std::memcmp(at, token.data(), token.size())) return false;
    at += token.size();
  }
  return true;
}

void keep_until(DecodedBase64& result, const uint8_t* end) {
  size_t size = end - result.data.data() - result.data.size();
  result.sizes.push(size);
  result.data.commit(size);
}

}  // namespace

DecodedBase64 decode_base64(const Spans& texts) {
  DecodedBase64 result;
  size_t total = 0;
  for (size_t i = 0; i < texts.count; ++i) total += texts.size(i);
  uint8_t* out = result.data.room(total / 4 * 3 + 32);
  for (size_t i = 0; i < texts.count; ++i) {
    const uint8_t* text = texts.begin(i);
    if (!decode_run(text, texts.end(i), out) || text != texts.end(i)) break;
    keep_until(result, out);
  }
  return result;
}

DecodedBase64 extract_base64(const uint8_t* json, size_t size, const std::string& key, std::string& rest) {
  DecodedBase64 result;
  result.data.room(size / 4 * 3 + 32);
  const uint8_t *copied = json, *end = json + size;
  for (const uint8_t* brace = json; (brace = std::find(brace, end, '{')) != end; ++brace) {
    const uint8_t* at = brace + 1;
    uint8_t* out = result.data.data() + result.data.size();
    if (!pass(at, end, {"\"b64\"", ":", "\""}) || !decode_run(at, end, out)) continue;
    if (at == end || *at != '"' || !pass(++at, end, {"}"})) continue;
    rest.append(copied, brace).append("{\"" + key + "\":" + std::to_string(result.sizes.size()) + "}");
    keep_until(result, out);
    copied = at;
    brace = at - 1;
  }
  rest.append(copied, end);
  return result;
}

}  // namespace feedline
