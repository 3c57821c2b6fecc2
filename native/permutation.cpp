#include "permutation.h"

#include <algorithm>

namespace feedline {
namespace {

uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
  return x ^ (x >> 31);
}

// A Feistel network on the smallest power of two that holds the size. Values that land outside go
// through again, which keeps the map one-to-one.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t seed, uint64_t epoch) : size_(size) {
    // Networks of fewer than eight bits favour some orders.
    int bits = std::max(8, 64 - __builtin_clzll((size - 1) | 1));
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
    uint64_t state = mix(mix(seed + kOdd) ^ epoch);
    for (uint64_t& key : keys_) key = mix(state += kOdd);
  }

  uint64_t operator()(uint64_t position) const {
    uint64_t high = position >> low_bits_, low = position & ((uint64_t{1} << low_bits_) - 1);
    do {
      for (int round = 0; round < kRounds; round += 2) {
        high ^= mix(low + keys_[round]) >> (64 - high_bits_);
        low ^= mix(high + keys_[round + 1]) >> (64 - low_bits_);
      }
      position = high << low_bits_ | low;
    } while (position >= size_);
    return position;
  }

 private:
  static constexpr int kRounds = 6;
  static constexpr uint64_t kOdd = 0x9e3779b97f4a7c15u;

  uint64_t size_, keys_[kRounds];
  int low_bits_, high_bits_;
};

}  // namespace

void permute(const int64_t* positions, const uint64_t* epochs, size_t count, uint64_t size, uint64_t seed,
             int64_t* out) {
  for (size_t i = 0; i < count;) {
    uint64_t epoch = epochs[i];
    Permutation permutation(size, seed, epoch);
    for (; i < count && epochs[i] == epoch; ++i) out[i] = permutation(positions[i]);
  }
}

}  // namespace feedline
