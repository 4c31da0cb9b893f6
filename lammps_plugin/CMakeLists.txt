set(FRESHET_LAMMPS "" CACHE PATH "A LAMMPS source tree or installation to compile the pair style for")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/loader.cpp)
file(GLOB headers CONFIGURE_DEPENDS *.hpp)

# `freshet lammps-plugin --build` compiles these for another LAMMPS.
install(FILES ${sources} ${headers} README.md DESTINATION freshet/lammps_source)
install(DIRECTORY stand_ins DESTINATION freshet/lammps_source)

foreach(file IN LISTS sources headers ITEMS ${PROJECT_SOURCE_DIR}/cpp/include/freshet.h
    ${PROJECT_SOURCE_DIR}/cpp/include/freshet_dispersion.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(SHA256 ${file} hash)
  string(SHA256 fingerprint "${fingerprint}${hash}")
endforeach()
string(SUBSTRING ${fingerprint} 0 12 fingerprint)

add_library(freshetplugin MODULE loader.cpp)
set_target_properties(freshetplugin PROPERTIES PREFIX "")
target_compile_definitions(freshetplugin PRIVATE
  FRESHET_FINGERPRINT="${fingerprint}" FRESHET_CORE="$<TARGET_FILE_NAME:freshet_core>")
target_link_libraries(freshetplugin PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS freshetplugin DESTINATION freshet)

# The same code finds the headers for `--build`.
execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/src/freshet/lammps/headers.py ${FRESHET_LAMMPS}
  OUTPUT_VARIABLE lammps ERROR_VARIABLE reason RESULT_VARIABLE failed)
if(failed AND FRESHET_LAMMPS)
  message(FATAL_ERROR "${reason}")
elseif(failed)
  message(WARNING "The LAMMPS pair style is skipped. ${reason}"
    "Set FRESHET_LAMMPS, or run `freshet lammps-plugin --build LAMMPS_SOURCE` after installing.")
  return()
endif()
string(STRIP "${lammps}" lammps)
string(REPLACE "\n" ";" lammps "${lammps}")
list(POP_FRONT lammps lammps_version lammps_headers)

find_package(Threads REQUIRED)
add_library(pair_freshet MODULE ${sources})
set_target_properties(pair_freshet PROPERTIES PREFIX "" OUTPUT_NAME pair_freshet-${lammps_version})
target_include_directories(pair_freshet SYSTEM PRIVATE stand_ins ${lammps_headers})
target_compile_definitions(pair_freshet PRIVATE ${lammps})
target_compile_options(pair_freshet PRIVATE "-fmacro-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/=")
target_link_libraries(pair_freshet PRIVATE freshet_core Threads::Threads ${CMAKE_DL_LIBS})
# LAMMPS's own symbols come from the process that loads it.
target_link_options(pair_freshet PRIVATE $<$<PLATFORM_ID:Darwin>:LINKER:-undefined,dynamic_lookup>)
install(TARGETS pair_freshet DESTINATION freshet)
