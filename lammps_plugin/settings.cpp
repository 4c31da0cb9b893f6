#include "settings.hpp"

#include <algorithm>
#include <cctype>

#include "refusal.hpp"

namespace freshet_lammps {
namespace {

constexpr int kMostThreads = 4096;

void parse_device(const std::string& value, EngineSettings& settings) {
  settings.gpu = value.rfind("cuda:", 0) == 0 ? whole_number(value.substr(5)) : std::nullopt;
  if (value == "auto") {
    settings.device = Device::kAuto;
  } else if (value == "cpu") {
    settings.device = Device::kCpu;
  } else if (value == "cuda" || settings.gpu) {
    settings.device = Device::kCuda;
  } else {
    refuse("device must be auto, cpu, cuda or cuda:N, not '", value, "'.");
  }
}

Dtype parse_dtype(const std::string& value) {
  if (value == "auto") return Dtype::kAuto;
  if (value == "float32") return Dtype::kFloat32;
  if (value == "float64") return Dtype::kFloat64;
  refuse("dtype must be auto, float32 or float64, not '", value, "'.");
}

std::string parse_dispersion(const std::string& value) {
  std::string lower = value;
  for (char& letter : lower) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  if (lower != "d3bj" && lower != "d3zero") refuse("dispersion must be d3bj or d3zero, not '", value, "'.");
  return lower;
}

}  // namespace

std::vector<std::string> ModelSettings::options() const {
  std::vector<std::string> words;
  if (head) words.push_back("--head=" + *head);
  if (dispersion) words.push_back("--dispersion=" + *dispersion);
  if (xc) words.push_back("--xc=" + *xc);
  return words;
}

std::optional<int> whole_number(const std::string& word) {
  if (word.empty() || word.size() > 9 || word.find_first_not_of("0123456789") != word.npos) return std::nullopt;
  return std::stoi(word);
}

Settings parse_settings(const std::vector<std::string>& words) {
  Settings settings;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& keyword = words[i];
    const auto take_value = [&] {
      if (++i == words.size()) refuse("The keyword ", keyword, " needs a value after it.");
      return words[i];
    };
    if (keyword == "device") {
      parse_device(take_value(), settings.engine);
    } else if (keyword == "dtype") {
      settings.dtype = parse_dtype(take_value());
    } else if (keyword == "head") {
      settings.model.head = take_value();
    } else if (keyword == "dispersion") {
      settings.model.dispersion = parse_dispersion(take_value());
    } else if (keyword == "xc") {
      settings.model.xc = take_value();
    } else if (keyword == "threads") {
      const std::string value = take_value();
      const int threads = whole_number(value).value_or(0);
      if (threads < 1 || threads > kMostThreads) {
        refuse("threads must be a whole number from 1 to ", kMostThreads, ", not '", value, "'.");
      }
      settings.engine.threads = threads;
    } else if (keyword != "no_domain_decomposition") {  // a hint for pair_style mace that changes no result
      refuse("There is no keyword '", keyword,
             "'. The keywords are device, dtype, head, dispersion, xc and threads; the model belongs in pair_coeff.");
    }
  }
  if (settings.model.dispersion && !settings.model.xc) {
    refuse("dispersion needs xc, the functional of the model's training. Add it, as in `dispersion d3bj xc pbe`.");
  }
  if (settings.model.xc && !settings.model.dispersion) {
    refuse("xc only chooses the parameters of a dispersion. Add `dispersion d3bj`, or leave xc out.");
  }
  return settings;
}

Coefficients parse_coefficients(const std::vector<std::string>& words, int types) {
  const auto is_all = [&](const std::string& word) { return word == "*" || word == text("1*", types); };
  if (words.size() < 3 || !is_all(words[0]) || !is_all(words[1])) {
    refuse("Write `pair_coeff * * MODEL` and then an element for each atom type.");
  }
  if (whole_number(words[2]) && words.size() > 3 && int(words.size()) - 3 != types) {
    refuse("This pair_coeff line is for e3gnn/parallel. Replace the count and the parallel files with SevenNet's ",
           "checkpoint or serial export, which Freshet runs on any number of ranks.");
  }
  // The spelling decides, so that a misspelt or surplus element is not reported as a missing file.
  const auto is_model = [](const std::string& word) { return word.find_first_of("./-") != word.npos; };
  const auto first_symbol = std::find_if_not(words.begin() + 3, words.end(), is_model);
  const Coefficients parts{{words.begin() + 2, first_symbol}, {first_symbol, words.end()}};
  if (parts.symbols.empty() || int(parts.symbols.size()) == types) return parts;
  refuse("pair_coeff needs one element for each of the ", types, " atom types, but has ", parts.symbols.size(),
         ". List them after the model, in the order of the types.",
         int(parts.symbols.size()) > types
             ? text(" If '", *first_symbol, "' is a committee's model, write ./", *first_symbol, ".")
             : "");
}

}  // namespace freshet_lammps
