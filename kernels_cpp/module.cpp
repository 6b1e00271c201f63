// The one source of the CPU kernels. setup.py builds it once for each instruction set, as the module MODULE.
//
// A kernel for numbers is exported with their dtype after its name, as in `viterbi_float32`.
#include <Python.h>

#include <deque>
#include <string>

#include "arpa.h"
#include "beam_search.h"
#include "binding.h"
#include "convert.h"
#include "crf_backward.h"
#include "crf_forward.h"
#include "ctc_align.h"
#include "ctc_sums.h"
#include "groups.h"
#include "gru_cell.h"
#include "hmm_emissions.h"
#include "hmm_few_states.h"
#include "linear_scan.h"
#include "lstm_cell.h"
#include "pooling.h"
#include "processor.h"
#include "pruning.h"
#include "rnn_backward.h"
#include "rnn_forward.h"
#include "rows.h"
#include "segment_diff.h"
#include "segment_flags.h"
#include "segment_nan.h"
#include "segment_rolling.h"
#include "segment_select.h"
#include "segment_softmax.h"
#include "segment_sort.h"
#include "segment_times.h"
#include "segment_variance.h"
#include "viterbi.h"
#include "viterbi_lanes.h"
#include "viterbi_nbest.h"

namespace {

// Python keeps pointers into these.
struct Exports {
  std::deque<std::string> names;
  std::vector<PyMethodDef> methods;
};
// A pointer, because a global's constructor would run this build's instructions before the processor is checked.
Exports* exports = nullptr;

template <auto FUNCTION> void add(std::string name) {
  const auto erased = reinterpret_cast<void (*)()>(exported<FUNCTION>);
  const char* kept_name = exports->names.emplace_back(name).c_str();
  exports->methods.push_back({kept_name, reinterpret_cast<PyCFunction>(erased), METH_FASTCALL, nullptr});
}

template <class Cell, class T> void add_cell(std::string cell, std::string dtype) {
  add<rnn_pack<Cell, T>>(cell + "_pack_" + dtype);
  add<rnn_run_packed<Cell, T>>(cell + "_run_packed_" + dtype);
  add<rnn_forward<Cell, T>>(cell + "_forward_" + dtype);
  add<rnn_backward<Cell, T>>(cell + "_backward_" + dtype);
}

template <class T> void add_extremes(std::string dtype) {
  add<segment_extreme<Min<T>, T>>("min_" + dtype);
  add<segment_extreme<Max<T>, T>>("max_" + dtype);
  add<segment_position<Min<T>, T>>("argmin_" + dtype);
  add<segment_position<Max<T>, T>>("argmax_" + dtype);
  add<segment_scan<Min<T>, T>>("cummin_" + dtype);
  add<segment_scan<Max<T>, T>>("cummax_" + dtype);
  add<segment_rolling<Min<T>, false, T>>("rolling_min_" + dtype);
  add<segment_rolling<Max<T>, false, T>>("rolling_max_" + dtype);
  add<segment_sort<false, T>>("sort_" + dtype);
  add<segment_sort<true, T>>("argsort_" + dtype);
  add<segment_select<T>>("select_" + dtype);
}

template <class T> void add_arithmetic(std::string dtype) {
  add<segment_sum<false, T>>("sum_" + dtype);
  add<segment_product<T>>("prod_" + dtype);
  add<segment_scan<Sum<T>, T>>("cumsum_" + dtype);
  add<segment_scan<Product<T>, T>>("cumprod_" + dtype);
  add<segment_rolling<Sum<T>, false, T>>("rolling_sum_" + dtype);
}

template <class T> void add_pooling(std::string dtype) {
  add<extremes_and_positions<Min<T>, T>>("min_and_position_" + dtype);
  add<extremes_and_positions<Max<T>, T>>("max_and_position_" + dtype);
  add<sum_gradient<false, T>>("sum_gradient_" + dtype);
  add<sum_gradient<true, T>>("mean_gradient_" + dtype);
  add<extreme_gradient<T>>("extreme_gradient_" + dtype);
  add<product_gradient<T>>("prod_gradient_" + dtype);
  add<logsumexp_gradient<T>>("logsumexp_gradient_" + dtype);
  add<softmax_gradient<T>>("softmax_gradient_" + dtype);
}

template <class T> void add_floats(std::string dtype) {
  add_cell<GruCell, T>("gru", dtype);
  add_cell<LstmCell, T>("lstm", dtype);
  add<viterbi<T>>("viterbi_" + dtype);
  add<viterbi_lanes<T>>("viterbi_lanes_" + dtype);
  add<most_lane_tags<T>>("viterbi_lanes_most_tags_" + dtype);
  add<viterbi_nbest<T>>("viterbi_nbest_" + dtype);
  add<crf_forward<T>>("crf_forward_" + dtype);
  add<crf_backward<T>>("crf_backward_" + dtype);
  add<ctc_forward<T>>("ctc_forward_" + dtype);
  add<ctc_backward<T>>("ctc_backward_" + dtype);
  add<ctc_align<T>>("ctc_align_" + dtype);
  add<count_survivors<T>>("count_survivors_" + dtype);
  add<gather_survivors<T>>("gather_survivors_" + dtype);
  add<linear_scan<T>>("linear_scan_" + dtype);
  add_pooling<T>(dtype);
  add_extremes<T>(dtype);
  add_arithmetic<T>(dtype);
  add<segment_normalise<Normalised::LOGSUMEXP, T>>("logsumexp_" + dtype);
  add<segment_normalise<Normalised::SOFTMAX, T>>("softmax_" + dtype);
  add<segment_normalise<Normalised::LOG_SOFTMAX, T>>("log_softmax_" + dtype);
  add<segment_sum<true, T>>("mean_" + dtype);
  add<segment_diff<T, minus<T>>>("diff_" + dtype);
  add<segment_variance<T>>("var_" + dtype);
  add<segment_rolling<Sum<T>, true, T>>("rolling_mean_" + dtype);
  add<segment_skip_nan<NanSum<T, false>, T>>("nansum_" + dtype);
  add<segment_skip_nan<NanSum<T, true>, T>>("nanmean_" + dtype);
  add<segment_skip_nan<NanExtreme<T, false>, T>>("nanmin_" + dtype);
  add<segment_skip_nan<NanExtreme<T, true>, T>>("nanmax_" + dtype);
}

template <class Half> void add_half(std::string dtype) {
  add<convert<uint16_t, float, Half::widened>>(dtype + "_to_float32");
  add<convert<float, uint16_t, Half::narrowed>>("float32_to_" + dtype);
}

template <class T> void add_integers(std::string dtype) {
  using Unsigned = std::make_unsigned_t<T>;
  add<segment_diff<Unsigned, minus<Unsigned>>>("diff_u" + dtype);
  add<convert<Unsigned, double, cast_of<Unsigned, double>>>("u" + dtype + "_to_float64");
  add<convert<T, double, cast_of<T, double>>>(dtype + "_to_float64");
  if constexpr (sizeof(T) < sizeof(Index)) add<convert<T, Index, cast_of<T, Index>>>(dtype + "_to_int64");
}

void add_decoding() {
  add<make_vocabulary>("make_vocabulary");
  add<parse_ngrams>("parse_ngrams");
  add<find_ngrams>("find_ngrams");
  add<sort_ngrams>("sort_ngrams");
  add<make_lexicon>("make_lexicon");
  add<make_hotwords>("make_hotwords");
  add<search_batch>("search_batch");
  add<continue_beam>("continue_beam");
  add<best_text>("best_text");
}

void add_hmm() {
  add<expect_few_states>("expect_few_states");
  add<normal_densities>("normal_densities");
  add<normal_moments>("normal_moments");
  add<count_symbols>("count_symbols");
}

void add_all() {
  exports = new Exports;
  add_floats<float>("float32");
  add_floats<double>("float64");
  add_extremes<int32_t>("int32");
  add_extremes<int64_t>("int64");
  add_arithmetic<int64_t>("int64");
  add<rnn_quantize<GruCell>>("gru_quantize");
  add<rnn_quantize<LstmCell>>("lstm_quantize");
  add_half<Float16>("float16");
  add_half<BFloat16>("bfloat16");
  add_integers<int8_t>("int8");
  add_integers<int16_t>("int16");
  add_integers<int32_t>("int32");
  add_integers<int64_t>("int64");
  add<convert<uint8_t, Index, truth_of<Index>>>("bool_to_int64");
  add<convert<uint8_t, double, truth_of<double>>>("bool_to_float64");
  add<segment_diff<uint8_t, flags_differ>>("diff_bool");
  add<segment_diff<Index, time_between>>("diff_times");
  add<add_times>("add_times");
  add<segment_flags<true>>("any_bool");
  add<segment_flags<false>>("all_bool");
  add<copy_rows<false>>("gather");
  add<copy_rows<true>>("scatter");
  add<copy_steps<false>>("to_time_major");
  add<copy_steps<true>>("from_time_major");
  add<pad_rows>("pad");
  add<unpad_rows>("unpad");
  add<repeat_rows>("repeat");
  add<roll_rows>("roll");
  add<group_rows>("group_rows");
  add_decoding();
  add_hmm();
  add<Crew::borrow>("borrow_team");
  add<use_allocator>("use_allocator");
  add<widest_vector>("widest_vector");
  add<has_vnni>("has_vnni");
  exports->methods.push_back({});
}

PyObject* create_module() {
  if (!exports) {
    add_all();
    Caller::find_main_thread();
  }
  PyMethodDef* methods = exports->methods.data();
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "cuseq's CPU kernels", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddStringConstant(module, "instructions", INSTRUCTIONS)) Py_CLEAR(module);
  return module;
}

}  // namespace

#define JOINED(a, b) a##b
#define INITIALISER(name) JOINED(PyInit_, name)

// Tools such as pydoc import every module of a package, including builds that this processor cannot run.
extern "C" Py_EXPORTED_SYMBOL ON_ANY_PROCESSOR PyObject* INITIALISER(MODULE)() {
  if (processor_runs_this_build()) return create_module();
  PyErr_SetString(PyExc_ImportError, "this build of cuseq's kernels needs " INSTRUCTIONS ", which this CPU lacks");
  return nullptr;
}
