#pragma once

#include <sstream>
#include <vector>

#include "folders.hpp"
#include "freshet.h"

namespace freshet_lammps {

// Those of these files that pip has installed on PYTHONPATH or beside Freshet, in the order that Python has.
class FilesInWheels {
 public:
  explicit FilesInWheels(std::initializer_list<const char*> names) {
    std::vector<std::string> sites;
    std::istringstream python_path(environment("PYTHONPATH"));
    for (std::string site; std::getline(python_path, site, ':');) sites.push_back(site);
    sites.push_back(library_folder(freshet_error) + "/..");
    for (const char* name : names) {
      for (const std::string& site : sites) {
        if (const std::string path = site + "/" + name; access(path.c_str(), R_OK) == 0) paths_.push_back(path);
      }
    }
    for (const std::string& path : paths_) list_.push_back(path.c_str());
    list_.push_back(nullptr);
  }
  FilesInWheels(const FilesInWheels&) = delete;
  FilesInWheels& operator=(const FilesInWheels&) = delete;

  // Ends with a null, as the C API wants it.
  const char* const* list() const { return list_.data(); }

 private:
  std::vector<std::string> paths_;
  std::vector<const char*> list_;
};

}  // namespace freshet_lammps
