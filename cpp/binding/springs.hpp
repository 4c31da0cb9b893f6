#pragma once

#include "calls.hpp"

namespace freshet::binding {

// Null for None, and then `rows` is 0.
inline const double* checked_rows(const std::optional<Array<double>>& array, py::ssize_t columns, const char* name,
                                  py::ssize_t& rows) {
  rows = array ? array->size() / columns : 0;
  return checked_data(array, {rows, columns}, name);
}

// A row has the fields of a freshet_spring.
inline std::vector<freshet_spring> springs_of(const std::optional<Array<double>>& array) {
  std::vector<freshet_spring> springs;
  py::ssize_t rows;
  for (const double* row = checked_rows(array, 7, "springs", rows); rows-- > 0; row += 7) {
    springs.push_back({int32_t(row[0]), int32_t(row[1]), row[2], row[3], {row[4], row[5], row[6]}});
  }
  return springs;
}

}  // namespace freshet::binding
