#pragma once

#include "buffer.h"

namespace feedline {

struct DecodedBase64 {
  Buffer<uint8_t> data;   // The results, back to back.
  Buffer<int64_t> sizes;  // They stop before the first text that is not base64.
};

// Takes either alphabet, with the right padding or none.
DecodedBase64 decode_base64(const Spans& texts);

}  // namespace feedline
