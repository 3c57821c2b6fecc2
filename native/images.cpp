#include "images.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "buffer.h"
#include "cpu.h"

namespace feedline {
namespace {

// Takes the rows of the result in order, and writes them in their final form.
class RowWriter {
 public:
  RowWriter(const Pixels& image, size_t height, size_t width, const Finish& finish, uint8_t* out)
      : finish_(finish),
        out_(out),
        width_(width),
        channels_(image.channels),
        plane_(height * width),
        row_size_(width * image.channels * image.value_size),
        is_plain_(!finish.mean && !finish.is_planar),
        row_(is_plain_ ? 0 : 2 * row_size_) {
    for (size_t i = 0; finish.mean && i < row_size_; ++i) {
      size_t channel = finish.is_planar ? i / width : i % channels_;
      mean_.push_back(finish.mean[channel]);
      deviation_.push_back(finish.deviation[channel]);
    }
  }

  uint8_t* start_row(size_t y) { return is_plain_ ? out_ + y * row_size_ : row_.data(); }

  void end_row(size_t y) {
    const ImageKernels& kernels = image_kernels();
    float* numbers = reinterpret_cast<float*>(out_);
    if (is_plain_) return;
    if (!finish_.is_planar) {
      return kernels.normalize(row_.data(), mean_.data(), deviation_.data(), row_size_,
                               numbers + y * row_size_);
    }
    if (!finish_.mean)
      return kernels.split_channels(row_.data(), width_, channels_, plane_, out_ + y * width_);
    uint8_t* planes = row_.data() + row_size_;
    kernels.split_channels(row_.data(), width_, channels_, width_, planes);
    for (size_t c = 0, at = 0; c < channels_; ++c, at += width_) {
      kernels.normalize(planes + at, &mean_[at], &deviation_[at], width_, numbers + c * plane_ + y * width_);
    }
  }

