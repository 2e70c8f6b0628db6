# Compiles X.bpf.c to a BPF object and wraps it in the header X.skel.h, which embeds it.

find_program(BPF_CLANG NAMES clang clang-19 clang-18 clang-17 clang-16 clang-15 clang-14 REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin /sbin REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(native_arch arm64)
else()
  set(native_arch x86)
endif()
set(SONDE_BPF_ARCH ${native_arch} CACHE STRING "Architecture of the BPF objects: x86 or arm64")

# -mcpu=v3 gives 32-bit jumps (Linux 5.1). Atomic adds whose result is unused stay the plain kind.
set(BPF_FLAGS -target bpf -mcpu=v3 -g -O2 -std=gnu11 -Wall -Wno-unused-function
    -D__TARGET_ARCH_${SONDE_BPF_ARCH} -I${PROJECT_SOURCE_DIR} -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.
    -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
list(TRANSFORM LIBBPF_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE libbpf_includes)
list(APPEND BPF_FLAGS ${libbpf_includes})
if(SONDE_WERROR)
  list(APPEND BPF_FLAGS -Werror)
endif()

# clang-tidy needs the same flags, and compile_commands.json does not list custom commands.
list(JOIN BPF_FLAGS "\n" flag_lines)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/bpf_flags.txt CONTENT "${flag_lines}\n")

# Defines the target bpf_objects, which makes a skeleton for each source.
function(add_bpf_objects)
  foreach(source ${ARGN})
    file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${source})
    string(REGEX REPLACE "\\.bpf\\.c$" "" stem ${PROJECT_BINARY_DIR}/${relative})
    get_filename_component(name ${stem} NAME)
    get_filename_component(directory ${stem} DIRECTORY)
    file(MAKE_DIRECTORY ${directory})
    # Linking through bpftool drops the DWARF and keeps the BTF.
    add_custom_command(
      OUTPUT ${stem}.skel.h
      BYPRODUCTS ${stem}.full.o ${stem}.bpf.o
      COMMAND ${BPF_CLANG} ${BPF_FLAGS} -MD -MF ${stem}.d -MT ${stem}.skel.h -c ${source} -o ${stem}.full.o
      COMMAND ${BPFTOOL} gen object ${stem}.bpf.o ${stem}.full.o
      COMMAND ${BPFTOOL} gen skeleton ${stem}.bpf.o name ${name}_bpf > ${stem}.skel.tmp
      COMMAND ${CMAKE_COMMAND} -E rename ${stem}.skel.tmp ${stem}.skel.h
      DEPENDS ${source}
      DEPFILE ${stem}.d
      COMMENT "Building BPF object ${relative}")
    list(APPEND skeletons ${stem}.skel.h)
  endforeach()
  add_custom_target(bpf_objects DEPENDS ${skeletons})
endfunction()
