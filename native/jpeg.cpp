#include "jpeg.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "buffer.h"
#include "cpu.h"

namespace feedline {
namespace {

constexpr size_t kSmallestSide = 16;  // libjpeg-turbo upsamples the very narrowest in another way.

struct Segment {
  const uint8_t* data = nullptr;
  size_t size = 0;
};

struct Header {
  size_t height = 0, width = 0, restart_interval = 0;
  size_t across = 0, down = 0;  // Blocks of brightness in a unit, which has one block of each colour.
  Segment quantizers[4], codes[2][4];
  uint8_t quantizer_of[3], codes_of[3];
  const uint8_t* scan = nullptr;
};

size_t big_endian(const uint8_t* at) { return at[0] << 8 | at[1]; }

bool read_frame(Segment body, Header& header) {
  const uint8_t* at = body.data;
  if (header.across || body.size != 15 || at[0] != 8 || at[5] != 3) return false;
  header.height = big_endian(at + 1);
  header.width = big_endian(at + 3);
  header.across = at[7] >> 4;
  header.down = at[7] & 15;
  for (size_t c = 0; c < 3; ++c) {
    const uint8_t* own = at + 6 + 3 * c;
    const bool is_usual = own[1] == 0x11 || (c == 0 && (own[1] == 0x21 || own[1] == 0x22));
    if (own[0] != c + 1 || !is_usual || own[2] > 3) return false;
    header.quantizer_of[c] = own[2];
  }
  return true;
}

bool read_quantizers(Segment body, Header& header) {
  for (; body.size >= 65 && body.data[0] < 4; body.data += 65, body.size -= 65) {
    header.quantizers[body.data[0]] = {body.data + 1, 64};
  }
  return body.size == 0;
}

bool read_codes(Segment body, Header& header) {
  while (body.size > 17 && !(body.data[0] & 0xEC)) {
    size_t size = 17;
    for (size_t length = 1; length <= 16; ++length) size += body.data[length];
    if (size > std::min<size_t>(body.size, 17 + 256)) return false;
    header.codes[body.data[0] >> 4][body.data[0] & 3] = {body.data + 1, size - 1};
    body = {body.data + size, body.size - size};
  }
  return body.size == 0;
}

bool read_scan(Segment body, Header& header) {
  const uint8_t* at = body.data;
  if (!header.across || body.size != 10 || at[0] != 3 || at[7] != 0 || at[8] != 63 || at[9] != 0)
    return false;
  for (size_t c = 0; c < 3; ++c) {
    header.codes_of[c] = at[2 + 2 * c];
    if (at[1 + 2 * c] != c + 1 || header.codes_of[c] & 0xCC) return false;
  }
  header.scan = at + 10;
  return true;
}

// Adobe's segment may say that the colours are not YCbCr.
bool is_metadata(size_t marker, Segment body) {
  return marker == 0xEE ? body.size >= 12 && body.data[11] == 1 : marker >> 4 == 0xE || marker == 0xFE;
}

bool read_header(const uint8_t* at, const uint8_t* end, Header& header) {
  if (end - at < 2 || big_endian(at) != 0xFFD8) return false;
  for (at += 2; end - at >= 4 && at[0] == 0xFF;) {
    const size_t marker = at[1], size = big_endian(at + 2);
    if (size < 2 || size + 2 > static_cast<size_t>(end - at)) return false;
    const Segment body{at + 4, size - 2};
    at += size + 2;
    if (marker == 0xDA) return read_scan(body, header);
    if (marker == 0xDD && body.size == 2) header.restart_interval = big_endian(body.data);
    const bool is_known = marker == 0xC0   ? read_frame(body, header)
                          : marker == 0xDB ? read_quantizers(body, header)
                          : marker == 0xC4 ? read_codes(body, header)
                          : marker == 0xDD ? body.size == 2
                                           : is_metadata(marker, body);
    if (!is_known) return false;
  }
  return false;
}

// What has no meaning, or is longer than an 8-bit file allows, takes a block far past its end.
JpegSymbol symbol_for(uint8_t value, uint8_t length, bool is_ac) {
  const uint8_t size = is_ac ? value & 15 : value, zeros = is_ac ? value >> 4 : 0;
  if (size > (is_ac ? 10 : 11) || (is_ac && !size && zeros % 15)) return kBadSymbol;
  const uint8_t advance = is_ac && !value ? kEndOfBlock : zeros + 1;
  return {static_cast<uint8_t>(length + size), advance, length, size};
}

void build_leaps(JpegCodes& codes) {
  constexpr uint32_t kAll = (1 << kPrefixBits) - 1;
  for (uint32_t prefix = 0; prefix <= kAll; ++prefix) {
    JpegLeap leap = {0, 0, kPastAnyEnd, 0};
    while (leap.bits < kPrefixBits && leap.advance < kEndOfBlock) {
      const JpegSymbol next = codes.by_prefix[prefix << leap.bits & kAll];
      if (!next.bits || next.advance == kPastAnyEnd || leap.bits + next.length > kPrefixBits) break;
      leap = {static_cast<uint8_t>(leap.bits + next.bits), static_cast<uint8_t>(leap.advance + next.advance),
              leap.advance, next.advance};
    }
    codes.leaps[prefix] = leap;
  }
}

bool build_codes(Segment table, bool is_ac, JpegCodes& codes) {
  if (!table.data) return false;
  std::fill(std::begin(codes.by_prefix), std::end(codes.by_prefix), JpegSymbol{});
  uint32_t code = 0, count = 0;
  for (uint32_t length = 1; length <= 16; ++length, code *= 2) {
    const uint32_t own = table.data[length - 1];
    if (code + own >= 1u << length) return false;
    codes.offsets[length] = count - code;
    for (uint32_t i = 0; i < own; ++i, ++code, ++count) {
      if (!is_ac && table.data[16 + count] > 15) return false;
      codes.symbols[count] = symbol_for(table.data[16 + count], length, is_ac);
      if (length > kPrefixBits) continue;
      const uint32_t spare = kPrefixBits - length;
      std::fill_n(codes.by_prefix + (code << spare), 1 << spare, codes.symbols[count]);
    }
    codes.ends[length] = code;
  }
  return true;
}

// The code without its stuffed zeros and markers. `ends` gets the size up to each restart, and at last the
// whole.
bool unstuff(const uint8_t* at, const uint8_t* end, uint8_t* out, std::vector<size_t>& ends) {
  for (size_t size = 0;;) {
    const auto* mark = static_cast<const uint8_t*>(std::memchr(at, 0xFF, end - at));
    if (!mark || mark + 1 == end) return false;
    const size_t count = mark - at + (mark[1] == 0);
    std::memcpy(out + size, at, count);
    size += count;
    at = mark + 2;
    if (mark[1] == 0) continue;
    const bool is_restart = mark[1] == 0xD0 + ends.size() % 8;
    ends.push_back(size);
    if (!is_restart) return mark[1] == 0xD9;
  }
}

// The units that the box needs, and their samples: brightness, and two colours.
struct Planes {
  Box units;
  size_t strides[3];
  Buffer<uint8_t> samples[3];

