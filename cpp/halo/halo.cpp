#include "halo/halo.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace freshet::halo {
namespace {

constexpr Seconds kDefaultTimeout{120};

// Containers on different machines may have the same host name.
std::string name_of_node() {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return host + boot;
}

}  // namespace

Halo::Halo(const freshet_halo_options& options)
    : team_(options),
      wanted_(options.route),
      overlap_(options.overlap),
      timeout_(options.timeout > 0 ? Seconds(options.timeout) : kDefaultTimeout),
      node_(options.node ? options.node : name_of_node()) {
  if (options.rank < 0 || options.rank >= options.ranks || !options.gather) {
    fail(FRESHET_BAD_ARGUMENT, "A halo needs a rank from 0 to below `ranks`, and a function to gather messages.");
  }
  if (unsigned(wanted_) > FRESHET_ROUTE_CALLBACK) fail(FRESHET_BAD_ARGUMENT, "There is no route ", int(wanted_), ".");
  for (const char* const* path = options.nccl; path && *path; ++path) nccl_libraries_.emplace_back(*path);
}

std::vector<Link> Halo::take_points(const freshet_neighbour* neighbours, int count) {
  std::vector<Link> links;
  std::set<int> ranks;
  for (std::vector<int>& points : points_) points.clear();
  for (const freshet_neighbour* each = neighbours; each < neighbours + count; ++each) {
    if (each->rank < 0 || each->rank >= team_.size || !ranks.insert(each->rank).second || each->export_count < 0 ||
        each->import_count < 0) {
      fail(FRESHET_BAD_ARGUMENT, "Neighbour ", each->rank, " is no rank, is listed twice, or has a negative count.");
    }
    if (each->export_count + each->import_count == 0) continue;
    auto& [exports, imports] = points_;
    links.push_back(
        {each->rank, {exports.size(), imports.size()}, {size_t(each->export_count), size_t(each->import_count)}});
    exports.insert(exports.end(), each->exports, each->exports + each->export_count);
    imports.insert(imports.end(), each->imports, each->imports + each->import_count);
  }
  return links;
}

void Halo::connect(int gpu, size_t row_bytes, const freshet_neighbour* neighbours, int count) {
  ++connections_;
  const std::vector<Link> links = take_points(neighbours, count);
  if (row_bytes == 0) return;
  if (team_.any(route_ == FRESHET_ROUTE_BEST || gpu != gpu_)) {
    links_.reset();
    gpu_ = gpu;
    survey();
  }
  while (route_ != FRESHET_ROUTE_CALLBACK) {
    try {
      if (!links_) start(route_);
      return links_->connect(links, row_bytes);
    } catch (const RouteFailure& failure) {
      give_up(failure.what());
    }
  }
}

// Finds the ranks of this node, and the first route to try.
void Halo::survey() {
  const std::vector<std::string> nodes = team_.gather(node_);
  nodes_ = int(std::set(nodes.begin(), nodes.end()).size());
  places_.clear();
  int next = 0;
  for (const std::string& node : nodes) places_.push_back(node == node_ ? next++ : -1);
  all_have_gpus_ = !team_.any(gpu_ == kNoGpu);
  route_ = wanted_ == FRESHET_ROUTE_BEST ? FRESHET_ROUTE_IPC : wanted_;
  if (wanted_ != FRESHET_ROUTE_BEST && !suits(wanted_)) {
    give_up(wanted_ == FRESHET_ROUTE_SHARED_MEMORY ? "The ranks are on several nodes." : "Not all ranks have a GPU.");
  }
  while (!suits(route_)) route_ = freshet_route(route_ + 1);
}

bool Halo::suits(freshet_route route) const {
  switch (route) {
    case FRESHET_ROUTE_IPC:
      // With a rank on each node, it would be the next route under another name.
      return all_have_gpus_ && (nodes_ == 1 || nodes_ < team_.size || route == wanted_);
    case FRESHET_ROUTE_NCCL:
      return all_have_gpus_ && nccl_starts_;
    case FRESHET_ROUTE_SHARED_MEMORY:
      return nodes_ == 1;
    default:
      return true;
  }
}

std::string Halo::describe(freshet_route route) const {
  if (route == FRESHET_ROUTE_IPC) return nodes_ == 1 ? "CUDA IPC" : "CUDA IPC within nodes and NCCL between them";
  return route == FRESHET_ROUTE_NCCL ? "NCCL" : "the host's shared memory";
}

void Halo::start(freshet_route route) {
  const bool has_network = route == FRESHET_ROUTE_NCCL || nodes_ > 1;
  std::unique_ptr<Transport> transport;
  try {
    transport =
        route == FRESHET_ROUTE_SHARED_MEMORY
            ? make_host_transport()
            : make_gpu_transport(team_, gpu_, has_network ? nccl_libraries_ : std::vector<std::string>(), timeout_);
  } catch (const RouteFailure&) {
    // The next route would wait for it again.
    nccl_starts_ &= !has_network;
    throw;
  }
  links_ = std::make_unique<Links>(team_, std::move(transport),
                                   route == FRESHET_ROUTE_NCCL ? std::vector(team_.size, -1) : places_, timeout_);
  description_ = describe(route);
}

void Halo::give_up(const std::string& cause) {
  if (links_) links_->shut();
  team_.barrier();
  links_.reset();
  description_.clear();
  const std::string sentence = text("Halos can't go through ", describe(route_), ". ", cause);
  if (wanted_ != FRESHET_ROUTE_BEST) {
    route_ = FRESHET_ROUTE_BEST;
    nccl_starts_ = true;
    fail(FRESHET_BAD_DEVICE, sentence);
  }
  trouble_ += (trouble_.empty() ? "" : " ") + sentence;
  do {
    route_ = freshet_route(route_ + 1);
  } while (!suits(route_));
}

}  // namespace freshet::halo
