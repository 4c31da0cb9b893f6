#include "elements.hpp"

#include <algorithm>
#include <cmath>

#include "atom.h"
#include "input.h"
#include "refusal.hpp"
#include "variable.h"

namespace freshet_lammps {
namespace {

struct Element {
  const char* symbol;
  double mass;
};

constexpr Element kElements[] = {
    {"X", 0},       {"H", 1.01},    {"He", 4.00},   {"Li", 6.94},   {"Be", 9.01},   {"B", 10.81},   {"C", 12.01},
    {"N", 14.01},   {"O", 16.00},   {"F", 19.00},   {"Ne", 20.18},  {"Na", 22.99},  {"Mg", 24.30},  {"Al", 26.98},
    {"Si", 28.09},  {"P", 30.97},   {"S", 32.06},   {"Cl", 35.45},  {"Ar", 39.95},  {"K", 39.10},   {"Ca", 40.08},
    {"Sc", 44.96},  {"Ti", 47.87},  {"V", 50.94},   {"Cr", 52.00},  {"Mn", 54.94},  {"Fe", 55.84},  {"Co", 58.93},
    {"Ni", 58.69},  {"Cu", 63.55},  {"Zn", 65.38},  {"Ga", 69.72},  {"Ge", 72.63},  {"As", 74.92},  {"Se", 78.97},
    {"Br", 79.90},  {"Kr", 83.80},  {"Rb", 85.47},  {"Sr", 87.62},  {"Y", 88.91},   {"Zr", 91.22},  {"Nb", 92.91},
    {"Mo", 95.95},  {"Tc", 97.91},  {"Ru", 101.07}, {"Rh", 102.91}, {"Pd", 106.42}, {"Ag", 107.87}, {"Cd", 112.41},
    {"In", 114.82}, {"Sn", 118.71}, {"Sb", 121.76}, {"Te", 127.60}, {"I", 126.90},  {"Xe", 131.29}, {"Cs", 132.91},
    {"Ba", 137.33}, {"La", 138.91}, {"Ce", 140.12}, {"Pr", 140.91}, {"Nd", 144.24}, {"Pm", 144.91}, {"Sm", 150.36},
    {"Eu", 151.96}, {"Gd", 157.25}, {"Tb", 158.93}, {"Dy", 162.50}, {"Ho", 164.93}, {"Er", 167.26}, {"Tm", 168.93},
    {"Yb", 173.05}, {"Lu", 174.97}, {"Hf", 178.49}, {"Ta", 180.95}, {"W", 183.84},  {"Re", 186.21}, {"Os", 190.23},
    {"Ir", 192.22}, {"Pt", 195.08}, {"Au", 196.97}, {"Hg", 200.59}, {"Tl", 204.38}, {"Pb", 207.20}, {"Bi", 208.98},
    {"Po", 208.98}, {"At", 209.99}, {"Rn", 222.02}, {"Fr", 223.02}, {"Ra", 226.03}, {"Ac", 227.03}, {"Th", 232.04},
    {"Pa", 231.04}, {"U", 238.03},  {"Np", 237.05}, {"Pu", 244.06}, {"Am", 243.06}, {"Cm", 247.07}, {"Bk", 247.07},
    {"Cf", 251.08}, {"Es", 252.08}, {"Fm", 257.10}, {"Md", 258.10}, {"No", 259.10}, {"Lr", 262.11}, {"Rf", 267.12},
    {"Db", 268.13}, {"Sg", 271.13}, {"Bh", 270.13}, {"Hs", 269.13}, {"Mt", 278.16}, {"Ds", 281.17}, {"Rg", 281.17},
    {"Cn", 285.18}, {"Nh", 286.18}, {"Fl", 289.19}, {"Mc", 289.19}, {"Lv", 293.20}, {"Ts", 293.21}, {"Og", 294.21}};

// Isotopes, tritium among them, lie within these bounds of the standard mass.
bool could_be_isotope(double mass, double standard) { return std::abs(mass - standard) < 2.1 + 0.05 * standard; }

bool is_standard(double mass, int32_t number) {
  return number != FRESHET_NO_ATOM && std::abs(mass - kElements[number].mass) < 0.05;
}

// For each type from 1, its label if that is an element or NULL. LAMMPS's installed headers lack its map of labels, so
// this asks as a deck would.
std::vector<std::string> element_labels(LAMMPS_NS::LAMMPS& lammps) {
  std::vector<std::string> labels(lammps.atom->ntypes + 1);
  if (!lammps.atom->labelmapflag) return labels;
  const auto look_up = [&](const char* symbol) {
    const auto ask = [&](const char* function) {
      return lammps.input->variable->compute_equal(text(function, "(atom,", symbol, ")"));
    };
    if (ask("is_typelabel") != 0) labels.at(size_t(ask("label2type"))) = symbol;
  };
  for (size_t number = 1; number < std::size(kElements); ++number) look_up(kElements[number].symbol);
  look_up("NULL");
  return labels;
}

}  // namespace

std::vector<std::string> symbols_from_labels(LAMMPS_NS::LAMMPS& lammps) {
  const std::vector<std::string> labels = element_labels(lammps);
  for (size_t type = 1; type < labels.size(); ++type) {
    if (!labels[type].empty()) continue;
    refuse("pair_coeff lists no elements, and atom type ", type, " has no label that is an element's symbol. List one ",
           "for each of the ", labels.size() - 1, " atom types after the model, in the order of the types.");
  }
  return {labels.begin() + 1, labels.end()};
}

TypeElements parse_elements(const std::vector<std::string>& symbols, const freshet_model* model,
                            const std::string& name) {
  const int32_t* known;
  const int32_t count = freshet_model_elements(model, &known);
  TypeElements elements{FRESHET_NO_ATOM};
  for (const std::string& symbol : symbols) {
    const int32_t* found = std::find_if(known, known + count, [&](int32_t z) { return symbol == kElements[z].symbol; });
    if (found == known + count && symbol != "NULL") {
      std::string list;
      for (int32_t i = 0; i < count; ++i) list += text(i ? ", " : "", kElements[known[i]].symbol);
      refuse("pair_coeff gives atom type ", elements.size(), " the element '", symbol, "', which ", name,
             " lacks. It has ", list, ". Correct the name, or use a model that covers this element.");
    }
    elements.push_back(symbol == "NULL" ? FRESHET_NO_ATOM : *found);
  }
  if (*std::max_element(elements.begin(), elements.end()) == FRESHET_NO_ATOM) {
    refuse("pair_coeff makes every atom type NULL. Give at least one an element.");
  }
  return elements;
}

std::vector<std::string> mass_warnings(const TypeElements& elements, const double* type_masses) {
  std::vector<std::string> doubts;
  for (size_t type = 1; type < elements.size(); ++type) {
    const double mass = type_masses[type];
    if (elements[type] == FRESHET_NO_ATOM || is_standard(mass, elements[type])) continue;
    const Element& element = kElements[elements[type]];
    const bool of_another =
        std::any_of(elements.begin(), elements.end(), [&](int32_t z) { return is_standard(mass, z); });
    if (could_be_isotope(mass, element.mass) && !of_another) continue;
    doubts.push_back(text("Atom type ", type, " has the mass ", mass, ", but pair_coeff makes it ", element.symbol,
                          ", whose mass is ", element.mass, ". Check the order of the elements."));
  }
  return doubts;
}

std::vector<std::string> label_warnings(const TypeElements& elements, LAMMPS_NS::LAMMPS& lammps) {
  const std::vector<std::string> labels = element_labels(lammps);
  std::vector<std::string> doubts;
  for (size_t type = 1; type < elements.size(); ++type) {
    if (elements[type] == FRESHET_NO_ATOM) continue;
    const char* symbol = kElements[elements[type]].symbol;
    if (labels[type].empty() || labels[type] == symbol) continue;
    doubts.push_back(text("Atom type ", type, " has the label ", labels[type], ", but pair_coeff makes it ", symbol,
                          ". Check the order of the elements, or list none to use the labels."));
  }
  return doubts;
}

}  // namespace freshet_lammps
