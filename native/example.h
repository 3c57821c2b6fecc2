// Reads and writes tf.train.Example by column. What the values mean is decided in Python.
#pragma once

#include <string>
#include <vector>

#include "buffer.h"

namespace feedline {

// The first three after kMissing are the field numbers in tf.train.Feature.
enum Kind : uint8_t { kMissing, kBytes, kFloat, kInt, kMixed };

// The field of an Example in which feedline keeps a file's schema.
constexpr uint32_t kNoteField = 1000;

// What the records hold under one name: as a feature, or as a feature list of a SequenceExample.
struct ParsedFeature {
  std::string name;
  bool is_list = false;
  // Each record's kind and number of values. They stay empty if all records have the common ones.
  Buffer<uint8_t> kinds;
  Buffer<int64_t> counts;
  Kind common_kind = kMissing;
  int64_t common_count = 0;
  Buffer<int64_t> ints, spans;  // A span is a start and an end.
  Buffer<float> floats;
  Buffer<int64_t> steps, step_counts;  // Feature lists only: steps in each record, values in each step.
};

struct Note {
  size_t row;
  int64_t start, end;
};

// What to do about a name that was not asked for.
enum class Others { kIgnore, kStop, kCollect };
enum class ParseFault { kNone, kMalformed, kOtherName, kTooManyNames };

struct ParsedExamples {
  std::vector<ParsedFeature> features;  // Only those seen. Meaningless after a fault.
  std::vector<Note> notes;
  ParseFault fault = ParseFault::kNone;
  size_t fault_row = 0;
};

constexpr size_t kMostCollectedNames = 20000;

// Follows protobuf's rules: repeated runs are joined, and the last of two equal keys wins.
// `size` is that of all the memory at records.data.
ParsedExamples parse_examples(const Spans& records, size_t size, const std::vector<std::string>& names,
                              Others others);

// One feature of many records. Record i has the values from offsets[i] to offsets[i + 1].
struct FeatureToWrite {
  std::string name;
  Kind kind;
  const int64_t* offsets;
  const int64_t* ints;
  const float* floats;
  Spans strings;
};

// Framed TFRecords. The note, unless empty, goes into the first. Throws std::length_error past `limit`
// bytes in one record.
Buffer<uint8_t> write_examples(const std::vector<FeatureToWrite>& features, size_t count,
                               const std::string& note, size_t limit);

}  // namespace feedline
