#include <nanobind/stl/vector.h>

#include <tuple>

#include "convert.h"
#include "flac.h"
#include "samples.h"
#include "spectral.h"
#include "wav.h"

namespace feedline {
namespace {

constexpr int64_t kMostFrames = int64_t{1} << 42, kLargestTerm = 1 << 20;  // Their product fits.

bool is_within(int64_t number, int64_t least, int64_t most) { return least <= number && number <= most; }

nb::object describe(Bytes data, Ints starts, Ints ends) {
  Spans files = checked_spans(data, starts, ends);
  Buffer<WavInfo> infos = without_gil([&] { return describe_wavs(files); });
  return to_numpy_as<int64_t>(infos);
}

nb::tuple unpack(Bytes data, Ints starts, Ints ends, int64_t most_values) {
  Spans files = checked_spans(data, starts, ends);
  Pcm pcm = without_gil([&] { return decode_flacs(files, most_values); });
  return nb::make_tuple(to_numpy(pcm.data), to_numpy_as<int64_t>(pcm.infos));
}

void make_resampler(Resampler* filter, int64_t up, int64_t down, In<float> taps) {
  require(is_within(up, 1, kLargestTerm) && is_within(down, 1, kLargestTerm) && taps.size() % 2,
          "the filter does not fit its ratio");
  new (filter) Resampler(up, down, taps.data(), taps.size());
}

void check_clip(const Clip& clip, int64_t size, int64_t channel, int64_t resamplers) {
  require(is_within(clip.count, 0, kMostFrames), "a count is out of range");
  require(is_within(clip.channels, 0, 1 << 20), "too many channels");
  if (!clip.count || (!clip.channels && channel == kAllChannels)) return;
  bool is_known = clip.is_float ? clip.width == 4 || clip.width == 8 : is_within(clip.width, 1, 4);
  require(is_known && clip.channels && is_within(channel, kAllChannels, clip.channels - 1), "unknown frames");
  require(
      is_within(clip.at, 0, size) && is_within(clip.frames, 0, (size - clip.at) / clip.channels / clip.width),
      "a clip lies outside its data");
  require(is_within(clip.resampler, -1, resamplers - 1) && is_within(clip.origin, 0, kMostFrames) &&
              is_within(clip.first, 0, kMostFrames),
          "a position is out of range");
}

using Resamplers = std::vector<const Resampler*>;

std::pair<const Clip*, size_t> checked_clips(const Bytes& data, const Ints& table, int64_t channel,
                                             const Resamplers& resamplers) {
  const Clip* clips = reinterpret_cast<const Clip*>(table.data());
  size_t count = table.nbytes() / sizeof(Clip);
  for (const Resampler* filter : resamplers) require(filter, "a filter is missing");
  for (size_t i = 0; i < count; ++i) check_clip(clips[i], data.size(), channel, resamplers.size());
  return {clips, count};
}

nb::object convert(Bytes data, Ints table, int64_t channel, Resamplers resamplers) {
  const Clip* clips;
  size_t count;
  std::tie(clips, count) = checked_clips(data, table, channel, resamplers);
  return to_numpy(
      without_gil([&] { return convert_clips(data.data(), clips, count, channel, resamplers.data()); }));
}

void make_plan(SpectralPlan* plan, In<float> window, size_t fft_size, size_t hop, size_t lead,
               In<float> filters, bool reflects, float emphasis, bool with_energy, float added) {
  size_t bins = fft_size / 2 + 1;
  require(window.size() && window.size() <= fft_size && filters.size() % bins == 0,
          "sizes do not fit the FFT");
  require(hop && (!with_energy || (emphasis && filters.size())), "the options do not go together");
  new (plan) SpectralPlan({window.data(), window.data() + window.size()}, fft_size, filters.data(),
                          filters.size() / bins, {hop, lead, reflects, emphasis, with_energy, added});
}

void check_counts(const Ints& counts, size_t size) {
  require(counts.size() == size && std::all_of(counts.data(), counts.data() + size,
                                               [](int64_t n) { return is_within(n, 0, kMostFrames); }),
          "a count is out of range");
}

nb::tuple transformed(const SpectralPlan& plan, const SpectralPlan::SamplesOf& samples_of,
                      const int64_t* offsets, const Ints& lengths, const Ints& frames) {
  check_counts(lengths, frames.size());
  check_counts(frames, frames.size());
  Spectra spectra = without_gil(
      [&] { return plan.run(samples_of, offsets, lengths.data(), frames.data(), frames.size()); });
  return nb::make_tuple(to_numpy(spectra.rows), to_numpy(spectra.counts));
}

nb::tuple run_plan(const SpectralPlan& plan, In<float> samples, Ints offsets, Ints lengths, Ints frames) {
  check_offsets(offsets, frames.size(), samples.size());
  return transformed(
      plan, [&](size_t clip) { return samples.data() + offsets[clip]; }, offsets.data(), lengths, frames);
}

// As `convert` and then `run_plan`, a clip at a time, so that its samples stay in the processor's cache.
nb::tuple run_on_frames(const SpectralPlan& plan, Bytes data, Ints table, int64_t channel,
                        Resamplers resamplers, Ints lengths, Ints frames) {
  const auto clips = checked_clips(data, table, channel, resamplers);
  require(clips.second == frames.size() && channel != kAllChannels, "one track a clip is needed");
  std::vector<int64_t> offsets{0};
  for (size_t i = 0; i < clips.second; ++i) offsets.push_back(offsets[i] + clips.first[i].count);
  Buffer<float> samples;
  auto samples_of = [&](size_t clip) {
    samples = {};  // So that its memory is the next to be used.
    samples = convert_clips(data.data(), clips.first + clip, 1, channel, resamplers.data());
    return samples.data();
  };
  return transformed(plan, samples_of, offsets.data(), lengths, frames);
}

nb::object spread(In<float> rows, size_t width, Ints counts, Ints frames, bool transposed) {
  size_t clips = frames.size(), total = 0;
  check_counts(counts, clips);
  check_counts(frames, clips);
  for (size_t i = 0; i < clips; ++i) {
    require(is_within(counts.data()[i], frames.data()[i] > 0, frames.data()[i]), "rows do not fit frames");
    total += counts.data()[i];
  }
  require(is_within(width, 1, kLargestTerm) && total == rows.size() / width, "counts do not fit their rows");
  return to_numpy(without_gil(
      [&] { return spread_frames(rows.data(), width, counts.data(), frames.data(), clips, transposed); }));
}

}  // namespace

void bind_audio(nb::module_& module) {
  module.def("describe_wavs", describe);
  module.def("decode_flacs", unpack);
  module.def("convert_clips", convert);
  module.def("spread_frames", spread);
  nb::class_<Resampler>(module, "Resampler").def("__init__", make_resampler);
  nb::class_<SpectralPlan>(module, "SpectralPlan")
      .def("__init__", make_plan)
      .def("run", run_plan)
      .def("run_on_frames", run_on_frames);
}

}  // namespace feedline