 private:
  Finish finish_;
  uint8_t* out_;
  size_t width_, channels_, plane_, row_size_;
  bool is_plain_;
  std::vector<uint8_t> row_;
  std::vector<float> mean_, deviation_;
};

// The place in the resized axis of pixel `i` of the result.
int64_t place_of(const Axis& axis, int64_t i) {
  return axis.offset + (axis.flipped ? axis.length - 1 - i : i);
}

// For each pixel of the result, the one that it copies; -1 for none.
std::vector<int64_t> nearest_pixels(const Axis& axis) {
  std::vector<int64_t> all(axis.scaled), own(axis.length);
  double step = static_cast<double>(axis.size) / axis.scaled, centre = step / 2;
  for (int64_t& pixel : all) {  // Summed up as in Pillow, whose rounding decides the ties.
    pixel = axis.start + std::min(static_cast<int64_t>(centre), axis.size - 1);
    centre += step;
  }
  for (int64_t i = 0; i < axis.length; ++i) {
    int64_t place = place_of(axis, i);
    own[i] = 0 <= place && place < axis.scaled ? all[place] : -1;
  }
  return own;
}

// A size that is known spares a call for each pixel.
template <size_t kSize>
void copy_pixels(const uint8_t* row, const std::vector<int64_t>& pixels, size_t any_size, uint8_t* out) {
  const size_t size = kSize ? kSize : any_size;
  for (int64_t pixel : pixels) {
    pixel < 0 ? std::memset(out, 0, size) : std::memcpy(out, row + pixel * size, size);
    out += size;
  }
}

void pick(const Pixels& image, const Axis& rows, const Axis& columns, RowWriter& writer) {
  const size_t size = image.channels * image.value_size;
  const std::vector<int64_t> ys = nearest_pixels(rows), xs = nearest_pixels(columns);
  auto is_gap = [](int64_t x, int64_t next) { return next != x + 1; };
  const bool is_run = xs[0] >= 0 && std::adjacent_find(xs.begin(), xs.end(), is_gap) == xs.end();
  auto copy = size == 1   ? copy_pixels<1>
              : size == 3 ? copy_pixels<3>
              : size == 4 ? copy_pixels<4>
              : size == 8 ? copy_pixels<8>
                          : copy_pixels<0>;
  for (size_t y = 0; y < ys.size(); ++y) {
    uint8_t* out = writer.start_row(y);
    const uint8_t* row = image.data + std::max<int64_t>(ys[y], 0) * image.width * size;
    if (ys[y] < 0) {
      std::memset(out, 0, xs.size() * size);
    } else if (is_run) {
      std::memcpy(out, row + xs[0] * size, xs.size() * size);
    } else {
      copy(row, xs, size, out);
    }
    writer.end_row(y);
  }
}

double weight_at(double distance, Method method) {
  double x = std::abs(distance);
  if (method == Method::kBilinear) return std::max(1 - x, 0.0);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

size_t rounded_up(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

void set_weight(float* weights, size_t at, double weight) { weights[at] = weight; }

void set_weight(WeightPair* pairs, size_t at, double weight) {
  const int32_t whole = weight * (1 << kWeightBits) + (weight < 0 ? -0.5 : 0.5);
  pairs[at / 2].high[at % 2] = whole >> 8;
  pairs[at / 2].low[at % 2] = whole & 255;
}

// Pixel `i` of the result is made of `counts[i]` pixels from `firsts[i]` on. It has `taps` weights, of which
// any beyond those are zero.
template <class Weight>
struct Filter {
  std::vector<int64_t> firsts, counts;
  std::vector<Weight> weights;
  size_t taps = 0;
  int64_t begin = INT64_MAX, end = 0;  // Of all the pixels that are used.

  Filter(const Axis& axis, Method method) : firsts(axis.length), counts(axis.length) {
    const double scale = static_cast<double>(axis.size) / axis.scaled, stretch = std::max(scale, 1.0);
    const double reach = (method == Method::kBicubic ? 2 : 1) * stretch;
    for (int64_t i = 0; i < axis.length; ++i) {
      double centre = (place_of(axis, i) + 0.5) * scale;
      int64_t first = std::max<int64_t>(centre - reach + 0.5, 0);
      counts[i] = std::min<int64_t>(centre + reach + 0.5, axis.size) - first;
      firsts[i] = axis.start + first;
      taps = std::max<size_t>(taps, counts[i]);
      begin = std::min(begin, firsts[i]);
      end = std::max(end, firsts[i] + counts[i]);
    }
    taps = taps <= 2 ? 2 : rounded_up(taps, kTapsAtOnce);
    firsts.resize(rounded_up(axis.length, kPixelsAtOnce), begin);
    weights.resize(firsts.size() * taps / kTapsInOne);
    std::vector<double> own(taps);
    for (int64_t i = 0; i < axis.length; ++i) {
      const double centre = (place_of(axis, i) + 0.5) * scale;
      double sum = 0;
      for (int64_t k = 0; k < counts[i]; ++k) {
        sum += own[k] = weight_at((firsts[i] - axis.start + k - centre + 0.5) * (1 / stretch), method);
      }
      for (int64_t k = 0; k < counts[i]; ++k) set_weight(weights.data(), i * taps + k, own[k] / sum);
    }
  }

  const Weight* weights_of(int64_t i) const { return &weights[i * taps / kTapsInOne]; }

 private:
  static constexpr size_t kTapsInOne = std::is_same_v<Weight, WeightPair> ? 2 : 1;
};

// The rows from `begin` to `end` at their new width, `stride` bytes apart.
Buffer<uint8_t> filtered_across(const Pixels& image, const Filter<WeightPair>& across, int64_t begin,
                                int64_t end, size_t stride) {
  const size_t row_size = image.width * image.channels;
  const size_t read_size = (across.end + across.taps) * image.channels + kBytesAtOnce;
  Buffer<uint8_t> result((end - begin + kRowsAtOnce) * stride);
  std::vector<uint8_t> padded[kRowsAtOnce];
  for (int64_t y = begin; y < end; y += kRowsAtOnce) {
    const uint8_t* rows[kRowsAtOnce];
    uint8_t* out[kRowsAtOnce];
    for (size_t i = 0; i < kRowsAtOnce; ++i) {
      rows[i] = image.data + std::min<int64_t>(y + i, end - 1) * row_size;
      // The first pixels of each row are far from the last that were read, so the processor would not expect
      // them.
      for (size_t x = across.begin * image.channels; x < across.end * image.channels; x += 64) {
        __builtin_prefetch(image.data + std::min<int64_t>(y + i + 2 * kRowsAtOnce, end - 1) * row_size + x);
      }
      out[i] = result.data() + (y - begin + i) * stride;
      if (static_cast<size_t>(image.readable_end - rows[i]) < read_size) {
        padded[i].assign(rows[i], rows[i] + row_size);
        padded[i].resize(read_size);
        rows[i] = padded[i].data();
      }
    }
    image_kernels().filter_across(rows, across.firsts.data(), across.weights.data(), across.taps,
                                  across.firsts.size(), image.channels, out);
  }
  return result;
}

// Row `y` of the result, from `size` bytes of each row of `data`, whose first is number `first`.
void filter_down(const Filter<WeightPair>& down, int64_t y, const uint8_t* data, int64_t first, size_t stride,
                 size_t size, std::vector<const uint8_t*>& rows, uint8_t* out) {
  const int64_t count = down.counts[y], taps = count + count % 2;
  for (int64_t k = 0; k < taps; ++k) {
    rows[k] = data + (down.firsts[y] - first + std::min(k, count - 1)) * stride;
  }
  image_kernels().filter_down(rows.data(), down.weights_of(y), taps, size, out);
}

// Values are rounded and clipped between the two passes, so those come in Pillow's order.
void resize_bytes(const Pixels& image, const Axis& rows, const Axis& columns, Method method,
                  RowWriter& writer) {
  const Filter<WeightPair> down(rows, method), across(columns, method);
  const size_t channels = image.channels, row_size = columns.length * channels,
               stride = across.firsts.size() * channels + kBytesAtOnce;
  std::vector<const uint8_t*> own(down.taps);
  if (rows.size - rows.scaled <= std::max<int64_t>(2 * (columns.size - columns.scaled), 0)) {
    const Buffer<uint8_t> narrow = filtered_across(image, across, down.begin, down.end, stride);
    for (int64_t y = 0; y < rows.length; ++y) {
      filter_down(down, y, narrow.data(), down.begin, stride, row_size, own, writer.start_row(y));
      writer.end_row(y);
    }
    return;
  }
  const size_t width = across.end, left = across.begin * channels, wide = width * channels;
  const Buffer<uint8_t> low(rows.length * wide);
  for (int64_t y = 0; y < rows.length; ++y) {
    filter_down(down, y, image.data + left, 0, image.width * channels, wide - left, own,
                &low[y * wide + left]);
  }
  const Pixels lowered{low.data(), static_cast<size_t>(rows.length), width, channels,
                       1,          low.data() + low.size()};
  const Buffer<uint8_t> result = filtered_across(lowered, across, 0, rows.length, stride);
  for (int64_t y = 0; y < rows.length; ++y) {
    std::memcpy(writer.start_row(y), &result[y * stride], row_size);
    writer.end_row(y);
  }
}

// Down first, since that pass runs along memory. A weight of zero is passed over, so that NaN does not
// spread.
void resize_floats(const Pixels& image, const Axis& rows, const Axis& columns, Method method, float* out) {
  const Filter<float> down(rows, method), across(columns, method);
  const size_t channels = image.channels;
  const float* values = reinterpret_cast<const float*>(image.data) + across.begin * channels;
  std::vector<float> line((across.end - across.begin) * channels);
  for (int64_t y = 0; y < rows.length; ++y) {
    std::fill(line.begin(), line.end(), 0);
    for (int64_t k = 0; k < down.counts[y]; ++k) {
      const float weight = down.weights_of(y)[k];
      const float* row = values + (down.firsts[y] + k) * image.width * channels;
      for (size_t i = 0, size = weight ? line.size() : 0; i < size; ++i) line[i] += weight * row[i];
    }
    for (int64_t x = 0; x < columns.length; ++x) {
      const float* weights = across.weights_of(x);
      const float* first = &line[(across.firsts[x] - across.begin) * channels];
      for (size_t c = 0; c < channels; ++c) {
        float sum = 0;
        for (int64_t k = 0; k < across.counts[x]; ++k)
          sum += weights[k] ? weights[k] * first[k * channels + c] : 0;
        *out++ = sum;
      }
    }
  }
}

// Calls `sample(x, y)` with the place in the image of each pixel's centre. Far places are brought near.
template <class Sample>
void for_each_place(const Pixels& image, const double* m, Sample sample) {
  const double width = image.width, height = image.height;
  for (double y = 0.5; y < height; ++y) {
    const double left = m[1] * y + m[2], top = m[4] * y + m[5];
    for (double x = 0.5; x < width; ++x) {
      sample(std::min(std::max(m[0] * x + left, -1.0), width + 1),
             std::min(std::max(m[3] * x + top, -1.0), height + 1));
    }
  }
}

int64_t whole_part(double place) { return static_cast<int64_t>(place + 2) - 2; }

const uint8_t* pixel_at(const Pixels& image, int64_t x, int64_t y, size_t size, const uint8_t* fill) {
  bool is_inside = static_cast<size_t>(x) < image.width && static_cast<size_t>(y) < image.height;
  return is_inside ? image.data + (y * image.width + x) * size : fill;
}

template <size_t kSize>
void warp_nearest(const Pixels image, const double* matrix, const uint8_t* fill, uint8_t* out) {
  const size_t size = kSize ? kSize : image.channels * image.value_size;
  for_each_place(image, matrix, [&](double x, double y) {
    std::memcpy(out, pixel_at(image, whole_part(x), whole_part(y), size, fill), size);
    out += size;
  });
}

// Without a share, the second does not count, even if it is NaN.
float blend(float first, float second, float share) {
  return share ? first * (1 - share) + second * share : first;
}

template <class T>
void warp_bilinear(const Pixels image, const double* matrix, const uint8_t* fill, uint8_t* bytes) {
  T* out = reinterpret_cast<T*>(bytes);
  for_each_place(image, matrix, [&](double x, double y) {
    const int64_t left = whole_part(x - 0.5), top = whole_part(y - 0.5);
    const float right = x - 0.5 - left, below = y - 0.5 - top;
    auto at = [&](int64_t across, int64_t down) {
      return reinterpret_cast<const T*>(
          pixel_at(image, left + across, top + down, image.channels * sizeof(T), fill));
    };
    const T *a = at(0, 0), *b = at(1, 0), *c = at(0, 1), *d = at(1, 1);
    for (size_t i = 0; i < image.channels; ++i) {
      const float level = blend(blend(a[i], b[i], right), blend(c[i], d[i], right), below);
      *out++ = level + (std::is_integral_v<T> ? 0.5f : 0);
    }
  });
}

}  // namespace

void view_image(const Pixels& image, const Axis& rows, const Axis& columns, Method method,
                const Finish& finish, uint8_t* out) {
  RowWriter writer(image, rows.length, columns.length, finish, out);
  if (method == Method::kNearest || (rows.size == rows.scaled && columns.size == columns.scaled)) {
    pick(image, rows, columns, writer);
  } else if (image.value_size == 1) {
    resize_bytes(image, rows, columns, method, writer);
  } else {
    resize_floats(image, rows, columns, method, reinterpret_cast<float*>(out));
  }
}

void warp_image(const Pixels& image, const double* matrix, Method method, const uint8_t* fill, uint8_t* out) {
  const size_t size = image.channels * image.value_size;
  auto nearest = size == 1 ? warp_nearest<1> : size == 3 ? warp_nearest<3> : warp_nearest<0>;
  auto bilinear = image.value_size == 1 ? warp_bilinear<uint8_t> : warp_bilinear<float>;
  (method == Method::kNearest ? nearest : bilinear)(image, matrix, fill, out);
}

}  // namespace feedline
