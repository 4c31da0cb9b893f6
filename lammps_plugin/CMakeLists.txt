set(FRESHET_LAMMPS "" CACHE PATH "A LAMMPS source tree or installation to compile the pair style for")
if(SKBUILD) # it is 2, which option() would take for OFF
  set(building_package ON)
endif()
option(FRESHET_LAMMPS_LAYOUTS "Also compile the pair style for each layout in layouts.py" ${building_package})

# The pair style is every source in this folder. Whatever compiles it after the installation takes the installed ones.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB headers CONFIGURE_DEPENDS *.hpp)
install(FILES ${sources} ${headers} README.md DESTINATION freshet/lammps_source)
install(DIRECTORY stand_ins built_in DESTINATION freshet/lammps_source)
install(FILES lammps.cmake DESTINATION freshet/cmake)

file(GLOB core_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cpp/include/*.h)
foreach(file IN LISTS sources headers core_headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(SHA256 ${file} hash)
  string(SHA256 fingerprint "${fingerprint}${hash}")
endforeach()
string(SUBSTRING ${fingerprint} 0 12 fingerprint)
file(CONFIGURE OUTPUT fingerprint.hpp CONTENT "#define FRESHET_FINGERPRINT \"${fingerprint}\"\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fingerprint.hpp DESTINATION freshet/lammps_source/built_in)

find_package(Threads REQUIRED)
add_library(freshetplugin MODULE loader/loader.cpp loader/pair_styles.cpp)
set_target_properties(freshetplugin PROPERTIES PREFIX "")
target_include_directories(freshetplugin PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(freshetplugin PRIVATE FRESHET_CORE="$<TARGET_FILE_NAME:freshet_core>")
target_link_libraries(freshetplugin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS freshetplugin DESTINATION freshet)

# The same code finds the headers for `--build`.
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/src/freshet/lammps/headers.py ${FRESHET_LAMMPS}
  OUTPUT_VARIABLE lammps ERROR_VARIABLE reason RESULT_VARIABLE failed)
if(failed AND FRESHET_LAMMPS)
  message(FATAL_ERROR "${reason}")
elseif(failed)
  message(WARNING "The LAMMPS pair style is left to be compiled on first use. ${reason}")
  return()
endif()
string(STRIP "${lammps}" lammps)
string(REPLACE "\n" ";" lammps "${lammps}")
list(POP_FRONT lammps lammps_version lammps_headers)

# The arguments after the layout's name are the folders of its headers.
function(add_pair_style target layout)
  add_library(${target} MODULE ${sources})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME pair_freshet-${layout})
  target_include_directories(${target} SYSTEM PRIVATE stand_ins ${ARGN})
  target_compile_definitions(${target} PRIVATE ${lammps})
  target_compile_options(${target} PRIVATE "-fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/=")
  target_link_libraries(${target} PRIVATE freshet_core Threads::Threads ${CMAKE_DL_LIBS})
  # LAMMPS's own symbols come from the process that loads it.
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)
  install(TARGETS ${target} DESTINATION freshet)
endfunction()

add_pair_style(pair_freshet ${lammps_version} ${lammps_headers})
if(FRESHET_LAMMPS OR NOT FRESHET_LAMMPS_LAYOUTS)
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS layouts.py)
execute_process(
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/layouts.py ${lammps_headers} ${CMAKE_CURRENT_BINARY_DIR}
  OUTPUT_VARIABLE layouts OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE reason RESULT_VARIABLE failed)
if(failed)
  message(WARNING "The pair styles for other builds of LAMMPS are skipped. ${reason}")
  return()
endif()
string(REPLACE "\n" ";" layouts "${layouts}")
foreach(layout IN LISTS layouts)
  add_pair_style(pair_freshet-${layout} ${layout} ${CMAKE_CURRENT_BINARY_DIR}/${layout} ${lammps_headers})
  target_precompile_headers(pair_freshet-${layout} PRIVATE
    <pointers.h> <algorithm> <cmath> <filesystem> <functional> <map> <sstream>)
endforeach()
