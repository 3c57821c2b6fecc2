#include "convert.h"
#include "spectral.h"
#include "wav.h"

namespace feedline {
namespace {

nb::tuple decode(Bytes data, Ints starts, Ints ends, bool mono) {
  Spans files = checked_spans(data, starts, ends);
  DecodedWavs wavs = without_gil([&] { return decode_wavs(files, mono); });
  return nb::make_tuple(to_numpy(wavs.samples), to_numpy_as<int64_t>(wavs.infos));
}

void make_plan(SpectralPlan* plan, In<float> window, size_t fft_size, size_t hop, size_t lead,
               In<float> filters) {
  size_t bins = fft_size / 2 + 1;
  require(window.size() && window.size() <= fft_size && filters.size() % bins == 0,
          "sizes do not fit the FFT");
  new (plan) SpectralPlan({window.data(), window.data() + window.size()}, fft_size, hop, lead, filters.data(),
                          filters.size() / bins);
}

nb::object run_plan(const SpectralPlan& plan, In<float> samples, Ints offsets, Ints frames) {
  size_t clips = frames.size();
  check_offsets(offsets, clips, samples.size());
  require(std::all_of(frames.data(), frames.data() + clips, [](int64_t n) { return n >= 0; }),
          "negative count");
  return to_numpy(
      without_gil([&] { return plan.run(samples.data(), offsets.data(), frames.data(), clips); }));
}

}  // namespace

void bind_audio(nb::module_& module) {
  module.def("decode_wavs", decode);
  nb::class_<SpectralPlan>(module, "SpectralPlan").def("__init__", make_plan).def("run", run_plan);
}

}  // namespace feedline
