#include "direct_route.hpp"

#include <algorithm>
#include <map>

#include "folders.hpp"
#include "refusal.hpp"
#include "settings.hpp"
#include "wheels.hpp"

namespace freshet_lammps {
namespace {

HaloSettings parse(std::string line) {
  const std::map<std::string, freshet_route> routes{{"ipc", FRESHET_ROUTE_IPC},
                                                    {"nccl", FRESHET_ROUTE_NCCL},
                                                    {"shared-memory", FRESHET_ROUTE_SHARED_MEMORY},
                                                    {"lammps", FRESHET_ROUTE_CALLBACK}};
  HaloSettings settings;
  std::replace(line.begin(), line.end(), ',', ' ');
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    const std::string name = word.substr(0, word.find('='));
    const int number = name == word ? 0 : whole_number(word.substr(name.size() + 1)).value_or(0);
    if (routes.count(word) && settings.route == FRESHET_ROUTE_BEST) {
      settings.route = routes.at(word);
    } else if (word == "overlap" || word == "no-overlap") {
      settings.overlap = word == "overlap" ? FRESHET_OVERLAP_ALWAYS : FRESHET_OVERLAP_NEVER;
    } else if (word == "images") {
      settings.sends_images = true;
    } else if (number > 0 && (name == "timeout" || name == "ranks-a-node")) {
      (name == "timeout" ? settings.timeout : settings.ranks_a_node) = number;
    } else {
      refuse(HaloSettings::kVariable, " can't have '", word,
             "'. Unset it, or give one of ipc, nccl, shared-memory and ",
             "lammps, and any of timeout=SECONDS, overlap, no-overlap, images and ranks-a-node=COUNT, with commas.");
    }
  }
  return settings;
}

}  // namespace

HaloSettings HaloSettings::from_environment(const Ranks& ranks) {
  const std::string line = environment(kVariable);
  if (!ranks.agree_on(line)) refuse("The ranks have different values of ", kVariable, ". Give all the same.");
  return parse(line);
}

DirectRoute::DirectRoute(const Ranks& ranks, const HaloSettings& settings) {
  const FilesInWheels libraries({"nvidia/nccl/lib/libnccl.so.2"});
  const std::string node = text(ranks.me() / std::max(settings.ranks_a_node, 1));

  freshet_halo_options options{};
  options.rank = ranks.me();
  options.ranks = ranks.count();
  options.gather = gather;
  options.context = this;
  options.route = settings.route;
  options.overlap = settings.overlap;
  options.timeout = settings.timeout;
  options.node = settings.ranks_a_node > 0 ? node.c_str() : nullptr;
  options.nccl = libraries.list();
  ranks.all_or_none([&] {
    freshet_halo* halo;
    if (freshet_halo_create(&options, &halo) != FRESHET_OK) refuse(freshet_error());
    halo_.reset(halo);
  });
}

void DirectRoute::connect(const Ranks& ranks, const std::vector<freshet_engine*>& engines,
                          const std::vector<Neighbour>& neighbours) {
  std::vector<freshet_neighbour> views;
  for (const auto& [rank, exports, imports] : neighbours) {
    views.push_back({rank, int64_t(exports.size()), int64_t(imports.size()), exports.data(), imports.data()});
  }
  ranks_ = &ranks;
  const freshet_status status =
      freshet_halo_connect(halo_.get(), engines.data(), int32_t(engines.size()), views.data(), int32_t(views.size()));
  gather_failure_.rethrow();
  if (status == FRESHET_OK) return;
  // Only that failure is known to all ranks.
  if (status == FRESHET_BAD_DEVICE) refuse(freshet_error(), " Or unset ", HaloSettings::kVariable, ".");
  throw RankFailure(freshet_error());
}

int DirectRoute::gather(void* route, freshet_message own, freshet_message* all) noexcept {
  DirectRoute& self = *static_cast<DirectRoute*>(route);
  return self.gather_failure_.guard([&] {
    self.messages_ = self.ranks_->gather({static_cast<const char*>(own.bytes), own.size});
    for (const std::string& message : self.messages_) *all++ = {message.data(), message.size()};
    return 0;
  });
}

}  // namespace freshet_lammps
