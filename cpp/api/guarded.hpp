// Where exceptions stop, and become a status of the C API.
#pragma once

#include "support/error.hpp"

namespace freshet {

inline thread_local std::string latest_error, latest_model_fault;

template <class Action>
freshet_status guarded(Action action) noexcept {
  try {
    try {
      latest_model_fault.clear();
      action();
      return FRESHET_OK;
    } catch (const Error& error) {
      latest_error = error.what();
      latest_model_fault = error.model_fault;
      return error.status;
    } catch (const std::bad_alloc&) {
      latest_error = "Out of memory. Free some on this device, or use one with more.";
      return FRESHET_OUT_OF_MEMORY;
    } catch (const std::exception& error) {
      latest_error = text("Freshet has a fault; please report it: ", error.what());
      return FRESHET_INTERNAL_ERROR;
    }
  } catch (...) {
    latest_error = "Out of memory.";
    return FRESHET_OUT_OF_MEMORY;
  }
}

}  // namespace freshet
