# Compiles Freshet's styles into LAMMPS, and leaves LAMMPS's source as it is. Add this to its configuration:
#   -D CMAKE_PROJECT_lammps_INCLUDE="$(freshet cmake-dir)/lammps.cmake"
if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "Compiling Freshet into LAMMPS needs CMake 3.19 or later. `pip install cmake` gives one.")
endif()

find_package(freshet CONFIG REQUIRED PATHS "${CMAKE_CURRENT_LIST_DIR}" NO_DEFAULT_PATH)
get_filename_component(FRESHET_SOURCE_DIR "${CMAKE_CURRENT_LIST_DIR}/../lammps_source" ABSOLUTE)

include("${PROJECT_SOURCE_DIR}/Modules/StyleHeaderUtils.cmake")
RegisterStyles("${FRESHET_SOURCE_DIR}/built_in")

function(add_freshet_to_lammps)
  file(GLOB sources CONFIGURE_DEPENDS "${FRESHET_SOURCE_DIR}/*.cpp" "${FRESHET_SOURCE_DIR}/built_in/*.cpp")
  find_package(Threads REQUIRED)
  target_sources(lammps PRIVATE ${sources})
  target_include_directories(lammps PRIVATE "${FRESHET_SOURCE_DIR}" "${FRESHET_SOURCE_DIR}/built_in")
  target_compile_features(lammps PRIVATE cxx_std_17)
  # By its path, so that LAMMPS's own CMake package need not find Freshet's.
  get_target_property(core freshet::freshet LOCATION)
  get_filename_component(package "${core}" DIRECTORY)
  target_include_directories(lammps PRIVATE "${package}/include")
  target_link_libraries(lammps PRIVATE "${core}" ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS})
  set_property(TARGET lammps lmp APPEND PROPERTY INSTALL_RPATH "${package}")
endfunction()

# This file is read before LAMMPS defines its targets.
cmake_language(DEFER CALL add_freshet_to_lammps)
