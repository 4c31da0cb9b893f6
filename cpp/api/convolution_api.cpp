#include "api/guarded.hpp"
#include "freshet_convolution.h"
#include "training/convolver.hpp"
#include "training/gpu_emitter.hpp"

using namespace freshet;
using namespace freshet::training;

struct freshet_convolution {
  std::unique_ptr<Convolver> convolver;
};

freshet_status freshet_convolution_create(const freshet_product* product, const freshet_options* options,
                                          freshet_convolution** convolution) {
  return guarded([&] {
    const auto make = options->backend == FRESHET_CUDA ? make_cuda_convolver : make_cpu_convolver;
    *convolution = new freshet_convolution{make(*product, *options)};
  });
}

void freshet_convolution_free(freshet_convolution* convolution) { delete convolution; }

freshet_status freshet_convolution_order(freshet_convolution* convolution, const freshet_edges* edges,
                                         const int64_t* senders, const int64_t* receivers) {
  return guarded([&] {
    const std::lock_guard lock(convolution->convolver->turn);
    convolution->convolver->order(*edges, senders, receivers);
  });
}

size_t freshet_convolution_space(const freshet_convolution* convolution, const freshet_edges* edges,
                                 const freshet_derivatives* derivatives) {
  return convolution->convolver->space(*edges, *derivatives);
}

freshet_status freshet_convolution_derive(freshet_convolution* convolution, const freshet_edges* edges,
                                          const freshet_derivatives* derivatives, void* space) {
  return guarded([&] {
    const std::lock_guard lock(convolution->convolver->turn);
    convolution->convolver->derive(*edges, *derivatives, space);
  });
}

freshet_status freshet_convolution_compile(const freshet_product* product, const freshet_options* options,
                                           int32_t architecture, int32_t shared_bytes, size_t* size) {
  return guarded([&] { *size = compile_all_kernels(*product, *options, architecture, shared_bytes); });
}
