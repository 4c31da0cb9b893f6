#include "committee.hpp"

#include <algorithm>
#include <cmath>

#include "model_source.hpp"
#include "pointers.h"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

Model parse_model(const std::string& source, const SharedModel& content) {
  freshet_model* loaded;
  if (content.load(&loaded) != FRESHET_OK) refuse(source, ": ", freshet_error());
  Model model(loaded);
  if (freshet_model_reads_state(loaded)) {
    refuse(source, ": The model depends on the total charge and spin. State them with ",
           "`freshet convert MODEL --charge Q --spin S -o fixed.freshet`, and use that file.");
  }
  return model;
}

DispersionTerm take_dispersion(const std::vector<std::string>& sources, const std::vector<Model>& members) {
  DispersionTerm common;
  for (size_t m = 0; m < members.size(); ++m) {
    freshet_dispersion* taken;
    if (freshet_model_take_dispersion(members[m].get(), &taken) != FRESHET_OK) refuse(freshet_error());
    DispersionTerm own(taken);
    if (m == 0) {
      common = std::move(own);
    } else if (common && own ? !freshet_dispersion_equal(common.get(), taken) : common || own) {
      refuse(sources[0], " and ", sources[m], " do not hold the same dispersion. Convert all of a committee's models ",
             "with the same --dispersion and --xc.");
    }
  }
  return common;
}

}  // namespace

bool Committee::load(const std::vector<std::string>& sources, const ModelSettings& settings, LAMMPS& lammps,
                     std::vector<std::string>& warnings) {
  const Ranks ranks(lammps.comm);
  std::vector<SharedModel> contents;
  std::vector<size_t> hashes;
  for (const std::string& source : sources) {
    ModelPath file;
    ranks.from_first([&] {
      const std::string found = utils::get_potential_file_path(source);
      std::string remarks;
      file = find_model(found.empty() ? source : found, settings, remarks);
      utils::logmesg(&lammps, remarks);
      return "";
    });
    contents.emplace_back(ranks, file.path);
    const size_t hash = contents.back().hash();
    if (const auto twin = std::find(hashes.begin(), hashes.end(), hash); twin != hashes.end()) {
      warnings.push_back(text(sources[twin - hashes.begin()], " and ", source, " are the same model, which makes ",
                              "the committee's deviation too small."));
    }
    hashes.push_back(hash);
  }
  const bool changed = hashes != hashes_;
  if (changed) {
    std::vector<Model> members;
    DispersionTerm dispersion;
    ranks.all_or_none([&] {
      for (size_t m = 0; m < sources.size(); ++m) members.push_back(parse_model(sources[m], contents[m]));
      dispersion = take_dispersion(sources, members);
    });
    members_ = std::move(members);
    dispersion_ = std::move(dispersion);
    hashes_ = hashes;
  }
  sources_ = sources;
  return changed;
}

double Committee::cutoff() const {
  double longest = 0;
  for (const Model& member : members_) longest = std::max(longest, freshet_model_cutoff(member.get()));
  return longest;
}

bool Committee::unit_is_assumed() const {
  return std::any_of(members_.begin(), members_.end(),
                     [](const Model& member) { return freshet_model_unit_is_assumed(member.get()); });
}

bool Committee::is_long_range() const {
  return std::any_of(members_.begin(), members_.end(),
                     [](const Model& member) { return freshet_model_is_long_range(member.get()); });
}

double Committee::float32_length() const {
  double length = INFINITY;
  for (const Model& member : members_) length = std::min(length, freshet_model_float32_length(member.get()));
  return length;
}

TypeElements Committee::elements_of(const std::vector<std::string>& symbols) const {
  TypeElements elements;
  for (size_t m = 0; m < size(); ++m) {
    elements = parse_elements(symbols, members_[m].get(), size() > 1 ? sources_[m] : "the model");
  }
  return elements;
}

}  // namespace freshet_lammps
