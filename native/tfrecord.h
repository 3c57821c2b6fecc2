// TFRecord framing: uint64 length, checksum of the length, payload, checksum of the payload.
#pragma once

#include "buffer.h"

namespace feedline {

constexpr size_t kRecordHeader = 12, kRecordFooter = 4;

struct Framing {
  Buffer<int64_t> starts, ends;  // Of the payloads.
  bool bad_header = false;       // Whether the search stopped at a length whose checksum is wrong.
};

// Finds up to `limit` whole records at the front of the data. Payloads are not yet verified.
Framing find_records(const uint8_t* data, size_t size, size_t limit);

// Every offset at which a length is followed by its checksum.
Buffer<int64_t> find_headers(const uint8_t* data, size_t size);

uint32_t length_checksum(uint64_t length);

// How many records, from the first, have the stated length and both checksums right.
// Each payload must have its header before it and its footer after it.
size_t count_sound_records(const Spans& payloads);

// Fills in the header and footer around a payload that is already in place.
void frame_record(uint8_t* payload, size_t size);

// Throws std::length_error past `limit` bytes in one payload.
Buffer<uint8_t> frame_records(const Spans& payloads, size_t limit);

}  // namespace feedline
