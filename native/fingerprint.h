// FarmHash's Fingerprint64, by which TensorFlow puts strings into buckets. Trained models depend on these
// exact values.
#pragma once

#include "buffer.h"

namespace feedline {

void hash_strings(const Spans& strings, uint64_t buckets, int64_t* out);

// Hashes the decimal digits of each. With `is_signed`, the numbers are read as two's complement.
void hash_numbers(const uint64_t* numbers, size_t count, bool is_signed, uint64_t buckets, int64_t* out);

}  // namespace feedline
