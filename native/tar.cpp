#include "tar.h"

#include <string_view>

namespace feedline {
namespace {

using Text = std::string_view;

constexpr size_t kSizeAt = 124, kChecksumAt = 148, kTypeAt = 156, kMagicAt = 257, kPrefixAt = 345;
constexpr uint64_t kInvalid = UINT64_MAX, kLargestFile = uint64_t{1} << 56, kLargestExtendedHeader = 1 << 20;

Text text_at(const uint8_t* at, size_t size) { return {reinterpret_cast<const char*>(at), size}; }

Text until_zero(Text text) { return text.substr(0, text.find('\0')); }

bool starts_with(Text text, Text start) { return text.substr(0, start.size()) == start; }

size_t padded(size_t size) { return (size + kTarBlock - 1) / kTarBlock * kTarBlock; }

uint64_t decimal_of(Text digits) {
  uint64_t value = 0;
  for (char digit : digits) {
    if (unsigned(digit - '0') > 9 || (value = value * 10 + (digit - '0')) > kLargestFile) return kInvalid;
  }
  return value;
}

// Octal digits between spaces; or, where GNU's numbers outgrow those, big-endian bytes after 0x80.
uint64_t field_at(const uint8_t* at, size_t size) {
  if (at[0] == 0x80) {
    uint64_t value = 0;
    for (size_t i = 1; i < size && value != kInvalid; ++i) {
      value = value >= kLargestFile >> 8 ? kInvalid : value << 8 | at[i];
    }
    return value;
  }
  const uint8_t* end = at + size;
  uint64_t value = 0;
  while (at != end && *at == ' ') ++at;
  while (at != end && (*at & ~7) == '0') value = value << 3 | (*at++ & 7);
  while (at != end && *at == ' ') ++at;
  return at == end || !*at ? value : kInvalid;
}

// Of up to a block, in words. Four sums of 16 bits share one number, which is several times as quick.
unsigned sum_of(const uint8_t* at, size_t size) {
  constexpr uint64_t kEveryOther = 0x00FF00FF00FF00FF, kEveryOtherPair = 0x0000FFFF0000FFFF;
  uint64_t sums = 0;
  for (size_t i = 0; i < size; i += 8) {
    uint64_t word = load<uint64_t>(at + i);
    sums += (word & kEveryOther) + (word >> 8 & kEveryOther);
  }
  sums = (sums & kEveryOtherPair) + (sums >> 16 & kEveryOtherPair);
  return sums + (sums >> 32);
}

// The checksum's own place counts as spaces. Some old writers summed signed bytes.
bool has_right_checksum(const uint8_t* header) {
  uint64_t stated = field_at(header + kChecksumAt, 8);
  uint64_t sum = sum_of(header, kTarBlock) - sum_of(header + kChecksumAt, 8) + 8 * ' ';
  if (stated == sum) return true;
  size_t high = std::count_if(header, header + kTarBlock, [](uint8_t byte) { return byte >= 128; });
  return stated != kInvalid && stated + 256 * high == sum;
}

void prefetch_header(const uint8_t* data, size_t size, size_t at) {
  for (size_t end = std::min(at + kTarBlock, size); at < end; at += 64) __builtin_prefetch(data + at);
}

// A file, folder or link, with what the extended headers before it say.
struct Entry {
  std::string name;
  char type;
  bool is_sparse;
  uint64_t size;
  size_t start,
      end;  // Of its content, and of the padding after that. With kNeedsMore, `end` is the size needed.

