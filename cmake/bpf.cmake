# Compiles X.bpf.c to a BPF object and wraps it in the header X.skel.h, which embeds it.

find_program(BPF_CLANG NAMES clang clang-19 clang-18 clang-17 clang-16 clang-15 clang-14 REQUIRED)

# Ubuntu's bpftool is a script that fails unless the tools for the running kernel are installed. The real
# programs are under /usr/lib, and the one for any kernel will do. Take the first that works.
if(NOT BPFTOOL)
  set(SONDE_LINUX_TOOLS /usr/lib/linux-tools CACHE PATH "Where Ubuntu keeps each kernel's bpftool")
  file(GLOB kernel_bpftools ${SONDE_LINUX_TOOLS}*/bpftool ${SONDE_LINUX_TOOLS}/*/bpftool)
  list(SORT kernel_bpftools COMPARE NATURAL ORDER DESCENDING)
  find_program(usual_bpftool bpftool PATHS /usr/sbin /sbin)
  foreach(candidate ${usual_bpftool} ${kernel_bpftools})
    # One from before Linux 5.13 cannot link.
    execute_process(COMMAND ${candidate} gen help OUTPUT_VARIABLE help ERROR_VARIABLE help)
    if(help MATCHES "gen object")
      set(BPFTOOL ${candidate} CACHE FILEPATH "The bpftool that links BPF objects and makes skeletons" FORCE)
      break()
    endif()
  endforeach()
  unset(usual_bpftool CACHE)
  if(NOT BPFTOOL)
    message(FATAL_ERROR "No working bpftool was found. Install bpftool (on Ubuntu, linux-tools-generic), "
                        "or name one with -DBPFTOOL=PATH.")
  endif()
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(native_arch arm64)
else()
  set(native_arch x86)
endif()
set(SONDE_BPF_ARCH ${native_arch} CACHE STRING "Architecture of the BPF objects: x86 or arm64")

# -mcpu=v3 gives 32-bit jumps (Linux 5.1). Atomic adds whose result is unused stay the plain kind.
set(BPF_FLAGS -target bpf -mcpu=v3 -g -O2 -std=gnu11 -Wall -Wno-unused-function
    -D__TARGET_ARCH_${SONDE_BPF_ARCH} -I${PROJECT_SOURCE_DIR} -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.
    -idirafter ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
list(TRANSFORM LIBBPF_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE libbpf_includes)
list(APPEND BPF_FLAGS ${libbpf_includes})
if(SONDE_WERROR)
  list(APPEND BPF_FLAGS -Werror)
endif()

# clang-tidy needs the same flags, and compile_commands.json does not list custom commands.
list(JOIN BPF_FLAGS "\n" flag_lines)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/bpf_flags.txt CONTENT "${flag_lines}\n")

# Defines a target that makes a skeleton for each source.
function(add_bpf_objects target)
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
  add_custom_target(${target} DEPENDS ${skeletons})
endfunction()
