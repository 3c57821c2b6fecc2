#include "example.h"

#include "input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  Copies records(data, size);
  for (Others others : {Others::kIgnore, Others::kStop, Others::kCollect}) {
    ParsedExamples parsed = parse_examples(records.spans(), records.size(), {"n", "x"}, others);
    if (parsed.fault != ParseFault::kNone) continue;
    for (const ParsedFeature& feature : parsed.features) {
      size_t counted = 0;
      for (size_t i = 0; i < records.spans().count; ++i) {
        counted += feature.counts.size() ? feature.counts[i] : feature.common_count;
      }
      expect(counted == feature.ints.size() + feature.floats.size() + feature.spans.size() / 2);
      for (size_t i = 0; i < feature.spans.size(); ++i) expect(size_t(feature.spans[i]) <= records.size());
    }
  }
  return 0;
}
