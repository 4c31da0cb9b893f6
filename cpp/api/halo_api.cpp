#include <algorithm>

#include "api/engine_handle.hpp"
#include "api/guarded.hpp"
#include "freshet_halo.h"
#include "halo/halo.hpp"

using namespace freshet;

struct freshet_halo {
  std::shared_ptr<halo::Halo> halo;
};

freshet_status freshet_halo_create(const freshet_halo_options* options, freshet_halo** halo) {
  return guarded([&] { *halo = new freshet_halo{std::make_shared<halo::Halo>(*options)}; });
}

void freshet_halo_free(freshet_halo* halo) { delete halo; }

freshet_status freshet_halo_connect(freshet_halo* halo, freshet_engine* const* engines, int32_t engine_count,
                                    const freshet_neighbour* neighbours, int32_t neighbour_count) {
  return guarded([&] {
    if (engine_count < 1) fail(FRESHET_BAD_ARGUMENT, "A halo needs at least one engine.");
    const std::optional<int> gpu = engines[0]->gpu();
    size_t row_bytes = 0;
    for (int e = 0; e < engine_count; ++e) {
      if (engines[e]->gpu() != gpu) fail(FRESHET_BAD_ARGUMENT, "The engines of one halo must share a device.");
      row_bytes = std::max(row_bytes, engines[e]->halo_row_bytes());
    }
    for (int e = 0; e < engine_count; ++e) engines[e]->use_halo(row_bytes > 0 ? halo->halo : nullptr);
    halo->halo->connect(gpu.value_or(halo::Halo::kNoGpu), row_bytes, neighbours, neighbour_count);
  });
}

freshet_halo_state freshet_halo_inspect(const freshet_halo* halo) { return halo->halo->inspect(); }
