// Arrays, errors and the GIL on the way between Python and the C API.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <optional>

#include "freshet.h"

namespace py = pybind11;

namespace freshet::binding {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Clock = std::chrono::steady_clock;

constexpr auto kSignalPeriod = std::chrono::milliseconds(50);

inline py::object exception_class(freshet_status status) {
  const auto own = [](const char* name) -> py::object { return py::module_::import("freshet.errors").attr(name); };
  switch (status) {
    case FRESHET_BAD_ARGUMENT:
      return py::reinterpret_borrow<py::object>(PyExc_ValueError);
    case FRESHET_OUT_OF_MEMORY:
      return py::reinterpret_borrow<py::object>(PyExc_MemoryError);
    case FRESHET_BAD_MODEL:
      return own("ModelError");
    case FRESHET_BAD_STRUCTURE:
      return own("StructureError");
    case FRESHET_BAD_DEVICE:
      return own("DeviceError");
    default:
      return own("FreshetError");
  }
}

inline void raise_failure(freshet_status status) {
  if (status == FRESHET_OK) return;
  // After an interrupt, the signal handler's exception is already set.
  if (status != FRESHET_INTERRUPTED) {
    // Both are read before any Python code runs, which might call the core again.
    const py::bytes message(freshet_error());
    const py::object fault = freshet_model_fault() ? py::object(py::bytes(freshet_model_fault())) : py::none();
    const auto decoded = [](const py::object& bytes) { return bytes.attr("decode")("utf-8", "replace"); };
    const py::object kind = exception_class(status), error = kind(decoded(message));
    if (!fault.is_none()) error.attr("fault") = decoded(fault);
    PyErr_SetObject(kind.ptr(), error.ptr());
  }
  throw py::error_already_set();
}

// Runs a call of the C API without the GIL, and raises its failure.
template <class Call>
void call_core(Call call) {
  freshet_status status;
  {
    const py::gil_scoped_release released;
    status = call();
  }
  raise_failure(status);
}

// Taking the GIL can mean a wait, so handlers run only now and then.
inline int run_signal_handlers(void* next_time) {
  auto& due = *static_cast<Clock::time_point*>(next_time);
  if (Clock::now() < due) return 0;
  const py::gil_scoped_acquire held;
  due = Clock::now() + kSignalPeriod;
  return PyErr_CheckSignals();
}

template <class T>
bool has_shape(const Array<T>& array, std::initializer_list<py::ssize_t> shape) {
  return std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
}

// Null for None.
template <class T>
const T* checked_data(const std::optional<Array<T>>& array, std::initializer_list<py::ssize_t> shape,
                      const char* name) {
  if (array && !has_shape(*array, shape)) throw py::value_error(std::string(name) + " has the wrong shape.");
  return array ? array->data() : nullptr;
}

// Borrows the arrays. `state` is None or a freshet.graph.State.
inline freshet_structure structure_of(const Array<int32_t>& numbers, const Array<double>& positions,
                                      const Array<double>& cell, const Array<bool>& pbc, const py::object& state) {
  const py::ssize_t atoms = numbers.size();
  if (numbers.ndim() != 1 || !has_shape(positions, {atoms, 3}) || cell.size() != 9 || pbc.size() != 3) {
    throw py::value_error("Expected numbers [atoms], positions [atoms, 3], cell [3, 3] and pbc [3].");
  }
  freshet_structure structure{atoms, numbers.data(), positions.data(), {}, {}, !state.is_none(), 0, 0};
  if (structure.has_state) {
    structure.charge = state.attr("charge").cast<std::optional<double>>().value_or(NAN);
    structure.spin = state.attr("spin").cast<std::optional<double>>().value_or(NAN);
  }
  std::memcpy(structure.cell, cell.data(), sizeof structure.cell);
  std::copy_n(pbc.data(), 3, structure.periodic);
  return structure;
}

// A new array, and a copy of `data` if that is given.
inline py::array_t<double> matrix(py::ssize_t rows, py::ssize_t columns, const double* data = nullptr) {
  return py::array_t<double>({rows, columns}, data);
}

}  // namespace freshet::binding
