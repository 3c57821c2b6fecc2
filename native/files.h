// Many reads in one call. Files are read, never mapped: a mapped file that shrinks kills the process.
#pragma once

#include "buffer.h"

namespace feedline {

// Faults are errno values, or one of these.
constexpr int kFileChanged = -1, kNotARegularFile = -2, kFileTooLarge = -3;

struct FileBytes {
  Buffer<uint8_t> data;
  Buffer<int64_t> starts, ends;
  int fault = 0;
  size_t fault_row = 0;
};

// Reads whole files, and stops at the first that fails. The first `header` bytes of each go to `headers`, so
// that what follows them lies back to back and can be used where it is.
FileBytes read_files(const Spans& paths, size_t header, size_t limit, FileBytes& headers);

// What must stay the same for a file to count as unchanged.
struct Stamp {
  int64_t size, modified_ns, inode;
};

struct Ranges {
  const int64_t* files;  // Indexes into the paths and stamps.
  const int64_t* offsets;
  const int64_t* sizes;
  size_t count;
};

// Reads in file order and joins neighbours; starts and ends come back in the order asked for.
// After a fault, the rows before fault_row are good.
FileBytes read_ranges(const Spans& paths, const Stamp* stamps, const Ranges& ranges);

}  // namespace feedline
