find_package(Catch2 3 CONFIG REQUIRED)
include(Catch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_layer_headers(tests)
in_batches(sources)
add_executable(actorflow_tests ${sources})
target_include_directories(actorflow_tests PRIVATE .)
# Tests spend their time in the library, so compile them for a quick build.
target_compile_options(actorflow_tests PRIVATE -O0)
target_link_libraries(actorflow_tests PRIVATE actorflow actors_headers tests_headers fmt::fmt highway DNNL::dnnl Catch2::Catch2WithMain)
catch_discover_tests(actorflow_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

# The kernels again, on each narrower instruction set. Below AVX2, oneDNN has no fast code to test.
foreach(vectors avx2 baseline)
  add_test(NAME "kernels on ${vectors} vectors" COMMAND actorflow_tests "[kernels]")
  set_tests_properties("kernels on ${vectors} vectors" PROPERTIES
                       ENVIRONMENT "ACTORFLOW_TEST_VECTORS=${vectors};ONEDNN_MAX_CPU_ISA=AVX2")
endforeach()
# Here oneDNN has VNNI and the engine's own kernels do not, so plans choose oneDNN as they would with AMX.
add_test(NAME "kernels on avx2 vectors with VNNI" COMMAND actorflow_tests "[kernels]")
set_tests_properties("kernels on avx2 vectors with VNNI" PROPERTIES
                     ENVIRONMENT "ACTORFLOW_TEST_VECTORS=avx2;ONEDNN_MAX_CPU_ISA=AVX2_VNNI")

add_test(NAME "the GPU's executor on a fake device" COMMAND actorflow_tests "[executor]")
set_tests_properties("the GPU's executor on a fake device" PROPERTIES ENVIRONMENT ACTORFLOW_TEST_GPU=fake)
