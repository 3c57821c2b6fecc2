#include "tfrecord.h"

#include "input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  Framing found = find_records(data, size, 100);
  count_sound_records({data, found.starts.data(), found.ends.data(), found.starts.size()});
  expect(find_headers(data, size).size() >= found.starts.size());

  // A fuzzer seldom guesses a checksum, so the input is also framed, and then damaged.
  Buffer<uint8_t> framed = frame_records(Copies(data, size).spans(), size);
  found = find_records(framed.data(), framed.size(), 100);
  Spans payloads{framed.data(), found.starts.data(), found.ends.data(), found.starts.size()};
  expect(count_sound_records(payloads) == 3);
  if (size < 8) return 0;
  framed[load<uint32_t>(data) % framed.size()] ^= 1;
  expect(count_sound_records(payloads) < 3);
  store(framed.data(), load<uint64_t>(data));
  store(framed.data() + 8, length_checksum(load<uint64_t>(data)));
  found = find_records(framed.data(), framed.size(), 100);
  count_sound_records({framed.data(), found.starts.data(), found.ends.data(), found.starts.size()});
  return 0;
}
