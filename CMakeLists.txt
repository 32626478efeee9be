cmake_minimum_required(VERSION 3.20)
project(shardwright VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "Plan how to split a model across devices, and prove the plan right")

option(SW_TESTS "Build the tests" ON)
option(SW_WERROR "Treat warnings as errors" OFF)
option(SW_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(SW_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(SW_COVERAGE "Count the lines that run, for gcov" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Assertions guard our own invariants, and stay on.
set(CMAKE_C_FLAGS_RELEASE -O2)
if(NOT SKBUILD) # a wheel is stripped
  string(APPEND CMAKE_C_FLAGS_RELEASE " -g")
endif()

# Without contraction, equal inputs give equal plans on every CPU.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes
  -Wmissing-prototypes -Wvla -Wno-missing-field-initializers)
add_compile_definitions(_XOPEN_SOURCE=700)
if(SW_WERROR)
  add_compile_options(-Werror)
endif()
if(SW_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(SW_SANITIZE_THREADS)
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(SW_COVERAGE)
  add_compile_options(-O1 --coverage)
  add_link_options(--coverage)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET jansson>=2.11 zlib libprotobuf-c)
find_library(CSV_LIBRARY csv REQUIRED)
set(dependencies PkgConfig::DEPENDENCIES ${CSV_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} m)

find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(OUTPUT ${generated}/onnx.pb-c.c ${generated}/onnx.pb-c.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${PROTOC_C} --c_out=${generated} onnx.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/src/import/onnx
  DEPENDS src/import/onnx/onnx.proto VERBATIM)
set_source_files_properties(${generated}/onnx.pb-c.c PROPERTIES COMPILE_OPTIONS -w)

# embed(NAME GLOB...) makes NAME.c, which holds the files as text.
function(embed name)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  add_custom_command(OUTPUT ${generated}/${name}.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${generated}/${name}.c -DSYMBOL=sw_${name} "-DFILES=${files}"
      -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${files} cmake/embed.cmake VERBATIM)
endfunction()
# These are compiled on the user's machine.
embed(support_files src/cpu/routines/*.[ch] src/ops/formulas.[h] src/ops/special.[h])
embed(page_files src/report/page/*)

# compile_with(FILE PROPERTY VALUE) fails for a file that has moved, where CMake would say nothing.
function(compile_with file property value)
  if(NOT EXISTS ${PROJECT_SOURCE_DIR}/${file})
    message(FATAL_ERROR "${file} has options of its own, but is not there")
  endif()
  set_source_files_properties(${file} PROPERTIES ${property} "${value}")
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/(cli|cpu/routines|cpu/runtime/mpi)/[^/]*$")
add_library(shardwright STATIC ${sources} ${generated}/onnx.pb-c.c ${generated}/support_files.c
  ${generated}/page_files.c)
set_target_properties(shardwright PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_include_directories(shardwright PUBLIC include PRIVATE src)
target_include_directories(shardwright SYSTEM PRIVATE ${generated})
target_compile_definitions(shardwright PRIVATE SW_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardwright PUBLIC ${dependencies})
compile_with(src/solver/minimise/bucket_elimination.c COMPILE_OPTIONS -O3)
compile_with(src/graph/optimizer.c COMPILE_OPTIONS "-O3;-fno-math-errno")
compile_with(src/cpu/runtime/update.c COMPILE_OPTIONS -O3)

# The static library is for the command and the tests. Others get this one, which exports only the
# functions of the public header.
add_library(shared SHARED $<TARGET_OBJECTS:shardwright>)
set_target_properties(shared PROPERTIES OUTPUT_NAME shardwright EXPORT_NAME shardwright)
target_include_directories(shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shared PRIVATE ${dependencies})
target_link_options(shared PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(command ${command_sources})
set_target_properties(command PROPERTIES OUTPUT_NAME shardwright)
target_link_libraries(command PRIVATE shardwright)
add_dependencies(command shared)

# Only this plugin links MPI, and only a run on several ranks loads it.
find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND AND MPIEXEC_EXECUTABLE)
  add_library(mpi_plugin MODULE src/cpu/runtime/mpi/plugin.c)
  set_target_properties(mpi_plugin PROPERTIES PREFIX "" OUTPUT_NAME shardwright-mpi)
  target_include_directories(mpi_plugin PRIVATE src)
  target_link_libraries(mpi_plugin PRIVATE MPI::MPI_C)
  add_dependencies(command mpi_plugin)
  set(plugins mpi_plugin)
  compile_with(src/cpu/runtime/launch.c COMPILE_DEFINITIONS SW_MPIEXEC="${MPIEXEC_EXECUTABLE}")
endif()

include(cmake/install.cmake)

if(SW_TESTS)
  enable_testing()
  add_subdirectory(tests)

  # An sdist has neither tests nor benchmarks.
  foreach(name routines fuse plain recipes)
    add_executable(bench_${name} EXCLUDE_FROM_ALL bench/${name}.c)
    target_include_directories(bench_${name} PRIVATE src)
    target_link_libraries(bench_${name} PRIVATE shardwright)
  endforeach()
endif()
