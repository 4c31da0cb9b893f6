find_package(Threads REQUIRED)

add_library(freshet_core SHARED
  api/api.cpp
  engine/centroid.cpp
  engine/domain.cpp
  simulation/dynamics.cpp
  simulation/motion_tables.cpp
  engine/engine.cpp
  engine/evaluator.cpp
  engine/halo_exchange.cpp
  api/halo_api.cpp
  halo/gpu_transport.cpp
  halo/halo.cpp
  halo/host_transport.cpp
  halo/links.cpp
  halo/nccl.cpp
  halo/shared_memory.cpp
  halo/team.cpp
  support/host_memory.cpp
  support/thread_pool.cpp
  simulation/batch.cpp
  simulation/cell_filter.cpp
  simulation/optimizers.cpp
  simulation/relaxation.cpp
  engine/d3.cpp
  engine/dispersion_engine.cpp
  api/dispersion_api.cpp
  engine/far_pairs.cpp
  long_range/host_mesh.cpp
  long_range/host_sums.cpp
  long_range/method_choice.cpp
  long_range/padded_mesh.cpp
  long_range/sites.cpp
  model/container.cpp
  model/expert_matrices.cpp
  model/frame_loader.cpp
  model/frames.cpp
  model/json.cpp
  model/load.cpp
  model/model.cpp
  model/open_file.cpp
  model/pair_loader.cpp
  model/radial.cpp
  model/state.cpp
  neighbours/box.cpp
  neighbours/geometry.cpp
  neighbours/host_list.cpp
  plan/direct_networks.cpp
  plan/folded_layer.cpp
  plan/frame_fusion.cpp
  plan/frame_kernels.cpp
  plan/fusion.cpp
  plan/kernel_weights.cpp
  plan/kernels.cpp
  plan/low_rank_fit.cpp
  plan/low_rank_store.cpp
  plan/memory_plan.cpp
  plan/passes.cpp
  plan/plan_text.cpp
  plan/principal_axes.cpp
  plan/program.cpp
  plan/radial_functions.cpp
  plan/schedule.cpp
  plan/so2_weights.cpp
  plan/spline_fit.cpp
  plan/table_budget.cpp
  plan/table_store.cpp
  plan/weight_tiles.cpp
  plan/weights.cpp
  plan/wide_maps.cpp
  backends/reference/backend.cpp
  backends/reference/frames.cpp
  backends/reference/operators.cpp
  api/convolution_api.cpp
  training/convolver.cpp
  training/cpu_convolver.cpp
  training/gpu_convolver.cpp
  training/gpu_emitter.cpp
  training/product.cpp
  backends/cpu/backend.cpp
  backends/cpu/instruction_sets.cpp
  backends/gpu/runtime/backend.cpp
  backends/gpu/codegen/compiler.cpp
  backends/gpu/codegen/convolution_source.cpp
  backends/gpu/codegen/edge_product.cpp
  backends/gpu/codegen/expressions.cpp
  backends/gpu/codegen/tiled_jobs.cpp
  backends/gpu/runtime/device_convolutions.cpp
  backends/gpu/runtime/device_coulomb.cpp
  backends/gpu/runtime/device_fft.cpp
  backends/gpu/runtime/dispersion_passes.cpp
  backends/gpu/runtime/driver.cpp
  backends/gpu/codegen/emitter.cpp
  backends/gpu/runtime/launcher.cpp
  backends/gpu/runtime/runner.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp
)
target_include_directories(freshet_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE .)
target_include_directories(freshet_core SYSTEM PRIVATE third_party/pocketfft)
target_compile_options(freshet_core PRIVATE -fno-math-errno)

# nlohmann/json's headers come from the build requirement of that name, or else from the system. The path is not
# cached, since pip deletes its build environment.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0], end='')"
  OUTPUT_VARIABLE json_package ERROR_QUIET)
if(json_package)
  target_include_directories(freshet_core SYSTEM PRIVATE ${json_package}/include)
else()
  find_package(nlohmann_json 3.10 CONFIG QUIET)
  if(NOT nlohmann_json_FOUND)
    message(FATAL_ERROR "nlohmann/json is missing. Run `pip install nlohmann-json`, or install the system's package.")
  endif()
  target_link_libraries(freshet_core PRIVATE nlohmann_json::nlohmann_json)
endif()

target_link_libraries(freshet_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(freshet_core PROPERTIES OUTPUT_NAME freshet EXPORT_NAME freshet)
install(TARGETS freshet_core EXPORT freshet DESTINATION freshet INCLUDES DESTINATION freshet/include)
install(FILES include/freshet.h include/freshet_dispersion.h include/freshet_halo.h DESTINATION freshet/include)
# For find_package(freshet). Public structs may grow between minor releases, so only the same one is compatible.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(freshet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT freshet NAMESPACE freshet:: FILE freshet-config.cmake DESTINATION freshet/cmake)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/freshet-config-version.cmake DESTINATION freshet/cmake)
if(NOT APPLE)
  # Hidden visibility does not cover the standard library's templates.
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: freshet_*; local: *; };")
  target_link_options(freshet_core PRIVATE -Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

function(add_cpu_kernels name)
  add_library(freshet_${name} OBJECT backends/cpu/kernels.cpp)
  target_include_directories(freshet_${name} PRIVATE include .)
  target_compile_definitions(freshet_${name} PRIVATE FRESHET_ISA=${name})
  target_compile_options(freshet_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(freshet_core PRIVATE $<TARGET_OBJECTS:freshet_${name}>)
endfunction()

add_cpu_kernels(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FRESHET_X86)
if(FRESHET_X86)
  add_cpu_kernels(avx2 -mavx2 -mfma)
  add_cpu_kernels(avx512 -mavx512f -mavx512vl -mfma)
endif()

# NVRTC compiles these at run time, so their text is part of the library.
file(GLOB_RECURSE gpu_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} math/*.hpp backends/gpu/kernels/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${gpu_headers})
foreach(header IN LISTS gpu_headers)
  file(READ ${header} content)
  string(APPEND EMBEDDED_HEADERS "{\"${header}\", R\"header(${content})header\"},\n")
endforeach()
configure_file(backends/gpu/codegen/embedded_headers.cpp.in embedded_headers.cpp @ONLY)
