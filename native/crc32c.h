#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline {

using Crc32c = uint32_t (*)(const uint8_t* data, size_t size);

// The CRC-32C function for this processor.
Crc32c best_crc32c();

}  // namespace feedline
