#pragma once

#include <string>

#include "buffer.h"

namespace feedline {

struct DecodedBase64 {
  Buffer<uint8_t> data;   // The results, back to back.
  Buffer<int64_t> sizes;  // They stop before the first text that is not base64.
};

// Takes either alphabet, with the right padding or none.
DecodedBase64 decode_base64(const Spans& texts);

// Decodes each {"b64": "..."} of a JSON text in one pass. `rest` gets the text, with {"<key>": number} in the
// place of each. One that is not plain base64 stays as it is.
DecodedBase64 extract_base64(const uint8_t* json, size_t size, const std::string& key, std::string& rest);

}  // namespace feedline
