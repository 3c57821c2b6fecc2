#include "jpeg.h"

#include <algorithm>
#include <vector>

#include "input.h"

// A box must have the pixels of the whole.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  const uint8_t frame[] = {0xFF, 0xC0};
  const uint8_t* at = std::search(data, data + size, frame, frame + 2);
  if (data + size - at < 9) return 0;
  const size_t height = at[5] << 8 | at[6], width = at[7] << 8 | at[8];
  if (!height || !width || height * width > 1 << 16) return 0;
  const size_t top = size % height, left = size / 3 % width;
  const Box box{top, left, std::min(top + 9, height), std::min(left + 9, width)};
  std::vector<uint8_t> whole(height * width * 3), part(whole.size());
  const bool has_box = decode_jpeg(data, size, height, width, box, part.data());
  if (!decode_jpeg(data, size, height, width, {0, 0, height, width}, whole.data())) return 0;
  expect(has_box);
  for (size_t y = box.top; y < box.bottom; ++y) {
    const size_t start = 3 * (y * width + box.left), stop = 3 * (y * width + box.right);
    expect(std::equal(whole.begin() + start, whole.begin() + stop, part.begin() + start));
  }
  return 0;
}
