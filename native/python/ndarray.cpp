#include "ndarray.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "buffer.h"

namespace feedline {
namespace {

// In the order of Dtype.
constexpr int kTypeNumbers[] = {NPY_UINT8, NPY_INT32, NPY_INT64, NPY_UINT64, NPY_FLOAT32, NPY_FLOAT64};

PyArray_Descr* new_descriptor(Dtype dtype) {
  return dtype == Dtype::kAny ? nullptr : PyArray_DescrFromType(kTypeNumbers[static_cast<int>(dtype)]);
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

bool fits(nb::handle given, Dtype dtype) {
  if (!PyArray_Check(given.ptr()) || !PyArray_IS_C_CONTIGUOUS(as_array(given))) return false;
  return dtype == Dtype::kAny || (PyArray_TYPE(as_array(given)) == kTypeNumbers[static_cast<int>(dtype)] &&
                                  PyArray_ISBEHAVED_RO(as_array(given)));
}

// It takes over the reference to the descriptor.
nb::object array_over(void* data, PyArray_Descr* descriptor, const intptr_t* shape, size_t ndim,
                      bool is_writable, nb::object owner) {
  nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptor, ndim, shape, nullptr, data,
                                                    is_writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!array || PyArray_SetBaseObject(as_array(array), owner.release().ptr())) throw nb::python_error();
  return array;
}

nb::object owner_of(void* memory) {
  auto recycle = [](PyObject* capsule) { release(PyCapsule_GetPointer(capsule, nullptr)); };
  if (PyObject* capsule = PyCapsule_New(memory, nullptr, recycle)) return nb::steal(capsule);
  release(memory);
  throw nb::python_error();
}

PyArray_Descr* new_descriptor_of(nb::handle array) {
  Py_INCREF(PyArray_DESCR(as_array(array)));
  return PyArray_DESCR(as_array(array));
}

}  // namespace

bool AnyArray::take(nb::handle given, Dtype dtype, bool converts, bool must_be_writable) noexcept {
  if (fits(given, dtype)) {
    array_ = nb::borrow(given);
  } else if (converts && (PyArray_Check(given.ptr()) || PyMemoryView_Check(given.ptr()))) {
    constexpr int kHow = NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST;
    array_ = nb::steal(PyArray_FromAny(given.ptr(), new_descriptor(dtype), 0, 0, kHow, nullptr));
    if (!array_) PyErr_Clear();
  }
  if (!array_) return false;
  PyArrayObject* array = as_array(array_);
  bytes_ = reinterpret_cast<uint8_t*>(PyArray_BYTES(array));
  shape_ = PyArray_DIMS(array);
  ndim_ = PyArray_NDIM(array);
  size_ = PyArray_SIZE(array);
  itemsize_ = PyArray_ITEMSIZE(array);
  return !must_be_writable || PyArray_ISWRITEABLE(array);
}

bool AnyArray::holds_objects() const { return PyDataType_REFCHK(PyArray_DESCR(as_array(array_))); }

nb::object AnyArray::view(size_t first, const intptr_t* shape, size_t ndim) const {
  return array_over(bytes_ + first * itemsize_, new_descriptor_of(array_), shape, ndim,
                    PyArray_ISWRITEABLE(as_array(array_)), array_);
}

nb::object AnyArray::like(void* memory, const intptr_t* shape, size_t ndim) const {
  nb::object owner = owner_of(memory);
  return array_over(memory, new_descriptor_of(array_), shape, ndim, true, std::move(owner));
}

nb::object owning_array(void* memory, const intptr_t* shape, size_t ndim, Dtype dtype) {
  nb::object owner = owner_of(memory);
  return array_over(memory, new_descriptor(dtype), shape, ndim, true, std::move(owner));
}

std::pair<nb::object, PyObject**> new_object_array(size_t size) {
  const intptr_t shape = size;
  nb::object array = nb::steal(PyArray_SimpleNew(1, &shape, NPY_OBJECT));
  if (!array) throw nb::python_error();
  return {array, static_cast<PyObject**>(PyArray_DATA(as_array(array)))};
}

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

}  // namespace feedline