  Planes(const Header& header, const Box& box) {
    // A colour at half the resolution is blended with its neighbour.
    const size_t tall = 8 * header.down, wide = 8 * header.across;
    const size_t above = 2 * (header.down - 1), beside = 2 * (header.across - 1);
    units = {(box.top - std::min(box.top, above)) / tall, (box.left - std::min(box.left, beside)) / wide,
             (std::min(box.bottom + above, header.height) + tall - 1) / tall,
             (std::min(box.right + beside, header.width) + wide - 1) / wide};
    for (size_t c = 0; c < 3; ++c) {
      strides[c] = (units.right - units.left) * (c ? 8 : wide);
      samples[c].extend(strides[c] * (units.bottom - units.top) * (c ? 8 : tall));
    }
  }
};

struct Tables {
  JpegCodes codes[2][4];
  JpegComponent components[3];

  bool build(const Header& header, bool skips) {
    bool is_built[2][4] = {};
    for (size_t c = 0; c < 3; ++c) {
      const size_t numbers[2] = {static_cast<size_t>(header.codes_of[c] >> 4), header.codes_of[c] & 3u};
      for (size_t is_ac = 0; is_ac < 2; ++is_ac) {
        const size_t n = numbers[is_ac];
        if (std::exchange(is_built[is_ac][n], true)) continue;
        if (!build_codes(header.codes[is_ac][n], is_ac, codes[is_ac][n])) return false;
        if (is_ac && skips) build_leaps(codes[is_ac][n]);
      }
      const uint8_t* steps = header.quantizers[header.quantizer_of[c]].data;
      if (!steps) return false;
      components[c] = {&codes[0][numbers[0]], &codes[1][numbers[1]], steps, c ? 1 : header.across,
                       c ? 1 : header.down};
    }
    return true;
  }
};

// Each stretch between restarts must end in its last byte.
bool read_units(const Header& header, const Tables& tables, const uint8_t* code,
                const std::vector<size_t>& ends, Planes& planes) {
  const size_t across = (header.width + 8 * header.across - 1) / (8 * header.across);
  const size_t total = across * ((header.height + 8 * header.down - 1) / (8 * header.down));
  const size_t interval = header.restart_interval ? header.restart_interval : total;
  if (ends.size() != (total + interval - 1) / interval) return false;
  const Box& box = planes.units;
  for (size_t stretch = 0, unit = 0; stretch < ends.size(); ++stretch) {
    JpegCursor cursor{code, stretch ? 8 * ends[stretch - 1] : 0, 8 * ends[stretch], {}};
    for (const size_t last = std::min(unit + interval, total); unit < last;) {
      const size_t y = unit / across, x = unit % across;
      const bool is_level = box.top <= y && y < box.bottom,
                 is_kept = is_level && box.left <= x && x < box.right;
      const size_t stop = is_kept ? box.right : is_level && x < box.left ? box.left : across;
      const size_t count = std::min(stop - x, last - unit);
      uint8_t* out[3] = {};
      for (size_t c = 0; is_kept && c < 3; ++c) {
        const JpegComponent& own = tables.components[c];
        out[c] = &planes.samples[c][8 * ((y - box.top) * own.down * planes.strides[c] +
                                         (x - box.left) * own.across)];
      }
      if (!jpeg_kernels().read_units(tables.components, cursor, count, is_kept ? out : nullptr,
                                     planes.strides)) {
        return false;
      }
      unit += count;
    }
    if (cursor.bit + 8 <= cursor.end) return false;
  }
  return true;
}

void write_rgb(const Header& header, const Planes& planes, const Box& box, uint8_t* out) {
  const JpegKernels& kernels = jpeg_kernels();
  const size_t top = planes.units.top * 8 * header.down, left = planes.units.left * 8 * header.across;
  const size_t columns = std::min(planes.strides[1], (header.width + 1) / 2 - planes.units.left * 8);
  const Buffer<uint8_t> lines(4 * planes.strides[1]);
  const Buffer<int16_t> sums(planes.strides[1] + 2);
  for (size_t y = box.top; y < box.bottom; ++y) {
    const size_t near = y / header.down;
    const size_t far = header.down == 1 ? near
                       : y % 2          ? std::min(near + 1, (header.height - 1) / 2)
                                        : near - (near > 0);
    const uint8_t* rows[3] = {&planes.samples[0][(y - top) * planes.strides[0]]};
    for (size_t c = 1; c < 3; ++c) {
      auto row = [&](size_t number) {
        return &planes.samples[c][(number - planes.units.top * 8) * planes.strides[c]];
      };
      uint8_t* line = &lines[(c - 1) * 2 * planes.strides[1]];
      if (header.across == 2)
        kernels.upsample(row(near), row(far), columns, header.down == 2, sums.data(), line);
      rows[c] = header.across == 2 ? line : row(near);
    }
    const size_t x = box.left - left;
    kernels.to_rgb(rows[0] + x, rows[1] + x, rows[2] + x, box.right - box.left,
                   out + 3 * (y * header.width + box.left));
  }
}

}  // namespace

bool decode_jpeg(const uint8_t* file, size_t size, size_t height, size_t width, const Box& box,
                 uint8_t* out) {
  Header header;
  if (!jpeg_kernels().read_units) return false;
  if (!read_header(file, file + size, header) || header.height != height || header.width != width ||
      std::min(height, width) < kSmallestSide || std::max(height, width) > 65500) {
    return false;
  }
  const bool skips = box.bottom - box.top < height || box.right - box.left < width;
  const Buffer<Tables> tables(1);
  const Buffer<uint8_t> code(size + kMostUnitBytes);
  std::vector<size_t> ends;
  if (!tables[0].build(header, skips) || !unstuff(header.scan, file + size, code.data(), ends)) return false;
  std::memset(&code[ends.back()], 0, kMostUnitBytes);
  Planes planes(header, box);
  if (!read_units(header, tables[0], code.data(), ends, planes)) return false;
  write_rgb(header, planes, box, out);
  return true;
}

}  // namespace feedline
