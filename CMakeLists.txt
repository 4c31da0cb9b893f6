cmake_minimum_required(VERSION 3.20)
file(STRINGS src/freshet/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(freshet VERSION ${version} LANGUAGES CXX)

option(FRESHET_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON) # a change inside the core need not link the binding again, which is slow
add_compile_options(-Wall -Wextra $<$<BOOL:${FRESHET_WERROR}>:-Werror>)

add_subdirectory(cpp)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_core cpp/binding/module.cpp)
target_link_libraries(_core PRIVATE freshet_core)
install(TARGETS _core DESTINATION freshet)

add_subdirectory(lammps_plugin)
