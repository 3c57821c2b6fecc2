#include "base64.h"

#include "input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  DecodedBase64 decoded = decode_base64(Copies(data, size).spans());
  if (decoded.sizes.size()) {
    size_t first = decoded.sizes[0];
    expect(first <= size * 3 / 4 && first + 2 >= size * 3 / 4);
    expect(!std::memcmp(decoded.data.data(), decoded.data.data() + first, first));
  }
  std::string rest;
  decoded = extract_base64(data, size, "k", rest);
  expect(decoded.sizes.size() ? decoded.data.size() < size : rest.size() == size);
  return 0;
}
