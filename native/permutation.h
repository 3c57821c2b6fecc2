#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

// Maps positions in [0, size) one-to-one onto [0, size), differently for each seed and epoch, with no table.
// Users' shuffles and splits depend on these exact values.
void permute(const int64_t* positions, const uint64_t* epochs, size_t count, uint64_t size, uint64_t seed,
             int64_t* out);

}  // namespace feedline
