#include <cmath>
#include <cstring>

#include "convert.h"
#include "cpu.h"
#include "images.h"
#include "jpeg.h"

namespace feedline {
namespace {

using Out = Array<uint8_t>;

constexpr int64_t kLongestSide = 1 << 28;

// One image: the byte at which it starts, its size, and the byte at which its result does.
struct Frame {
  int64_t from, height, width, to;
};

struct Views {
  Axis rows, columns;
};

template <class T>
const T* records_of(const Ints& numbers, size_t count) {
  require(numbers.size() * sizeof(int64_t) == count * sizeof(T), "the tables differ in length");
  return reinterpret_cast<const T*>(numbers.data());
}

bool is_side(int64_t size) { return 0 < size && size <= kLongestSide; }

void check_inside(int64_t start, int64_t height, int64_t width, size_t pixel_size, size_t size) {
  require(is_side(height) && is_side(width) && start >= 0 && static_cast<size_t>(start) <= size &&
              static_cast<size_t>(height * width) <= (size - start) / pixel_size,
          "an image lies outside its data");
}

Method checked_method(int method, size_t channels, size_t value_size) {
  require(0 <= method && method <= 2 && 1 <= channels && channels <= 4 && 1 <= value_size && value_size <= 16,
          "no such pixels");
  require(!method || value_size == 4 || (value_size == 1 && channels != 2), "these cannot be filtered");
  return static_cast<Method>(method);
}

Pixels checked_pixels(const Bytes& data, const Frame& frame, size_t channels, size_t value_size) {
  check_inside(frame.from, frame.height, frame.width, channels * value_size, data.size());
  return {data.data() + frame.from,
          static_cast<size_t>(frame.height),
          static_cast<size_t>(frame.width),
          channels,
          value_size,
          data.data() + data.size()};
}

void check_axis(const Axis& axis, int64_t side, bool may_pad) {
  require(is_side(axis.size) && is_side(axis.scaled) && 0 <= axis.start && axis.start <= side - axis.size,
          "a box lies outside its image");
  int64_t margin = may_pad ? kLongestSide : 0;
  require(is_side(axis.length) && -margin <= axis.offset && axis.offset <= axis.scaled - axis.length + margin,
          "a crop lies outside its image");
}

void view_images(Bytes data, Ints frames, Ints views, size_t channels, size_t value_size, int method_number,
                 In<float> scaling, bool is_planar, Out out) {
  const size_t count = frames.size() / 4;
  const Frame* each = records_of<Frame>(frames, count);
  const Views* own = records_of<Views>(views, count);
  const Method method = checked_method(method_number, channels, value_size);
  const bool scales = scaling.size();
  require((!scales || scaling.size() == 2 * channels) && (value_size == 1 || !(scales || is_planar)),
          "these cannot be finished");
  const Finish finish{scales ? scaling.data() : nullptr, scales ? scaling.data() + channels : nullptr,
                      is_planar};
  nb::gil_scoped_release released;
  for (size_t i = 0; i < count; ++i) {
    const auto& [rows, columns] = own[i];
    const bool may_pad = rows.size == rows.scaled && columns.size == columns.scaled;
    const Pixels image = checked_pixels(data, each[i], channels, value_size);
    check_axis(rows, each[i].height, may_pad);
    check_axis(columns, each[i].width, may_pad);
    check_inside(each[i].to, rows.length, columns.length, channels * (scales ? 4 : value_size), out.size());
    view_image(image, rows, columns, method, finish, out.data() + each[i].to);
  }
}

void warp_images(Bytes data, Ints frames, In<double> matrices, size_t channels, size_t value_size,
                 int method_number, Bytes fill, Out out) {
  const size_t count = frames.size() / 4;
  const Frame* each = records_of<Frame>(frames, count);
  const Method method = checked_method(method_number, channels, value_size);
  require(matrices.size() == 6 * count && fill.size() == channels * value_size &&
              method != Method::kBicubic &&
              std::all_of(matrices.data(), matrices.data() + 6 * count,
                          [](double x) { return std::abs(x) < 1e100; }),
          "no such warp");
  nb::gil_scoped_release released;
  for (size_t i = 0; i < count; ++i) {
    const Pixels image = checked_pixels(data, each[i], channels, value_size);
    check_inside(each[i].to, each[i].height, each[i].width, fill.size(), out.size());
    warp_image(image, matrices.data() + 6 * i, method, fill.data(), out.data() + each[i].to);
  }
}

// Each frame has `adjustments.shape(1)` of them, in their order, with a factor each.
void adjust_colours(Bytes data, Ints frames, size_t channels, Ints adjustments, In<double> factors, Out out) {
  const size_t count = frames.size() / 4, steps = count ? adjustments.size() / count : 0;
  const Frame* each = records_of<Frame>(frames, count);
  require((channels == 1 || channels == 3) && factors.size() == count * steps, "no such adjustments");
  nb::gil_scoped_release released;
  for (size_t i = 0; i < count; ++i) {
    const Pixels image = checked_pixels(data, each[i], channels, 1);
    check_inside(each[i].to, each[i].height, each[i].width, channels, out.size());
    uint8_t* copy = out.data() + each[i].to;
    std::memcpy(copy, image.data, image.height * image.width * channels);
    for (size_t k = i * steps; k < (i + 1) * steps; ++k) {
      const auto what = static_cast<Adjustment>(adjustments.data()[k] & 3);
      image_kernels().adjust_colour(copy, image.height * image.width, channels, what, factors.data()[k]);
    }
  }
}

bool decode_box(Bytes file, Out out, size_t top, size_t left, size_t bottom, size_t right) {
  require(out.ndim() == 3 && out.shape(2) == 3 && top < bottom && bottom <= out.shape(0) && left < right &&
              right <= out.shape(1),
          "a box lies outside its image");
  return without_gil([&] {
    return decode_jpeg(file.data(), file.size(), out.shape(0), out.shape(1), {top, left, bottom, right},
                       out.data());
  });
}

}  // namespace

void bind_images(nb::module_& module) {
  module.def("decode_jpeg", decode_box);
  module.def("view_images", view_images);
  module.def("warp_images", warp_images);
  module.def("adjust_colours", adjust_colours);
}

}  // namespace feedline
