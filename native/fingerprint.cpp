#include "fingerprint.h"

#include <charconv>

namespace feedline {
namespace {

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127, kPrime1 = 0xb492b66fbe98f273, kPrime2 = 0x9ae16a3b2f90404f;

struct Pair {
  uint64_t low = 0, high = 0;
};

uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
uint64_t rotated(uint64_t value, int right) { return value >> right | value << (64 - right); }
uint64_t folded(uint64_t value) { return value ^ value >> 47; }

uint64_t merged(Pair pair, uint64_t factor) {
  return folded((pair.high ^ folded((pair.low ^ pair.high) * factor)) * factor) * factor;
}

uint64_t factor_for(size_t size) { return kPrime2 + 2 * size; }

uint64_t of_up_to_3(const uint8_t* at, uint64_t size) {
  if (!size) return kPrime2;
  uint64_t front = at[0] + 256 * at[size / 2], back = size + 4 * at[size - 1];
  return folded(front * kPrime2 ^ back * kPrime0) * kPrime2;
}

uint64_t of_up_to_7(const uint8_t* at, size_t size) {
  uint64_t front = load<uint32_t>(at), back = load<uint32_t>(at + size - 4);
  return merged({size + 8 * front, back}, factor_for(size));
}

uint64_t of_up_to_16(const uint8_t* at, size_t size) {
  uint64_t factor = factor_for(size), front = word(at) + kPrime2, back = word(at + size - 8);
  return merged({rotated(back, 37) * factor + front, (rotated(front, 25) + back) * factor}, factor);
}

// Two words from the front and two from the back, stirred into a pair.
Pair stirred(Pair front, Pair back, uint64_t salt) {
  return {rotated(front.low + front.high, 43) + rotated(back.low, 30) + back.high,
          front.low + rotated(front.high + salt, 18) + back.low};
}

Pair outer_32_bytes(const uint8_t* at, size_t size, uint64_t prime) {
  Pair back{word(at + size - 8) * factor_for(size), word(at + size - 16) * kPrime2};
  return stirred({word(at) * prime, word(at + 8)}, back, kPrime2);
}

uint64_t of_up_to_32(const uint8_t* at, size_t size) {
  return merged(outer_32_bytes(at, size, kPrime1), factor_for(size));
}

uint64_t of_up_to_64(const uint8_t* at, size_t size) {
  uint64_t factor = factor_for(size);
  Pair outer = outer_32_bytes(at, size, kPrime2);
  Pair back{(outer.low + word(at + size - 32)) * factor,
            (merged(outer, factor) + word(at + size - 24)) * factor};
  return merged(stirred({word(at + 16) * factor, word(at + 24)}, back, word(at) * kPrime2), factor);
}

// What 32 bytes make of two seeds.
Pair half_block(const uint8_t* at, Pair seeds) {
  uint64_t first = seeds.low + word(at), three = first + word(at + 8) + word(at + 16), last = word(at + 24);
  return {three + last, rotated(seeds.high + first + last, 21) + rotated(three, 44) + first};
}

// For longer strings, which are taken 64 bytes at a time.
struct State {
  uint64_t x, y, z;
  Pair front, back;

  explicit State(uint64_t first_word)
      : x(81 * kPrime2 + first_word), y(81 * kPrime1 + 113), z(folded(y * kPrime2 + 113) * kPrime2) {}

  void absorb(const uint8_t* block, uint64_t factor, uint64_t weight) {
    uint64_t next_z = rotated(x + y + front.low + word(block + 8), 37) * factor ^ back.high * weight;
    y = rotated(y + front.high + word(block + 48), 42) * factor + front.low * weight + word(block + 40);
    x = rotated(z + back.low, 33) * factor;
    z = next_z;
    front = half_block(block, {front.high * factor, z + back.low});
    back = half_block(block + 32, {x + back.high, y + word(block + 16)});
  }
};

uint64_t of_blocks(const uint8_t* at, size_t size) {
  State state(word(at));
  for (size_t done = 0; size - done > 64; done += 64) state.absorb(at + done, kPrime1, 1);
  // The last block ends with the string, so it may overlap the one before.
  uint64_t factor = kPrime1 + 2 * (state.z & 0xff);
  state.back.low += (size - 1) % 64;
  state.front.low += state.back.low;
  state.back.low += state.front.low;
  state.absorb(at + size - 64, factor, 9);
  uint64_t lows = merged({state.front.low, state.back.low}, factor);
  uint64_t highs = merged({state.front.high, state.back.high}, factor);
  return merged({lows + folded(state.y) * kPrime0 + state.z, highs + state.x}, factor);
}

uint64_t fingerprint(const uint8_t* at, size_t size) {
  if (size <= 3) return of_up_to_3(at, size);
  if (size <= 7) return of_up_to_7(at, size);
  if (size <= 16) return of_up_to_16(at, size);
  if (size <= 32) return of_up_to_32(at, size);
  return size <= 64 ? of_up_to_64(at, size) : of_blocks(at, size);
}

template <class Number>
uint64_t fingerprint_of_digits(Number number) {
  char digits[20];  // As many as the largest uint64 has, or the least int64 with its sign.
  const char* end = std::to_chars(digits, digits + sizeof digits, number).ptr;
  return fingerprint(reinterpret_cast<const uint8_t*>(digits), end - digits);
}

}  // namespace

void hash_strings(const Spans& strings, uint64_t buckets, int64_t* out) {
  for (size_t i = 0; i < strings.count; ++i)
    out[i] = fingerprint(strings.begin(i), strings.size(i)) % buckets;
}

void hash_numbers(const uint64_t* numbers, size_t count, bool is_signed, uint64_t buckets, int64_t* out) {
  for (size_t i = 0; i < count; ++i) {
    uint64_t number = numbers[i];
    out[i] =
        (is_signed ? fingerprint_of_digits(static_cast<int64_t>(number)) : fingerprint_of_digits(number)) %
        buckets;
  }
}

}  // namespace feedline
