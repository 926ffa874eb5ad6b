# Every build compiles the harness. Only one that Clang instruments, as in scripts/fuzz, can link it.
add_library(fuzz_harness OBJECT harness.c)
target_link_libraries(fuzz_harness PUBLIC PkgConfig::LUAJIT)
if(NERV_SANITIZE MATCHES fuzzer-no-link)
  add_executable(nerv-fuzz)
  target_link_libraries(nerv-fuzz PRIVATE fuzz_harness)
  target_link_options(nerv-fuzz PRIVATE -fsanitize=fuzzer)
  set_target_properties(nerv-fuzz PROPERTIES ENABLE_EXPORTS ON)
endif()
