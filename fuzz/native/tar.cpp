#include "tar.h"

#include <cstdio>
#include <numeric>

#include "input.h"

namespace feedline {
namespace {

void check(const uint8_t* data, size_t size, bool dotted_keys) {
  find_tar_header(data, size);
  list_members(data, size, dotted_keys);
  Columns columns{{"a", "cls", "npy"}, {0, 1, 0}, 2, false};
  split_samples(Copies(data, size).spans(), columns, dotted_keys);

  // What the finder hands out, the splitter takes for one sample each.
  Samples found = SampleFinder(dotted_keys).find(data, size, 100, true);
  Spans samples{data, found.bounds.data(), found.bounds.data() + 1, found.bounds.size() - 1};
  expect(static_cast<size_t>(found.bounds[samples.count]) <= size);
  Members members = split_samples(samples, columns, dotted_keys);
  expect(members.fault != SampleFault::kDamaged);
  for (size_t cell = 0; cell < members.starts.size(); ++cell) {
    expect(members.starts[cell] <= members.ends[cell] && members.ends[cell] <= static_cast<int64_t>(size));
  }
}

}  // namespace
}  // namespace feedline

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  check(data, size, size % 2);

  // A fuzzer seldom keeps a checksum right, so each block that has the magic gets its own.
  std::vector<uint8_t> mended(data, data + size);
  for (size_t at = 0; at + kTarBlock <= size; at += kTarBlock) {
    uint8_t* header = &mended[at];
    if (header[257] != 'u') continue;
    std::fill_n(header + 148, 8, ' ');
    std::snprintf(reinterpret_cast<char*>(header + 148), 8, "%06o",
                  std::accumulate(header, header + kTarBlock, 0));
  }
  check(mended.data(), size, size % 2);
  return 0;
}
