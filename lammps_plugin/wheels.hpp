#pragma once

#include <sstream>
#include <vector>

#include "folders.hpp"
#include "freshet.h"

namespace freshet_lammps {

// Those of these files that pip has installed on PYTHONPATH or beside Freshet, in the order that Python has.
inline std::vector<std::string> files_in_wheels(std::initializer_list<const char*> names) {
  std::vector<std::string> sites, found;
  std::istringstream python_path(environment("PYTHONPATH"));
  for (std::string site; std::getline(python_path, site, ':');) sites.push_back(site);
  sites.push_back(library_folder(freshet_error) + "/..");
  for (const char* name : names) {
    for (const std::string& site : sites) {
      if (const std::string path = site + "/" + name; access(path.c_str(), R_OK) == 0) found.push_back(path);
    }
  }
  return found;
}

}  // namespace freshet_lammps