  bool is_link() const { return type == '1' || type == '2'; }
  bool is_file() const {
    bool has_files_type = type == '0' || type == '\0' || type == '7' || type == 'S' || is_link();
    return has_files_type && !name.empty() && name.back() != '/';
  }
};

// Lines like "30 mtime=1700000000.123456789\n", each of which begins with its own length.
bool read_pax(Text lines, Entry& entry) {
  bool has_true_name = false;
  while (!lines.empty() && lines[0]) {
    size_t space = lines.find(' '), equals = lines.find('=');
    uint64_t length = decimal_of(lines.substr(0, space));
    if (length > lines.size() || space >= equals || equals >= length || lines[length - 1] != '\n')
      return false;
    Text name = lines.substr(space + 1, equals - space - 1),
         value = lines.substr(equals + 1, length - equals - 2);
    if (name == "size" && (entry.size = decimal_of(value)) == kInvalid) return false;
    if (name == "GNU.sparse.name" || (name == "path" && !has_true_name)) entry.name = value;
    has_true_name |= name == "GNU.sparse.name";
    entry.is_sparse |= starts_with(name, "GNU.sparse.");
    lines.remove_prefix(length);
  }
  return true;
}

void read_name(const uint8_t* header, std::string& name) {
  // GNU's own format has another magic, and keeps times where POSIX has the prefix.
  if (text_at(header + kMagicAt, 6) == Text("ustar\0", 6) && header[kPrefixAt]) {
    name.append(until_zero(text_at(header + kPrefixAt, 155))).push_back('/');
  }
  name.append(until_zero(text_at(header, 100)));
}

// Reads the headers at `at`. It gives kEnough if they are sound, although the content may lie past the data.
TarStop read_entry(const uint8_t* data, size_t size, size_t at, Entry& entry) {
  entry.name.clear();
  entry.is_sparse = false, entry.size = kInvalid;
  auto lacks = [&](size_t end) { return (entry.end = end) > size; };
  for (size_t first = at;;) {
    if (lacks(at + kTarBlock)) return TarStop::kNeedsMore;
    const uint8_t* header = data + at;
    // Each header leads to the next, so the wait for memory would be half of the time.
    uint64_t stated = field_at(header + kSizeAt, 12);
    if (stated < size - at) prefetch_header(data, size, at + kTarBlock + padded(stated));
    if (!has_right_checksum(header)) {
      return at == first && !sum_of(header, kTarBlock) ? TarStop::kZeros : TarStop::kBadHeader;
    }
    if (stated == kInvalid) return TarStop::kBadHeader;
    entry.type = header[kTypeAt];
    at += kTarBlock;
    if (entry.type == 'x' || entry.type == 'X' || entry.type == 'L' || entry.type == 'K') {
      if (stated > kLargestExtendedHeader) return TarStop::kBadHeader;
      if (lacks(at + stated)) return TarStop::kNeedsMore;
      Text content = text_at(data + at, stated);
      if (entry.type == 'L') entry.name = until_zero(content);
      if ((entry.type == 'x' || entry.type == 'X') && !read_pax(content, entry)) return TarStop::kBadHeader;
      at += padded(stated);
      continue;
    }
    entry.is_sparse |= entry.type == 'S';
    for (bool goes_on = entry.type == 'S' && header[482]; goes_on; at += kTarBlock) {  // Its map of holes.
      if (lacks(at + kTarBlock)) return TarStop::kNeedsMore;
      goes_on = data[at + 504];
    }
    if (entry.name.empty()) read_name(header, entry.name);
    bool has_content = entry.type < '1' || entry.type > '6';
    entry.size = !has_content ? 0 : entry.size == kInvalid ? stated : entry.size;
    entry.start = at, entry.end = at + padded(entry.size);
    return TarStop::kEnough;
  }
}

// What macOS adds, such as ._a.jpg, and WebDataset's notes, such as __meta__/a.json.
bool is_litter(Text name) {
  Text top = name.substr(0, name.find('/'));
  bool is_note = top.size() >= 4 && starts_with(top, "__") && top.substr(top.size() - 2) == "__";
  return is_note || name[name.rfind('/') + 1] == '.';
}

// The length of the entry's key, or 0 if it is part of no sample.
size_t key_size(const Entry& entry, bool dotted_keys) {
  if (!entry.is_file() || is_litter(entry.name)) return 0;
  size_t base = entry.name.rfind('/') + 1,
         dot = dotted_keys ? entry.name.rfind('.') : entry.name.find('.', base);
  return dot == Text::npos || dot < base || dot + 1 == entry.name.size() ? 0 : dot;
}

// Turns it into lower case, as WebDataset does.
Text extension_of(Entry& entry, size_t key) {
  for (size_t i = key; i < entry.name.size(); ++i) {
    if (entry.name[i] >= 'A' && entry.name[i] <= 'Z') entry.name[i] += 'a' - 'A';
  }
  return Text(entry.name).substr(key + 1);
}

SampleFault split_sample(const Spans& samples, size_t row, const Columns& columns, bool dotted_keys,
                         Entry& entry, Members& out) {
  size_t size = samples.size(row), first = out.keys.size();
  for (size_t at = 0; at < size; at = entry.end) {
    TarStop stop = read_entry(samples.begin(row), size, at, entry);
    if (stop == TarStop::kZeros) break;
    if (stop != TarStop::kEnough || entry.end > size) return SampleFault::kDamaged;
    size_t key = key_size(entry, dotted_keys);
    if (!key) continue;
    if (out.keys.size() == first) std::copy_n(entry.name.data(), key, out.keys.extend(key));
    if (text_at(&out.keys[first], out.keys.size() - first) != Text(entry.name).substr(0, key)) {
      return SampleFault::kDamaged;
    }
    out.fault_extension = extension_of(entry, key);
    auto known = std::find(columns.extensions.begin(), columns.extensions.end(), out.fault_extension);
    if (known == columns.extensions.end()) {
      if (columns.refuses_others) return SampleFault::kUnknown;
      continue;
    }
    size_t cell = columns.numbers[known - columns.extensions.begin()] * samples.count + row;
    if (out.starts[cell] != kNoMember) return SampleFault::kTwice;
    bool is_plain = !entry.is_link() && !entry.is_sparse;
    out.starts[cell] = is_plain ? samples.starts[row] + entry.start : entry.is_link() ? kLink : kSparseFile;
    out.ends[cell] = out.starts[cell] + (is_plain ? entry.size : 0);
  }
  return out.keys.size() == first ? SampleFault::kDamaged : SampleFault::kNone;
}

}  // namespace

size_t find_tar_header(const uint8_t* data, size_t size) {
  Text all = text_at(data, size);
  for (size_t magic = all.find("ustar", kMagicAt); magic != Text::npos;
       magic = all.find("ustar", magic + 1)) {
    size_t at = magic - kMagicAt;
    if (size - at >= kTarBlock && has_right_checksum(data + at)) return at;
  }
  return size;
}

Samples SampleFinder::find(const uint8_t* data, size_t size, size_t most, bool closes) {
  Samples found;
  found.bounds.push(0);
  // Ends the open sample here, and says whether there may be more.
  auto close = [&] {
    bool is_new = seen_.insert(std::hash<std::string>()(found.key)).second;
    found.stop = is_new ? TarStop::kEnough : TarStop::kRepeatedKey;
    if (!is_new && found.bounds.size() > 1) {  // It is left for the next call.
      found.stop = TarStop::kEnough;
      return false;
    }
    found.bounds.push(found.stop_at);
    found.closed_key = found.key;
    return is_new && found.bounds.size() <= most;
  };
  Entry entry;
  while ((found.stop = read_entry(data, size, found.stop_at, entry)) == TarStop::kEnough) {
    if (size_t key = key_size(entry, dotted_keys_)) {
      if (found.members && found.key != Text(entry.name).substr(0, key)) {
        if (!close()) return found;
        found.members = 0;
      }
      if (!found.members++) found.key.assign(entry.name, 0, key);
    }
    found.content_end = entry.start + entry.size, found.stop_at = entry.end;
  }
  found.needed = entry.end;
  if (closes && found.members && found.stop_at == size) close();
  return found;
}

Members split_samples(const Spans& samples, const Columns& columns, bool dotted_keys) {
  Members out;
  size_t cells = columns.count * samples.count;
  std::fill_n(out.starts.extend(cells), cells, kNoMember);
  std::fill_n(out.ends.extend(cells), cells, kNoMember);
  out.key_bounds.push(0);
  Entry entry;
  for (size_t row = 0; row < samples.count && out.fault == SampleFault::kNone; ++row) {
    if (row + 1 < samples.count) prefetch_header(samples.begin(row + 1), samples.size(row + 1), 0);
    out.fault = split_sample(samples, out.fault_row = row, columns, dotted_keys, entry, out);
    out.key_bounds.push(out.keys.size());
  }
  return out;
}

std::vector<std::pair<std::string, std::string>> list_members(const uint8_t* data, size_t size,
                                                              bool dotted_keys) {
  std::vector<std::pair<std::string, std::string>> members;
  Entry entry;
  for (size_t at = 0; read_entry(data, size, at, entry) == TarStop::kEnough; at = entry.end) {
    if (size_t key = key_size(entry, dotted_keys)) {
      members.emplace_back(entry.name.substr(0, key), extension_of(entry, key));
    } else if (entry.is_file() && !is_litter(entry.name)) {
      members.emplace_back(entry.name, "");
    }
  }
  return members;
}

}  // namespace feedline
