// Decodes runs of packed varints without a branch on each one's length, which no predictor can learn.
//
// The functions are static because vector_kernels.cpp compiles them for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

constexpr uint64_t kHighBits = 0x8080808080808080u;

// The value of the varint at the low end of a word, which must hold all of it. For words, or vectors of them.
template <class Word>
static inline Word first_varint(Word word) {
  Word ends = ~word & kHighBits;
  word &= (ends ^ (ends - 1)) & ~kHighBits;
  word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
  word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
  return (word & 0x000000000fffffffu) | (word & 0x0fffffff00000000u) >> 4;
}

}  // namespace feedline
