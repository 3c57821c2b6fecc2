#include <stdexcept>

#include "example.h"
#include "tfrecord.h"
#include "wire.h"

namespace feedline {
namespace {

size_t delimited_size(size_t content) { return 1 + varint_size(content) + content; }

uint8_t* put_header(uint8_t* at, uint32_t field, size_t content) {
  return put_varint(put_varint(at, tag(field, kDelimited)), content);
}

uint8_t* put_bytes(uint8_t* at, uint32_t field, const void* bytes, size_t size) {
  at = put_header(at, field, size);
  if (size) std::memcpy(at, bytes, size);
  return at + size;
}

// The sizes of the messages nested in one map entry, from the inside out.
struct EntrySizes {
  size_t values = 0, list, feature, entry;
};

EntrySizes measure(const FeatureToWrite& feature, size_t row) {
  EntrySizes sizes;
  int64_t first = feature.offsets[row], last = feature.offsets[row + 1];
  if (feature.kind == kFloat) {
    sizes.values = 4 * (last - first);
  } else if (feature.kind == kInt) {
    for (int64_t i = first; i < last; ++i) sizes.values += varint_size(feature.ints[i]);
  } else {
    for (int64_t i = first; i < last; ++i) sizes.values += delimited_size(feature.strings.size(i));
  }
  sizes.list = feature.kind == kBytes || first == last ? sizes.values : delimited_size(sizes.values);
  sizes.feature = delimited_size(sizes.list);
  sizes.entry = delimited_size(feature.name.size()) + delimited_size(sizes.feature);
  return sizes;
}

uint8_t* put_entry(uint8_t* at, const FeatureToWrite& feature, size_t row, const EntrySizes& sizes) {
  at = put_header(at, 1, sizes.entry);
  at = put_bytes(at, 1, feature.name.data(), feature.name.size());
  at = put_header(at, 2, sizes.feature);
  at = put_header(at, feature.kind, sizes.list);
  int64_t first = feature.offsets[row], last = feature.offsets[row + 1];
  if (first == last) return at;
  if (feature.kind == kFloat) return put_bytes(at, 1, feature.floats + first, sizes.values);
  if (feature.kind == kInt) {
    at = put_header(at, 1, sizes.values);
    for (int64_t i = first; i < last; ++i) at = put_varint(at, feature.ints[i]);
  } else {
    for (int64_t i = first; i < last; ++i)
      at = put_bytes(at, 1, feature.strings.begin(i), feature.strings.size(i));
  }
  return at;
}

}  // namespace

Buffer<uint8_t> write_examples(const std::vector<FeatureToWrite>& features, size_t count,
                               const std::string& note, size_t limit) {
  Buffer<uint8_t> out;
  std::vector<EntrySizes> sizes(features.size());
  for (size_t row = 0; row < count; ++row) {
    size_t map_size = 0;
    for (size_t f = 0; f < features.size(); ++f) {
      sizes[f] = measure(features[f], row);
      map_size += delimited_size(sizes[f].entry);
    }
    bool has_note = row == 0 && !note.empty();
    size_t size = delimited_size(map_size) + (has_note ? 1 + delimited_size(note.size()) : 0);
    if (size > limit) throw std::length_error("a record is too large");

    // Records tend to be alike, so the second (the first may have the note) gives a guess at the total.
    if (row == 1)
      out.room(std::min<size_t>((kRecordHeader + size + kRecordFooter) * count * 5 / 4, 32 << 20));
    uint8_t* payload = out.extend(kRecordHeader + size + kRecordFooter) + kRecordHeader;
    uint8_t* at = put_header(payload, 1, map_size);
    for (size_t f = 0; f < features.size(); ++f) at = put_entry(at, features[f], row, sizes[f]);
    if (has_note) put_bytes(at, kNoteField, note.data(), note.size());
    frame_record(payload, size);
  }
  return out;
}

}  // namespace feedline
