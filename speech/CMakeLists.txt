pkg_check_modules(SPEECH_LIBRARIES REQUIRED IMPORTED_TARGET sndfile soxr zlib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(nerv PRIVATE ${sources})
# Without fused multiply-adds, features and compressed matrices round as Kaldi's do, on any processor.
set_source_files_properties(${sources} TARGET_DIRECTORY nerv PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(nerv PRIVATE PkgConfig::SPEECH_LIBRARIES Threads::Threads)
