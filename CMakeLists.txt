cmake_minimum_required(VERSION 3.20)
project(sonde VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "eBPF observability daemon for file opens, nginx, block I/O, MySQL and PostgreSQL")

option(SONDE_TESTS "Build the workloads and, with SONDE_SANITIZE, the unit tests" OFF)
option(SONDE_SANITIZE "Build with ASan and UBSan; with clang and SONDE_TESTS, the fuzzers too" OFF)
option(SONDE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET libbpf>=1.1)
foreach(library inih json-c libcap libelf libmicrohttpd libsystemd libxxhash ncursesw zlib)
  pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${library})
endforeach()

# Zydis has no pkg-config file.
find_library(ZYDIS Zydis REQUIRED)

add_compile_definitions(_GNU_SOURCE SONDE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wno-missing-field-initializers
                    -fstack-protector-strong)
add_link_options(LINKER:-z,relro,-z,now)
if(SONDE_WERROR)
  add_compile_options(-Werror)
endif()
if(SONDE_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  if(CMAKE_C_COMPILER_ID STREQUAL Clang)
    add_compile_options(-fsanitize=fuzzer-no-link)
  endif()
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug AND NOT CMAKE_C_FLAGS MATCHES _FORTIFY_SOURCE)
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR})
include(cmake/bpf.cmake)

# Gives the C files of some folders, and has a skeleton made for each BPF program among them.
function(find_sources result target)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(bpf_sources ${sources})
  list(FILTER bpf_sources INCLUDE REGEX "\\.bpf\\.c$")
  list(FILTER sources EXCLUDE REGEX "(\\.bpf|/daemon/main)\\.c$")
  add_bpf_objects(${target}_skeletons ${bpf_sources})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# One library for each folder, and each depends only on the one before.
function(add_folder name)
  find_sources(sources ${name} ${ARGN})
  add_library(${name} STATIC ${sources})
  add_dependencies(${name} ${name}_skeletons)
endfunction()

# Gives the folders below `parent` of the sets that a list names.
function(find_sets result list parent)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  file(STRINGS ${list} folders REGEX "^PROBE_SET")
  list(TRANSFORM folders REPLACE "PROBE_SET\\((.*)\\)" "${parent}/\\1")
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

find_sets(set_folders probes/sets.list probes/sets)
add_folder(base base)
target_link_libraries(base PUBLIC Threads::Threads)
add_folder(config config)
target_link_libraries(config PUBLIC base PkgConfig::inih)
add_folder(exporters exporters)
target_link_libraries(exporters PUBLIC config m PkgConfig::libmicrohttpd PkgConfig::libsystemd
                      PkgConfig::libxxhash PkgConfig::zlib)
add_folder(probes probes/host probes/core probes/names probes/activity probes/sockets probes/sql
           probes/sets ${set_folders})
target_link_libraries(probes PUBLIC exporters Threads::Threads PkgConfig::LIBBPF PkgConfig::libcap
                      PkgConfig::libelf PkgConfig::json-c ${ZYDIS})
add_folder(daemon daemon daemon/top)
target_link_libraries(daemon PUBLIC probes PkgConfig::ncursesw)

add_executable(sonde daemon/main.c)
target_link_libraries(sonde PRIVATE daemon)

add_subdirectory(packaging)
if(SONDE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
