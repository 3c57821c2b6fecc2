// WebDataset shards: tar archives (ustar, GNU or PAX) in which neighbouring files with one key are a sample.
#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "buffer.h"

namespace feedline {

constexpr size_t kTarBlock = 512;

// Why a walk over headers ended.
enum class TarStop { kEnough, kRepeatedKey, kNeedsMore, kZeros, kBadHeader };

// Where the first header with the ustar magic and a right checksum starts, at any offset; or `size`.
size_t find_tar_header(const uint8_t* data, size_t size);

struct Samples {
  Buffer<int64_t>
      bounds;  // Of those that another key follows. The first is 0, and the last starts the open one.
  TarStop stop = TarStop::kEnough;
  std::string key;         // Of the open sample, or of the repeated one.
  std::string closed_key;  // Of the last one within the bounds.
  size_t members = 0;      // Of the open sample, so far.
  size_t content_end = 0;  // Of the last file whose header was read. It may lie past the data.
  size_t stop_at = 0;      // Where the next header should be. That too may lie past the data.
  size_t needed = 0;       // With kNeedsMore: the least size of the data with which it would get further.
};

// Finds the samples of one shard, in order. It remembers their keys, to notice one that comes again.
class SampleFinder {
 public:
  explicit SampleFinder(bool dotted_keys) : dotted_keys_(dotted_keys) {}

  // Up to `most`, from a header at the front of the data. With `closes`, the data's end also ends a sample.
  // One whose key is repeated comes alone, with kRepeatedKey.
  Samples find(const uint8_t* data, size_t size, size_t most, bool closes);

 private:
  bool dotted_keys_;
  std::unordered_set<size_t> seen_;  // Hashes. Two of a million keys share one in 40 million such shards.
};

enum class SampleFault { kNone, kDamaged, kTwice, kUnknown };

// In place of a member's start and end.
constexpr int64_t kNoMember = -1, kLink = -2, kSparseFile = -3;

struct Members {
  Buffer<uint8_t> keys;
  Buffer<int64_t> key_bounds;
  Buffer<int64_t> starts, ends;  // For each column, one for each sample.
  SampleFault fault = SampleFault::kNone;
  size_t fault_row = 0;
  std::string fault_extension;
};

struct Columns {
  std::vector<std::string> extensions;
  std::vector<size_t> numbers;  // For each extension, its column. Several may share one.
  size_t count;
  bool refuses_others;
};

// Where each sample's files lie, as far as the first fault.
Members split_samples(const Spans& samples, const Columns& columns, bool dotted_keys);

// The key and extension of each file, in order. A file that is part of no sample has its name, and no
// extension.
std::vector<std::pair<std::string, std::string>> list_members(const uint8_t* data, size_t size,
                                                              bool dotted_keys);

}  // namespace feedline
