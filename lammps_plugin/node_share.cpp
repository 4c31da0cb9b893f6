#include "node_share.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <thread>

#include "folders.hpp"
#include "settings.hpp"

namespace freshet_lammps {
namespace {

// A letter for each of the machine's cores: '1' if this rank may run on it.
std::string own_cores() {
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) {
    std::string cores;
    for (int core = 0; core < CPU_SETSIZE; ++core) cores += CPU_ISSET(core, &mask) ? '1' : '0';
    return cores.substr(0, cores.rfind('1') + 1);
  }
#endif
  return std::string(std::max(1u, std::thread::hardware_concurrency()), '1');
}

// The cores of the whole job or container, however this rank is pinned: what a thread gets when it asks for all.
int cores_of_job() {
  std::string cores;
  std::thread([&] {
#ifdef __linux__
    cpu_set_t all;
    for (int core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &all);
    sched_setaffinity(0, sizeof all, &all);
#endif
    cores = own_cores();
  }).join();
  return int(std::count(cores.begin(), cores.end(), '1'));
}

// Slurm lists the ranks on each of a step's nodes in the form "4(x2),3".
std::optional<int> slurm_ranks_on_node() {
  int node = whole_number(environment("SLURM_NODEID")).value_or(0);
  std::istringstream list(environment("SLURM_STEP_TASKS_PER_NODE"));
  for (std::string entry; std::getline(list, entry, ',');) {
    int ranks, nodes = 1;
    if (std::sscanf(entry.c_str(), "%9d(x%9d)", &ranks, &nodes) < 1) break;
    node -= nodes;
    if (node < 0) return ranks;
  }
  return std::nullopt;
}

struct Launch {
  int place, ranks;
};

// Only the launcher knows of the ranks in other partitions, which may be running another deck.
Launch launch_on_node() {
  constexpr const char* kVariables[][2] = {{"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
                                           {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                                           {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
                                           {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"}};
  for (const auto& names : kVariables) {
    const auto place = whole_number(environment(names[0])), ranks = whole_number(environment(names[1]));
    if (place && ranks) return {*place, *ranks};
  }
  return {whole_number(environment("SLURM_LOCALID")).value_or(0), slurm_ranks_on_node().value_or(1)};
}

}  // namespace

NodeShare share_node(const Ranks& ranks) {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  const std::string host = std::string(name) + '\n', cores = own_cores();
  const std::vector<std::string> all = ranks.gather(host + cores);

  NodeShare share{0, 0};
  int ranks_here = 0;
  std::vector<int> users(cores.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].rfind(host, 0) != 0) continue;
    if (int(rank) == ranks.me()) share.place = ranks_here;
    ++ranks_here;
    const std::string theirs = all[rank].substr(host.size(), cores.size());
    for (size_t core = 0; core < theirs.size(); ++core) users[core] += theirs[core] == '1';
  }
  double portion = 1e-6;  // guards against rounding: three thirds must not truncate to zero
  for (size_t core = 0; core < cores.size(); ++core) portion += cores[core] == '1' ? 1.0 / users[core] : 0;
  share.cores = int(portion);

  if (const Launch launch = launch_on_node(); launch.ranks > ranks_here) {
    share = {launch.place, std::min(share.cores, cores_of_job() / launch.ranks)};
  }
  share.cores = std::max(share.cores, 1);
  return share;
}

}  // namespace freshet_lammps
