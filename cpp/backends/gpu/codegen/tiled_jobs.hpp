// Cuts a convolution into the jobs of kernels/tiled_convolution.hpp, and writes their source.
#pragma once

#include "backends/gpu/codegen/edge_product.hpp"
#include "plan/low_rank_store.hpp"

namespace freshet::cuda {

class TiledJobs {
 public:
  explicit TiledJobs(const Convolution& kernel);

  int count() const { return int(jobs_.size()); }
  // The order in which the jobs read the radial weights, and what they gain over so many instructions an edge.
  LowRankUse use(double spline_cost) const;
  // Defines the function `convolve`. Convolutions of one shape have the same source.
  std::string source(bool backward) const;

 private:
  struct Path {
    const Convolution::Path* path;
    int column;  // of its first channel, in the table
  };
  // Paths that read one block, for 32 of its channels.
  struct Item {
    const Convolution::Group* block;
    std::vector<Path> paths;
    bool contracted;
    int channel = 0;
  };
  using Job = std::vector<Item>;

  static EdgeProduct product_of(const Job& job, bool backward);
  static int operations(const Job& job);
  static int first_channel(const Job& job);
  static int registers(const Job& job);
  static Item cheaper_form(Item item);
  static std::vector<Item> split(const Item& item, int budget);
  void pack(const std::vector<Item>& items, int budget);
  std::string members(const Job& job, bool backward) const;

  const Convolution* kernel_;
  std::vector<Job> jobs_;
};

}  // namespace freshet::cuda
