// Reads Python's own numbers and lists, which NumPy would take several passes over.
#include "convert.h"

namespace feedline {
namespace {

// Whole numbers that fit in 64 bits, or floats, but not both.
struct Numbers {
  Buffer<int64_t> ints;
  Buffer<double> floats;

  // Only exact types, so that no Python code runs and the lists cannot change meanwhile.
  bool add(PyObject* list) {
    for (Py_ssize_t i = 0, size = PyList_Size(list); i < size; ++i) {
      PyObject* item = PyList_GetItem(list, i);
      int overflow = 0;
      if (PyLong_CheckExact(item)) {
        ints.push(PyLong_AsLongLongAndOverflow(item, &overflow));
      } else if (PyFloat_CheckExact(item)) {
        floats.push(PyFloat_AsDouble(item));
      } else {
        return false;
      }
      if (overflow) return false;
    }
    return !ints.size() || !floats.size();
  }
};

nb::object join_lists(nb::list lists) {
  Numbers numbers;
  Buffer<int64_t> lengths;
  for (nb::handle list : lists) {
    if (!PyList_CheckExact(list.ptr()) || !numbers.add(list.ptr())) return nb::none();
    lengths.push(PyList_Size(list.ptr()));
  }
  if (!numbers.ints.size() && !numbers.floats.size()) return nb::none();
  return nb::make_tuple(numbers.ints.size() ? to_numpy(numbers.ints) : to_numpy(numbers.floats),
                        to_numpy(lengths));
}

}  // namespace

void bind_values(nb::module_& module) { module.def("join_lists", join_lists); }

}  // namespace feedline
